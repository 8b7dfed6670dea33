"""The manifest of a large benchmark."""

import json

import pytest

import metabench as mb
from metabench.benchmarks import manifest


def test_a_large_benchmark_is_packed_into_a_small_file(tmp_path):
    benchmark = mb.Lockbox("medium", train_size=9_000)
    benchmark.save(path := tmp_path / "large.json")
    loaded = mb.load(path)
    assert (loaded, loaded.name, loaded.notes) == (benchmark, benchmark.name, benchmark.notes)
    assert (json.loads(path.read_text())["format"], path.stat().st_size < 40 * 10_000) == (3, True)


def test_packing_keeps_fractions_families_physics_and_splits(tmp_path, monkeypatch):
    drawn = mb.Benchmark.from_families(
        ["reach", "push"], ["reach"], tasks_per_family=4, physics={"gravity": mb.Uniform(9, 10)}
    )
    train, test = drawn.train_tasks, drawn.test_tasks
    mixed = mb.Benchmark.from_tasks([*train[:2], test[0], *train[2:]], test[1:]).with_train_size(3)
    mixed.save(tmp_path / "listed.json")
    with monkeypatch.context() as patched:
        patched.setattr(manifest, "MAX_LISTED", 0)
        mixed.save(tmp_path / "packed.json")
    mb.load(tmp_path / "packed.json").save(tmp_path / "again.json")
    assert '"split": "test"' in (listed := (tmp_path / "listed.json").read_text())
    assert (tmp_path / "again.json").read_text() == listed != (tmp_path / "packed.json").read_text()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda block: block["ids"].pop(), "a value for each of 2 ids"),
        (lambda block: block["ids"].reverse(), "train task 0 .* has been edited"),
        (lambda block: block["params"].update(wiring="eJwD"), "'wiring' .* cannot be read"),
        (lambda block: block["params"].update(wiring="é"), "'wiring' .* cannot be read"),
        (lambda block: block["params"].clear(), "train task 0 .* is missing"),
        (lambda block: block["options"].update(size="small"), "train task 0 .* is invalid"),
        (lambda block: block.pop("ids"), "at 'train.0.ids'"),
    ],
)
def test_a_damaged_block_is_refused(tmp_path, monkeypatch, edit, message):
    monkeypatch.setattr(manifest, "MAX_LISTED", 0)
    mb.Lockbox("medium", train_size=3, test_size=2).save(path := tmp_path / "packed.json")
    document = json.loads(path.read_text())
    edit(document["train"][0])
    path.write_text(json.dumps(document))
    with pytest.raises(mb.FormatError, match=message):
        mb.load(path)
