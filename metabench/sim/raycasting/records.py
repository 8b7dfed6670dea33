"""What the ray caster is told about a scene, as NumPy record types."""

from __future__ import annotations

import numpy as np

BOX, SPHERE, CAPSULE, CYLINDER = range(4)
"""A plane is a box without thickness."""

FAR = 600.0  # m
"""The depth of the sky. OpenGL's shadow bias grows with it, and with much less its floor is speckled."""

_VECTOR = (np.float32, (3,))

GEOM = np.dtype(
    [
        ("shape", np.int32),
        ("half", *_VECTOR),  # Half its extent along its own axes. A round shape lies along z.
        ("position", *_VECTOR),
        ("axes", np.float32, (3, 3)),  # Its x, y and z axes in the world, as rows.
        ("color", *_VECTOR),  # From 0 to 1.
        ("label", np.uint8),  # What the segmentation shows.
        ("casts_shadow", np.bool_),
        ("receives_shadow", np.bool_),
        ("unused", np.uint8),  # Without padding, equal geoms have equal bytes.
    ],
    align=True,
)

VIEW = np.dtype(
    [
        ("position", *_VECTOR),
        (
            "axes",
            np.float32,
            (3, 3),
        ),  # The picture's right, down and forward in the world, as rows.
        ("focal", np.float32),  # The focal length, in heights of the picture.
        ("light", *_VECTOR),  # The unit vector towards the light, which shines from above.
        ("intensity", np.float32),
        ("lowest", np.float32),  # Shadows fall on what lies between these two heights.
        ("highest", np.float32),
    ],
    align=True,
)
"""A camera and a light."""

JOB = np.dtype(
    [
        ("slot", np.intp),  # Whose geoms to draw.
        ("first", np.intp),
        ("end", np.intp),
        ("backdrop", np.intp),  # What to draw them over, or -1 for the sky.
        ("target", np.intp),  # The row of the output.
        ("place", np.intp),  # Which of the pictures that share that row's pixels.
        ("view", VIEW),
    ],
    align=True,
)
"""One picture."""
