"""The strip that tells a trial's episodes apart in its film."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from metabench._util.arrays import Array
from metabench._util.resources import require

SOLVED, FAILED, INK = (26, 152, 80), (215, 48, 39), (34, 34, 34)
_HEIGHT = 0.085
"""The strip's height, as a share of the picture's shorter side."""
_OVERSAMPLING = 4


def with_progress(picture: Array, episode: int, episodes: int, outcomes: Sequence[bool]) -> Array:
    """A picture `(height, width, 3)` under a strip with the episode and a dot for each.

    `episode` counts from 0, and `outcomes` says which of the finished ones ended solved.
    """
    image, draw, fonts = (require(f"PIL.{m}", "viz") for m in ("Image", "ImageDraw", "ImageFont"))
    rows = max(round(_HEIGHT * min(picture.shape[:2])), 1)
    width, height = picture.shape[1] * _OVERSAMPLING, rows * _OVERSAMPLING
    strip = image.new("RGB", (width, height), "white")
    pen, font = draw.Draw(strip), fonts.load_default(0.62 * height)
    margin, middle = 0.35 * height, height / 2
    pen.text((margin, middle), f"episode {episode + 1}", INK, font, anchor="lm")

    room = width - pen.textlength(f"episode {episodes}", font) - 3 * margin
    pitch = min(max(room, 0) / episodes, 0.8 * height)
    radius, line = 0.38 * pitch, max(round(0.09 * pitch), 1)
    for number in range(episodes):
        x = width - margin - (episodes - number - 0.5) * pitch
        box = (x - radius, middle - radius, x + radius, middle + radius)
        if number >= len(outcomes):
            pen.ellipse(box, outline=INK if number == episode else "silver", width=line)
        elif outcomes[number]:
            pen.ellipse(box, fill=SOLVED)
        else:  # The shape differs too, for those who cannot tell red from green.
            arm = 0.8 * radius
            for slope in (-arm, arm):
                pen.line((x - arm, middle - slope, x + arm, middle + slope), FAILED, 2 * line)
    return np.vstack([np.asarray(strip.reduce(_OVERSAMPLING)), picture])
