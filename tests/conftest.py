import importlib.util
import shlex
import sys
import warnings

import pytest

from metabench.tasks import registry

if importlib.util.find_spec("hypothesis"):  # The interop environment does without it.
    import hypothesis

    hypothesis.settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=20,
        suppress_health_check=[hypothesis.HealthCheck.too_slow],
    )
    hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _forget_families_that_a_test_registers():
    registry.family_names()  # The built-in ones register on first use.
    before = dict(registry._classes)
    yield
    for name in set(registry._classes) - set(before):
        if not name.startswith(registry.METAWORLD_PREFIX):
            del registry._classes[name]
    registry._classes.update(before)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs `metabench LINE` here, in an empty folder. Gives the status, the output and the errors."""
    from metabench.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)

    def command(line):
        monkeypatch.setattr(sys, "argv", ["metabench", *shlex.split(line)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return command
