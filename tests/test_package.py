import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import metabench as mb

ROOT = Path(__file__).parents[1]
PIN = runpy.run_path(str(ROOT / "scripts" / "pin.py"))


def fresh_interpreter(program, **environment):
    command = [sys.executable, "-c", f"import sys, metabench as mb; {program}"]
    return subprocess.check_output(command, env={**os.environ, **environment}, text=True).split()


def test_importing_and_drawing_tasks_load_nothing_heavy():
    loaded = fresh_interpreter("mb.ML45(); mb.ML1('cheetah-vel'); print(*sys.modules)")
    assert {"mujoco", "jax", "ray", "matplotlib", "pydantic", "yaml", "typer"}.isdisjoint(loaded)


def test_importing_loads_no_family_and_still_offers_gymnasium_the_benchmarks():
    program = (
        "import gymnasium; print('metabench.families.classic' in sys.modules);"
        "print(gymnasium.make('metabench/MT1-train', family='point-nav').reset()[1]['family'])"
    )
    assert fresh_interpreter(program) == ["False", "point-nav-v1"]


def test_every_public_name_exists_and_is_documented():
    for name in set(mb.__all__) - {"__version__"}:
        assert getattr(mb, name).__doc__, name


@pytest.mark.parametrize("hash_seed", ["1", "4242"])
def test_fingerprints_are_the_same_in_any_interpreter(hash_seed):
    program = (
        "print(mb.ML1('pick-place').fingerprint, mb.ML1('bandit', seed=7, arms=3).fingerprint,"
        "mb.ML1('point-nav', shift='extrapolate').fingerprint,"
        "mb.ML1('point-nav').train_tasks.sample(1, seed=1)[0].id)"
    )
    assert fresh_interpreter(program, PYTHONHASHSEED=hash_seed) == [
        "59f91768c28cbfab",
        "84822a8ad8c954d2",
        "6f4c0719b8d913b6",
        "9395294261757",
    ]


@pytest.mark.parametrize("name", PIN["PUBLISHED"])
def test_the_code_still_draws_the_published_tasks(name, tmp_path):
    published = PIN["manifest_path"](name)
    mb.load(name, seed=0).save(tmp_path / "drawn.json")
    assert mb.load(published) == mb.load(name, seed=0)
    assert (tmp_path / "drawn.json").read_text() == published.read_text()


def test_a_family_in_plain_numpy_loads_neither_numba_nor_mujoco():
    program = """
import sys, metabench as mb
mb.make(mb.ML1("point-nav").train_tasks).reset()
print(*{"numba", "mujoco"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
