"""`collect_dataset`: which trials it collects, and that a resume completes the same ones."""

from collections import Counter

import numpy as np
import pydantic
import pytest

import metabench as mb
from metabench.datasets.collecting import Collection, Plan, collect_dataset
from metabench.runtime.policies import Expert

BOXES = mb.Lockbox("small", train_size=7).train_tasks
POINTS = mb.ML1("point-nav", horizon=4, tasks_per_family=3).train_tasks
FOUR_AT_ONCE = {"meta_batch_size": 4, "envs_per_task": 1}


@pytest.fixture
def collect(tmp_path):
    def collect(name="data", tasks=BOXES, options=FOUR_AT_ONCE, resume=False, **settings):
        collect_dataset(tmp_path / name, tasks, Collection(**settings), options, resume)
        return mb.Dataset(tmp_path / name)

    return collect


def tasks_of(data, batch):
    by_id = {task.id: task for task in data.tasks}
    return [by_id[number] for number in batch["task_id"]]


@pytest.mark.parametrize("options", [{}, {"meta_batch_size": 2, "envs_per_task": 3}])
def test_exactly_the_trials_asked_for_are_spread_evenly_in_the_familys_length(collect, options):
    data = collect(trials=17, options=options)
    assert (len(data), data.episodes) == (17, 5)
    assert sorted(Counter(data[:]["task_id"].tolist()).values()) == [2, 2, 2, 2, 3, 3, 3]


def test_families_take_turns_until_the_smaller_has_none_left(collect):
    tasks = mb.ML1("reach", horizon=2).train_tasks[:2] + mb.ML1("push", horizon=2).train_tasks[:6]
    data = collect(tasks=tasks, trials=5)
    assert Counter(task.family for task in tasks_of(data, data[:])) == {"reach-v1": 2, "push-v1": 3}


@pytest.mark.parametrize(("noise", "shares"), [(0.3, [0.3] * 3), ([1, 0], [1, 0.5, 0])])
def test_noise_replaces_its_share_of_each_episodes_actions_and_no_label(collect, noise, shares):
    tasks = mb.ML1("reach", horizon=4).train_tasks
    data = collect(tasks=tasks, options={}, trials=600, episodes=3, noise=noise)
    batch = data[:]
    expected = mb.expert(tasks_of(data, batch))(batch["obs"])
    np.testing.assert_array_equal(batch["labels"], expected.clip(-1, 1))
    replaced = (batch["actions"] != batch["labels"]).any(axis=-1)
    np.testing.assert_allclose(replaced.reshape(-1, 3, 4).mean(axis=(0, 2)), shares, atol=0.03)
    assert batch["actions"][replaced].std() == pytest.approx(3**-0.5, abs=0.02), "uniform"


@pytest.mark.parametrize("policy", ["explorer", "random"])
def test_the_explorers_labels_follow_from_what_really_happened(collect, policy):
    noise = 0.5 * (policy == "explorer")
    batch = collect(policy=policy, labels="explorer", trials=9, noise=noise)[:]
    assert (batch["actions"] != batch["labels"]).any()
    for obs, labels, valid in zip(batch["obs"], batch["labels"], batch["valid"], strict=True):
        explorer = mb.explorer(BOXES)
        assert [explorer(each) for each in obs[valid]] == labels[valid].tolist()


def test_an_expert_labels_an_explorer_and_a_random_policy_has_no_labels_by_default(collect):
    data = collect(policy="explorer", labels="expert", trials=9)
    batch, valid = data[:], data[:]["valid"]
    expected = mb.expert(tasks_of(data, batch))(batch["obs"])
    np.testing.assert_array_equal(batch["labels"][valid], expected[valid])
    assert (batch["actions"] != batch["labels"]).any()
    assert not collect("random", policy="random", trials=1).has_labels


def test_a_policy_that_acts_and_labels_is_asked_once_for_each_step(collect, monkeypatch):
    ask, calls = Expert.__call__, []
    monkeypatch.setattr(Expert, "__call__", lambda *given: calls.append(1) or ask(*given))
    data = collect(trials=1, noise=0.5)
    assert len(calls) == data.steps


def test_scripted_policies_read_the_state_and_only_the_pictures_are_stored(collect):
    settings = {"policy": "explorer", "labels": "expert", "trials": 2, "episodes": 2}
    seen = collect("seen", options={"wrappers": [{"pixels": {"size": 16}}]}, **settings)[:]
    assert seen["obs"].keys() == {"pixels", "state"}
    assert seen["obs"]["pixels"].std() > 0
    plain = collect(options={}, **settings)[:]
    for name in ("actions", "labels", "rewards"):
        np.testing.assert_array_equal(seen[name], plain[name])


def test_workers_and_threads_do_not_change_the_data_and_the_seed_does(collect):
    tasks = mb.ML1("push", horizon=5, random_init=True).train_tasks
    changes = [{"threads": 1}, {"workers": 2}, {"seed": 1}]
    alone, shared, other = (
        collect(f"{number}", tasks, FOUR_AT_ONCE | change, trials=9, noise=0.5).fingerprint
        for number, change in enumerate(changes)
    )
    assert alone == shared != other


LESSONS = mb.Curriculum(
    [
        mb.Lesson("calm", 0.0, mb.CompletionCriteria("reward", -1e9, min_lesson_length=6)),
        mb.Lesson("noisy", 0.1),
    ]
)


@pytest.mark.parametrize("first", [2, 4, 6, 10])
def test_raising_the_trials_gives_what_asking_at_first_would_have(collect, first):
    options = FOUR_AT_ONCE | {"randomize": {"observation_noise": LESSONS}}
    settings = {"tasks": POINTS, "options": options, "noise": 0.5}
    whole = collect("whole", trials=11, **settings)
    assert not whole[7]["obs"][0].any()
    assert whole[8]["obs"][0].any(), "the lesson has changed"
    collect(trials=first, **settings)
    assert collect(trials=11, resume=True, **settings).fingerprint == whole.fingerprint


def test_a_kill_just_after_the_last_meta_batch_was_dropped_loses_nothing(collect, tmp_path):
    collect(trials=10, noise=0.5)
    mb.DatasetWriter(tmp_path / "data", BOXES, resume=True, keep=2).close()
    resumed = collect(trials=13, noise=0.5, resume=True)
    assert resumed.fingerprint == collect("whole", trials=13, noise=0.5).fingerprint


def test_a_complete_data_set_starts_no_sampler(collect, tmp_path, monkeypatch):
    steps = collect(trials=6).steps
    monkeypatch.delattr(Plan, "open_sampler")
    done = collect_dataset(tmp_path / "data", BOXES, Collection(trials=6), FOUR_AT_ONCE, True)
    assert (done.totals.steps, done.new_steps) == (steps, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"resume": False}, "exists"),
        ({"trials": 5}, "has 6 trials already"),
        ({"noise": 0.1}, "noise=0.0"),
        ({"policy": "explorer"}, "policy='expert'"),
        ({"labels": None}, "labels='expert'"),
        ({"episodes": 2}, "episodes=5"),
        ({"tasks": BOXES[:3]}, "another task set"),
        ({"options": {}}, "meta_batch_size=4"),
        ({"options": FOUR_AT_ONCE | {"seed": 1}}, "sampler_seed=0"),
        ({"options": FOUR_AT_ONCE | {"wrappers": ["rl2"]}}, r"wrappers=\[\]"),
        ({"options": FOUR_AT_ONCE | {"threads": 0}}, "threads"),
    ],
)
def test_other_settings_are_refused_and_nothing_is_lost(collect, tmp_path, change, message):
    before = collect(trials=6).fingerprint
    with pytest.raises(mb.ConfigError, match=message):
        collect(**{"trials": 9, "resume": True} | change)
    assert mb.Dataset(tmp_path / "data").fingerprint == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": POINTS, "noise": [1, 0]}, "in a trial of one episode"),
        ({"tasks": POINTS, "labels": "explorer"}, "has no explorer"),
        ({"tasks": mb.ML1("cheetah-vel").train_tasks}, "has no expert"),
        ({"tasks": mb.ML1("keypad").train_tasks, "labels": "explorer"}, "another policy's"),
        ({"options": {"wrappers": ["normalize_reward"]}}, "normalize_reward learns"),
        ({"options": {"workers": -1}}, "workers"),
        ({"episodes": 10**9}, "GB"),
    ],
)
def test_settings_that_cannot_run_leave_no_folder(collect, tmp_path, settings, message):
    with pytest.raises(mb.ConfigError, match=message):
        collect(trials=1, **settings)
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    "wrong",
    [{"trials": 0}, {"noise": 2}, {"noise": [1]}, {"noise": "0"}, {"labels": "random"}, {"n": 1}],
)
def test_a_collection_checks_its_values(wrong):
    with pytest.raises(pydantic.ValidationError):
        Collection(**{"trials": 1} | wrong)


def test_a_collection_survives_being_saved():
    given = Collection(policy="explorer", labels=None, trials=3e4, noise=[1, 0])
    assert Collection(**given.model_dump(mode="json")) == given


def test_the_default_meta_batch_is_large_for_a_game_and_small_for_pictures():
    def size(**options):
        return Plan(BOXES, Collection(trials=1), options).batch_trials

    assert size() == size(meta_batch_size=20, envs_per_task=10) == 1000
    assert size(wrappers=[{"pixels": {"size": 128}}]) < 100
