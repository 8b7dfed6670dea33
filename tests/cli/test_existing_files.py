from pathlib import Path

import pytest

OLD_FILE = "environment_parameters: {mass: 2}"
RUN = Path(__file__).parents[1] / "samples" / "run-2-1-ppo"


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("export ML1:bandit", "kept.json"),
        ("config upgrade old.yaml", "kept.yaml"),
        ("render gridworld", "kept.png"),
        (f"evaluate {RUN}", "kept.json"),
    ],
    ids=["export", "upgrade", "render", "evaluate"],
)
def test_a_command_replaces_a_file_only_with_force(run, line, name):
    pytest.importorskip("imageio")
    pytest.importorskip("jax")
    Path("old.yaml").write_text(OLD_FILE)
    Path(name).write_text("mine")
    status, _, errors = run(f"{line} --out {name}")
    assert status == 2
    assert f"{name} exists already" in errors
    assert Path(name).read_text() == "mine"
    assert run(f"{line} --out {name} --force")[0] == 0
    assert Path(name).read_bytes() != b"mine"


def test_the_file_is_refused_before_anything_is_loaded(run):
    Path("kept.json").write_text("mine")
    assert "exists already" in run("export ML1:no-such-family --out kept.json")[2]


def test_force_needs_a_file_to_replace_and_never_replaces_the_input(run):
    Path("old.yaml").write_text(OLD_FILE)
    assert "there is no --out" in run("config upgrade old.yaml --force")[2]
    assert "is the input" in run("config upgrade old.yaml --out old.yaml --force")[2]
    assert Path("old.yaml").read_text() == OLD_FILE
