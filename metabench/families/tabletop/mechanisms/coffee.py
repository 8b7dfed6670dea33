"""The coffee machine."""

from __future__ import annotations

from metabench.families.tabletop.geoms import box, cylinder, decor

COFFEE_MACHINE = (
    box((0.08, 0.06, 0.16), (0.0, 0.12, 0.16), "red"),
    box((0.08, 0.045, 0.045), (0.0, 0.015, 0.275), "red"),
    *decor(
        box((0.083, 0.108, 0.004), (0.0, 0.075, 0.322), "steel"),
        box((0.065, 0.001, 0.032), (0.0, -0.03, 0.275), "graphite"),
        box((0.065, 0.001, 0.105), (0.0, 0.06, 0.115), "steel"),
        box((0.08, 0.055, 0.0005), (0.0, 0.005, 0.0005), "graphite"),
        cylinder(0.026, 0.008, (0.0, 0.0, 0.222)),
        cylinder(0.007, 0.008, (0.0, 0.0, 0.206), "graphite"),
        cylinder(0.045, 0.025, (0.0, 0.12, 0.35), "dark-wood"),
        cylinder(0.048, 0.004, (0.0, 0.12, 0.379), "graphite"),
    ),
)
"""It faces the robot, and its origin is the place on the table under the spout.

Its column begins 6 cm behind that place. Its head begins 3 cm in front and 23 cm up, so a hand that
is lower than 12 cm passes under it.
"""
