import textwrap

import pytest

from metabench.draws import named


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
    monkeypatch.setattr(named, "_classes", dict(named._classes))
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.delenv("WORLD_SIZE", raising=False)
