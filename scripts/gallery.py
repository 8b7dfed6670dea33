"""Draw the pictures in docs/images. Run `python scripts/gallery.py` from the repository's root."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

import metabench as mb
from metabench.benchmarks.catalog import TABLETOP
from metabench.sim.tabletop.mjcf import CAMERAS
from metabench.viz.filming import Trial

FRAME = (200, 200)  # pixels
SHEETS = 5
HERO = (
    *("pick-place-wall", "door-open", "basketball", "plate-slide"),
    *("coffee-pull", "lever-pull", "window-open", "bin-picking"),
)
GAP = 6  # pixels
OVERSAMPLING = 2
"""Drawing larger and shrinking softens the shadows' edges."""


def key_frames(family: str, size: tuple[int, int], camera: str | None = None) -> list[Image.Image]:
    """The start, the middle and the end of the expert's episode on a family's first task."""
    tasks = mb.ML1(family).train_tasks
    width, height = (side * OVERSAMPLING for side in size)
    with mb.make(tasks, "rgb_array", camera=camera, width=width, height=height) as env:
        trial = Trial(env, mb.expert(tasks[0]))
        pictures = trial.pictures([trial.episodes[0].key_steps])
        return [Image.fromarray(picture).reduce(OVERSAMPLING) for picture in pictures]


def grid(tiles: Sequence[Image.Image], across: int, gap: int = GAP) -> Image.Image:
    width, height = (side + gap for side in tiles[0].size)
    sheet = Image.new(
        "RGB", (across * width - gap, -(-len(tiles) // across) * height - gap), "white"
    )
    for number, tile in enumerate(tiles):
        sheet.paste(tile, (number % across * width, number // across * height))
    return sheet


def labelled(image: Image.Image, text: str) -> Image.Image:
    font = ImageFont.load_default(15)
    ImageDraw.Draw(image).text((7, image.height - 6), text, "#222", font, anchor="ld")
    return image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs" / "images")
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)

    strips = [labelled(grid(key_frames(name, FRAME), 3, gap=1), name) for name in TABLETOP]
    each = -(-len(strips) // SHEETS)
    for sheet in range(SHEETS):
        image = grid(strips[sheet * each :][:each], 2)
        image.save(out / f"families-{sheet + 1}.webp", quality=88, method=6)

    views = [labelled(key_frames("bin-picking", (320, 240), name)[1], name) for name in CAMERAS]
    grid(views, 3).save(out / "cameras.webp", quality=88, method=6)
    hero = grid([labelled(key_frames(name, (320, 320))[1], name) for name in HERO], 4)
    hero.save(out / "hero.png", optimize=True)


if __name__ == "__main__":
    main()
