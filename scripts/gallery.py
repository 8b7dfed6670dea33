"""Draw the pictures in docs/images. Run `python scripts/gallery.py` from the repository's root."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

import metabench as mb
from metabench.benchmarks.catalog import PUZZLES, TABLETOP
from metabench.sim.tabletop.appearance import CAMERAS
from metabench.viz.filming import Trial

FRAME = (200, 200)  # pixels
SHEETS = 5
HERO = (
    *("pick-place-wall", "door-open", "basketball", "plate-slide"),
    *("coffee-pull", "lever-pull", "window-open", "bin-picking"),
)
FILMED = {"which-button": 4, "dial-guess": 4, "windy-drop": 2, "sorting": 2}
"""The puzzles of the film, with their episodes."""
COMPARED = ("pick-place", "door-open", "basketball", "coffee-push", "hammer", "which-button")
LOCKBOX_FRAME = (480, 340)  # pixels
LOCKBOX_CAMERA = mb.Camera((0.26, 0.16, 0.44), (0.0, 0.71, 0.06), fov=35)
GAP = 6  # pixels
OVERSAMPLING = 2
"""Drawing larger and shrinking softens the shadows' edges."""


def key_frames(family: str, size: tuple[int, int], camera: str | None = None) -> list[Image.Image]:
    """The start, the middle and the end of the expert's episode on a family's first task."""
    tasks = mb.ML1(family).train_tasks
    width, height = (side * OVERSAMPLING for side in size)
    with mb.make(
        tasks, "rgb_array", camera=camera, width=width, height=height, show_goal=True
    ) as env:
        trial = Trial(env, mb.expert(tasks[0]))
        pictures = trial.pictures([trial.episodes[0].key_steps])
        return [Image.fromarray(picture).reduce(OVERSAMPLING) for picture in pictures]


def trial(puzzle: str, size: tuple[int, int], episodes: int) -> tuple[Any, Trial]:
    """An environment, and the explorer's trial on the first task that it solves only at the end."""
    tasks = mb.ML1(puzzle).train_tasks
    for position in range(len(tasks)):
        env = mb.make(
            tasks[position : position + 1],
            "rgb_array",
            width=size[0],
            height=size[1],
            show_goal=False,
        )
        played = Trial(env, mb.explorer(puzzle), episodes)
        if [episode.ends_solved for episode in played.episodes][-2:] == [False, True]:
            return env, played
        env.close()
    raise SystemExit(f"no task of {puzzle} takes the explorer {episodes} episodes")


def puzzle_strip(puzzle: str) -> Image.Image:
    """The start, the end of a failed attempt, and the end of the one that succeeds."""
    episodes = 2 if puzzle in ("shuffleboard", "windy-drop") else 3
    env, played = trial(puzzle, (FRAME[0] * 3, FRAME[1] * 3), episodes)
    with env:
        end = len(played.episodes[0].actions)
        shots = played.pictures([[0, end], *[[]] * (episodes - 2), [end]])
        return labelled(grid([Image.fromarray(shot).reduce(3) for shot in shots], 3, gap=1), puzzle)


def film(out: Path) -> None:
    """Four puzzles' trials side by side."""
    films = []
    for puzzle, episodes in FILMED.items():
        env, played = trial(puzzle, (220 * OVERSAMPLING,) * 2, episodes)
        with env:
            frames = played.frames(stride=1)
        films.append([labelled(Image.fromarray(f).reduce(OVERSAMPLING), puzzle) for f in frames])
    length = max(map(len, films)) + 12
    first, *later = (
        grid([each[min(at, len(each) - 1)] for each in films], len(films)) for at in range(length)
    )
    first.save(out, save_all=True, append_images=later, duration=80, loop=0, quality=70, method=6)


def lockbox_film(out: Path) -> None:
    """The explorer's trial on the first small box that it opens only in its third episode."""
    tasks = mb.Lockbox("small", level="robot").test_tasks
    width, height = (side * OVERSAMPLING for side in LOCKBOX_FRAME)
    for position in range(len(tasks)):
        box = tasks[position : position + 1]
        with mb.make(box, "rgb_array", camera=LOCKBOX_CAMERA, width=width, height=height) as env:
            played = Trial(env, mb.explorer(tasks), 3)
            if [episode.ends_solved for episode in played.episodes] != [False, False, True]:
                continue
            steps = [lively_steps(episode.actions) for episode in played.episodes]
            first, *later = (
                Image.fromarray(p).reduce(OVERSAMPLING) for p in played.pictures(steps)
            )
        times = [{0: 400, each[-1]: 1200}.get(step, 90) for each in steps for step in each]  # ms
        first.save(
            out, save_all=True, append_images=later, duration=times, loop=0, quality=55, method=6
        )
        return


def lively_steps(actions: Sequence[Any]) -> list[int]:
    """An episode's steps until just after the scripted hand's last push, and then its end."""
    last_push = max(step for step, action in enumerate(actions) if action[1] > 0.5)
    return [*range(min(last_push + 6, len(actions))), len(actions)]


def observed(family: str, renderer: str) -> Image.Image:
    """What `Pixels` sees at 64 × 64 early in the expert's episode, or OpenGL from there."""
    tasks = mb.MT1(family).train_tasks
    with mb.make(tasks, "rgb_array", camera="close", width=64, height=64, renderer=renderer) as env:
        (picture,) = Trial(env, mb.expert(tasks[0])).pictures([[tasks.horizon // 8]])
    return Image.fromarray(picture).resize((128, 128), Image.Resampling.NEAREST)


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

    grid(list(map(puzzle_strip, PUZZLES)), 2).save(out / "puzzles.webp", quality=88, method=6)
    film(out / "trial.webp")
    lockbox_film(out / "lockbox.webp")

    pairs = [observed(name, renderer) for renderer in ("raycast", "opengl") for name in COMPARED]
    grid(pairs, len(COMPARED)).save(out / "renderers.png", optimize=True)
    everything = [observed(name, "raycast") for name in (*TABLETOP, *PUZZLES)]
    grid(everything, 10, gap=2).save(out / "pixels.png", optimize=True)

    views = [labelled(key_frames("bin-picking", (260, 195), name)[1], name) for name in CAMERAS]
    grid(views, 4).save(out / "cameras.webp", quality=88, method=6)
    hero = grid([labelled(key_frames(name, (320, 320))[1], name) for name in HERO], 4)
    hero.save(out / "hero.png", optimize=True)


if __name__ == "__main__":
    main()
