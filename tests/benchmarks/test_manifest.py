import json
import os

import pytest

import metabench as mb


@pytest.fixture
def path(tmp_path):
    mb.ML1("pick-place", seed=3).save(tmp_path / "ml1.json")
    return tmp_path / "ml1.json"


def test_a_manifest_holds_the_rules_every_task_and_the_fingerprint(tmp_path):
    benchmark = mb.ML1("bandit", seed=4, arms=3, random_init=True, shift="extrapolate")
    benchmark.save(tmp_path / "b.json")
    document, task = json.loads((tmp_path / "b.json").read_text()), benchmark.test_tasks[0]
    assert (document["format"], document["fingerprint"]) == (1, benchmark.fingerprint)
    assert document["rules"] == {"goal_visible": False, "random_init": True, "horizon": 100}
    assert document["shift"] == "extrapolate"
    assert document["test"][0] == {
        "id": task.id,
        "family": "bandit-v1",
        "options": {"arms": 3, "pulls": 100},
        "params": {"odds": task.goal.tolist()},
    }
    loaded = mb.load(tmp_path / "b.json")
    for name in ("name", "seed", "train_tasks", "test_tasks", "shift", "versions", "notes"):
        assert getattr(loaded, name) == getattr(benchmark, name)


def test_loading_uses_the_stored_parameters_and_not_the_seed(path):
    path.write_text(path.read_text().replace('"seed": 3', '"seed": 99'))
    assert mb.load(path) == mb.ML1("pick-place", seed=3)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_may_be_reformatted_by_an_editor(path, encoding):
    text = json.dumps(json.loads(path.read_text()), indent=8, sort_keys=True)
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert mb.load(path) == mb.ML1("pick-place", seed=3)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d["test"][7]["params"].update(goal=[0, 0.85, 0.2]), "test task 7 .* edited"),
        (lambda d: d["test"][7]["params"].update(goal=[0, 0.85, 9]), "test task 7 .* outside"),
        (lambda d: d["train"][0].update(family="nope"), "unknown family 'nope'"),
        (lambda d: d["train"].insert(0, None), "damaged at 'train.0'"),
        (lambda d: d["train"].pop(), "edited.* fingerprint"),
        (lambda d: d["train"].reverse(), "edited.* fingerprint"),
        (lambda d: d["train"].append(d["train"][0]), "edited.* each task once"),
        (lambda d: d["rules"].update(random_init=True), "edited.* fingerprint"),
        (lambda d: d["rules"].update(horizon="long"), "damaged at 'rules.horizon'"),
        (lambda d: d["rules"].update(gravity=0), "damaged at 'rules.gravity'"),
        (lambda d: d.pop("test"), "at 'test': Field required"),
        (lambda d: d.update(format=4), "format 4, newer .* Upgrade"),
        (lambda d: d.pop("format"), "not a metabench manifest"),
    ],
)
def test_an_edited_manifest_is_refused_with_its_cause(path, edit, message):
    document = json.loads(path.read_text())
    edit(document)
    path.write_text(json.dumps(document))
    with pytest.raises(mb.FormatError, match=message):
        mb.load(path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:5000], "truncated"),
        (lambda data: b"", "empty"),
        (lambda data: b"\x80\x04\x95 pickle", "not JSON"),
        (lambda data: b"[" * 100_000, "not JSON"),
    ],
)
def test_a_damaged_manifest_is_refused_with_its_cause(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(mb.FormatError, match=message):
        mb.load(path)


def test_a_manifest_takes_no_other_seed_or_options(path):
    assert mb.load(path, seed=3).seed == 3
    for settings in ({"seed": 0}, {"horizon": 5}):
        with pytest.raises(mb.ConfigError, match="fixes its tasks and rules"):
            mb.load(path, **settings)


def test_a_failed_write_leaves_the_old_file_whole(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        mb.ML1("reach").save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_missing_file_or_folder_is_named(tmp_path):
    with pytest.raises(mb.FormatError, match="No such file"):
        mb.load(tmp_path / "absent.json")
    with pytest.raises(mb.FormatError, match="does not exist"):
        mb.ML1("reach").save(tmp_path / "absent" / "ml1.json")
