"""A lockbox's wiring as an SVG diagram. It needs no extra, and takes the page's text colour."""

from __future__ import annotations

import html
import math

import numpy as np

from metabench._util.arrays import Floats
from metabench.families.lockbox import scene
from metabench.lockbox.dialogue import describe
from metabench.sim.tabletop.mjcf import MATERIALS

_RADIUS = 25.0  # px, of a part's disc
_SPACING = 116.0  # px between neighbours on the ring
_HEAD, _GAP = 11.0, 5.0  # px; an arrow's head, and from its tip to the disc
_ASIDE = 7.0  # px by which each of two opposite arrows gives way
_MARGIN, _KEY_WIDTH = 32.0, 250.0  # px


def diagram(wiring: Floats) -> str:
    """The parts and the lid on a ring, with an arrow from each part to every row that it locks.

    On a ring, no straight arrow passes through a third part.
    """
    rows, parts = wiring.shape
    ring = _SPACING / 2 / math.sin(math.pi / rows)
    angles = 2 * math.pi * (np.arange(rows) + 1) / rows
    places = np.stack([np.sin(angles), -np.cos(angles)], axis=1) * ring
    places += _MARGIN - places.min(axis=0)
    width, height = places.max(axis=0) + _MARGIN
    arrows = [
        _link(
            places[part], places[row], wiring[row, part] < 0, row < parts and wiring[part, row] != 0
        )
        for row, part in np.argwhere(wiring).tolist()
    ]
    discs = [_disc(places[row], scene.NAMES[row], scene.COLORS[row]) for row in range(parts)]
    key = _key(np.array([width + 16, height / 2]), bool((wiring < 0).any()))
    shapes = "".join([*arrows, *discs, _disc(places[parts], "lid", "yellow"), key])
    width += _KEY_WIDTH
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width:.0f}" '
        f'viewBox="0 0 {width:.0f} {height:.0f}" style="max-width:100%;display:block" '
        f'font-family="sans-serif" font-size="12" fill="currentColor">'
        f"<title>{html.escape(describe(wiring))}</title>{shapes}</svg>"
    )


def _disc(place: Floats, name: str, color: str) -> str:
    """A part in the scene's colour. The lid has corners."""
    (x, y), rgb, words = place, np.array(MATERIALS[color]), name.split()
    ink = "#000" if rgb @ (0.3, 0.59, 0.11) > 0.45 else "#fff"
    corner = 18 if name == "lid" else _RADIUS
    lines = "".join(
        f'<text x="{x:.1f}" y="{y + 13 * line + 10.5 - 6.5 * len(words):.1f}" fill="{ink}" '
        f'text-anchor="middle">{word}</text>'
        for line, word in enumerate(words)
    )
    return (
        f'<rect x="{x - _RADIUS:.1f}" y="{y - _RADIUS:.1f}" width="{2 * _RADIUS}" '
        f'height="{2 * _RADIUS}" rx="{corner}" stroke="currentColor" '
        f'fill="#{bytes((rgb * 255).round().astype(np.uint8)).hex()}"/>{lines}'
    )


def _link(source: Floats, target: Floats, blocks: bool, mutual: bool) -> str:
    along, across = _axes(source, target)
    reach, aside = _RADIUS + _GAP, across * _ASIDE * mutual
    return _arrow(source + along * reach + aside, target - along * reach + aside, blocks)


def _arrow(start: Floats, tip: Floats, blocks: bool) -> str:
    """A lock is a solid arrow. A blocker is dashed, and ends in a bar."""
    along, across = _axes(start, tip)
    neck = tip - along * (3 if blocks else _HEAD)
    sides = [neck + across * _HEAD / 2, neck - across * _HEAD / 2]
    head = [*sides, sides[1] + 3 * along, sides[0] + 3 * along] if blocks else [*sides, tip]
    dashes = ' stroke-dasharray="5 4"' if blocks else ""
    return (
        f'<polyline points="{_points(neck, start)}" stroke="currentColor" stroke-width="1.6"{dashes}/>'
        f'<polygon points="{_points(*head)}"/>'
    )


def _key(place: Floats, has_blockers: bool) -> str:
    entries = {False: "thrown", True: "at rest"} if has_blockers else {False: "thrown"}
    shapes = []
    for blocks, position in entries.items():
        x, y = place + np.array([0, 52 * blocks - 22 * len(entries)])
        shapes += [
            f'<text x="{x:.1f}" y="{y + 4:.1f}">A</text>',
            f'<text x="{x + 70:.1f}" y="{y + 4:.1f}">B</text>',
            _arrow(np.array([x + 14, y]), np.array([x + 64, y]), blocks),
            f'<text x="{x:.1f}" y="{y + 22:.1f}">B moves only while A is {position}</text>',
        ]
    return f'<g opacity=".75">{"".join(shapes)}</g>'


def _axes(start: Floats, end: Floats) -> tuple[Floats, Floats]:
    along = (end - start) / np.linalg.norm(end - start)
    return along, np.array([-along[1], along[0]])


def _points(*points: Floats) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
