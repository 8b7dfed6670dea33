import textwrap

import pytest

from metabench.tasks import distributions


@pytest.fixture
def write(tmp_path):
    def written(text, name="file.yaml"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    return written


@pytest.fixture(autouse=True)
def _isolated(monkeypatch):
    monkeypatch.setattr(distributions, "_classes", dict(distributions._classes))
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.delenv("WORLD_SIZE", raising=False)
