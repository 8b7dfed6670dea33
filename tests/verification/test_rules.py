"""Each rule is proved by a sampler or an environment that is broken in just that way."""

import numpy as np
import pytest

import metabench as mb
from metabench.families.classic.point import PointNav
from metabench.runtime.loop import EpisodeLoop
from metabench.runtime.slots import LocalSlots
from metabench.tasks import registry

BENCHMARK = mb.ML1("point-nav", horizon=6)
TRAIN, TEST = BENCHMARK.train_tasks, BENCHMARK.test_tasks


def idle(obs, rng):
    return np.zeros((*obs.shape[:-1], 2))


def collect(tasks, *, batch=4, episodes=2, **options):
    options = {"verify": False, "seed": 0, "threads": 1, **options}
    with mb.Sampler(tasks, meta_batch_size=batch, envs_per_task=2, **options) as sampler:
        return sampler.collect(idle, episodes=episodes)


@pytest.fixture
def only(tmp_path):
    """The message of the one broken rule, which a saved file must show as well."""

    def message(rule, rollouts, *args, **kwargs):
        rollouts.save(tmp_path / "run.npz")
        for data in (tmp_path / "run.npz", rollouts):
            report = mb.verify(data, *args, **kwargs)
            assert not report.ok
            assert report.rules == {**dict.fromkeys(report.rules, "passed"), rule: "broken"}
        return report.violations[0].message

    return message


@pytest.fixture
def tasks_of(monkeypatch):
    """Tasks of a family that is registered for this test alone."""
    monkeypatch.setattr(registry, "_classes", dict(registry._classes))

    def register(family):
        family = type(family.__name__, (family,), {"__module__": "__main__"})
        return mb.ML1(mb.register("broken-v1")(family).name, horizon=6).train_tasks

    return register


def test_a_sound_sampler_passes_every_rule():
    report = mb.verify(collect(TRAIN), TRAIN)
    assert list(report.rules) == ["budget", "membership", "assignment", "goal", "episode", "start"]
    assert set(report.rules.values()) == {"passed"}
    assert (report.ok, report.unique_tasks, report.violations) == (True, 4, [])
    assert "no test task" in str(report)


def test_budget_a_sampler_that_draws_more_tasks_than_allowed(only):
    message = only("budget", collect(TRAIN, batch=6), TRAIN, max_tasks=5)
    assert message.startswith("6 unique tasks were seen, but only 5")
    assert "row 5, episode 0" in message


def test_membership_a_sampler_bound_to_the_test_set(only):
    message = only("membership", collect(TEST), TRAIN)
    assert "it is a test task" in message
    assert "4 tasks are outside it, and 4 of those in the test set" in message


def test_membership_a_sampler_with_its_own_seed(only):
    other = mb.ML1("point-nav", seed=1, horizon=6).train_tasks
    assert "test" not in only("membership", collect(other), BENCHMARK)


def test_assignment_a_dropped_set_task(only, monkeypatch):
    set_task = EpisodeLoop.set_task

    def drop_for_the_last_slot(loop, slots, indices):
        set_task(loop, np.arange(loop.size - 1), indices[:-1])

    monkeypatch.setattr(EpisodeLoop, "set_task", drop_for_the_last_slot)
    rollouts = collect(TRAIN)
    assert only("assignment", rollouts, TRAIN) == (
        f"task {rollouts.tasks[3].id} was sent, but task {TRAIN[0].id} was reported at "
        "batch 0, row 3, episode 2"
    )
    with pytest.raises(mb.ProtocolError, match="assignment"):
        collect(TRAIN, verify=True)


def test_goal_moved_inside_a_workers_simulator(only, tasks_of):
    class Drifting(PointNav):
        def step(self, state, actions, draws):
            state["goal"] = state["goal"] + 1e-5
            return super().step(state, actions, draws)

    tasks = tasks_of(Drifting)
    rollouts = collect(tasks, workers=1)
    assert "has the goal" in only("goal", rollouts, tasks)
    assert "shows two goals" in mb.verify(rollouts).details["goal"]


def test_goal_that_is_steady_but_not_the_tasks(only, tasks_of):
    class Mirrored(PointNav):
        def start(self, task, draws):
            task["goal"] *= -1
            return super().start(task, draws)

    tasks = tasks_of(Mirrored)
    assert "row 0, episode 0" in only("goal", collect(tasks), tasks)


def test_episode_a_slot_that_takes_another_task_without_a_reset(only, monkeypatch):
    step = LocalSlots.step

    def switch_at_the_fourth_step(slots, rows, actions):
        if slots.frame.step[2] == 3:
            slots.frame.task_id[2] = slots.frame.task_id[0]
            slots.simulators[0].state["goal"][2] = slots.frame.goal[0]
        step(slots, rows, actions)

    monkeypatch.setattr(LocalSlots, "step", switch_at_the_fourth_step)
    assert only("episode", collect(TRAIN), TRAIN).endswith("row 1, episode 0, step 4")


def test_start_a_family_that_ignores_random_init(only, tasks_of):
    class Restless(PointNav):
        def start(self, task, draws):
            return {"position": np.random.default_rng().uniform(-0.1, 0.1, task["goal"].shape)}

    tasks = tasks_of(Restless)
    assert "two start states" in only("start", collect(tasks), tasks)


def test_start_is_not_checked_under_random_init_unless_the_set_forbids_it(only):
    varied = TRAIN.replace(random_init=True)
    rollouts = collect(varied)
    for tasks in (varied, None):
        report = mb.verify(rollouts, tasks)
        assert (report.ok, report.details["start"]) == (True, "random_init is on")
    only("start", rollouts, TRAIN)
    assert "collected with random_init=True" in mb.verify(rollouts, TRAIN).notes[-1]


def test_one_odd_step_is_found_but_padding_is_ignored():
    rollouts = collect(TRAIN)
    rollouts.env_info["goal"][2, 1, 5] = np.nan
    assert "row 2, episode 1, step 6" in mb.verify(rollouts, TRAIN).details["goal"]
    rollouts.valid[2, 1, 5] = False
    rollouts.env_info["task_id"][2, 1, 5] = 0
    assert mb.verify(rollouts, TRAIN).ok
