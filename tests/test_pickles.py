"""Pickles that a release made open whole, and environments in mid-episode continue as they would."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "pickles.py"))
SAMPLES = sorted(Path(__file__).with_name("samples").glob("pickles-*/*.pkl"))


def assert_same(now, then):
    for each, stored in zip(now, then, strict=True):
        if np.asarray(stored).dtype.kind == "f":  # Another CPU may round differently.
            np.testing.assert_allclose(each, stored, rtol=1e-5, atol=1e-6)
        else:
            np.testing.assert_array_equal(each, stored)


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_released_pickle_and_its_new_pickle_behave_as_the_release_did(path):
    stored, expected = pickle.loads(path.read_bytes())
    opened = pickle.loads(stored)
    again = pickle.dumps(opened)
    assert b"migration" not in again
    assert_same(SCRIPT["behaviour"](path.stem, opened), expected)
    assert_same(SCRIPT["behaviour"](path.stem, pickle.loads(again)), expected)


def test_every_kind_of_object_has_a_sample():
    assert {path.stem.partition("-")[0] for path in SAMPLES} == set(SCRIPT["BEHAVIOUR"])
