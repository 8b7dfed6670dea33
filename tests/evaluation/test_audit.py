"""The audit: the stored labels follow from it, and it tells apart families made for each label."""

import json

import numpy as np
import pytest
from gymnasium import spaces

import metabench as mb
from metabench.benchmarks.labels import ACROSS_EPISODES, LABELS, NO_ADAPTATION, WITHIN_EPISODE
from metabench.evaluation.audit import SOLVES
from metabench.evaluation.checks import audit_family, check_family, score_policy
from metabench.tabletop import Seen, push
from metabench.tasks.registry import family_names


@pytest.mark.parametrize("name", family_names())
@pytest.mark.slow
def test_the_stored_label_is_the_measured_one(name):
    # A few tasks do where a policy solves them all. The others get the 200 of `metabench check`.
    close = LABELS[name] == ACROSS_EPISODES or name == "sweep-into-v1"
    audit = audit_family(name, 30 if name == "lockbox-robot-v1" else 200 if close else 8, threads=1)
    assert audit.label == LABELS[name]
    notes = [note for note in mb.ML1(name).notes if "measures no adaptation" in note]
    assert len(notes) == (audit.label == NO_ADAPTATION)
    if notes and "first observation" in notes[0]:
        assert audit.goal_error < 0.002
        assert audit.prediction == 1
    elif notes:
        assert audit.sweep >= SOLVES


class Aim(mb.Family):
    """Solved while the action is within 0.01 of the goal."""

    horizon = 10
    task_space = {"goal": mb.Uniform(-1.0, 1.0), "cue": mb.Uniform(-1.0, 1.0)}
    action_space = observation_space = spaces.Box(-1.0, 1.0, (1,))
    observation_parts = {}

    def start(self, task, draws):
        return {"first": np.full(len(task["goal"]), 9.0)}

    def step(self, state, actions, draws):
        miss = np.abs(actions[:, 0] - state["goal"])
        return mb.Outcome(-miss, miss < 0.01)

    def observe(self, state):
        return state["cue"][:, None]

    def expert(self, obs, task):
        return task["goal"][:, None]


class Shown(Aim):
    def observe(self, state):
        return (state["goal"][:, None] - 1) / 2


class Coded(Aim):
    """The first observation gives the goal away, but not linearly."""

    task_space = {"goal": mb.Choice([-0.8, -0.2, 0.1, 0.9]), "cue": mb.Constant(0.0)}

    def observe(self, state):
        return np.cos(9 * state["goal"])[:, None]


class OneShot(Aim):
    """Only an episode's first action counts."""

    def step(self, state, actions, draws):
        state["first"] = np.where(state["first"] == 9, actions[:, 0], state["first"])
        return super().step(state, state["first"][:, None], draws)


class Silent(OneShot):
    """It tells nothing but success, so that ten episodes find few goals."""

    def step(self, state, actions, draws):
        return super().step(state, actions, draws)._replace(reward=0.0)


class Static(Aim):
    """Its rewards differ from slot to slot, and say nothing about the task."""

    def step(self, state, actions, draws):
        return super().step(state, actions, draws)._replace(reward=draws.normal("static"))


def audited(cls, **settings):
    mb.register("subject")(cls)
    return check_family("subject", tasks=50, **settings).audit


@pytest.mark.parametrize(
    ("cls", "label"),
    [
        (Shown, NO_ADAPTATION),
        (Coded, NO_ADAPTATION),
        (Aim, WITHIN_EPISODE),
        (OneShot, ACROSS_EPISODES),
        (Silent, None),
        (Static, None),
    ],
)
def test_a_family_gets_the_label_that_it_was_made_for(cls, label):
    assert audited(type("Subject", (cls,), {})).label == label


def test_a_start_that_names_the_task_is_memorised_but_leaks_to_no_other_policy():
    audit = audited(type("Subject", (OneShot,), {}))
    assert audit.look_up_train == 1
    assert max(audit.look_up_test, audit.prediction, audit.elimination[0]) < 0.15
    assert audit.goal_error == pytest.approx(3**-0.5, rel=0.2)


@pytest.mark.parametrize("options", [{"vary": "goal"}, {"random_init": True}])
def test_the_look_up_fails_once_the_start_does_not_name_the_task(options):
    assert audit_family("reach", 20).look_up_train == 1
    assert audit_family("reach", 20, options).look_up_train < 0.3


def test_a_benchmarks_rules_count_and_a_family_on_one_side_is_not_tested_on_its_own_tasks():
    assert audit_family("point-nav", 20, within=mb.MT1("point-nav")).label == NO_ADAPTATION
    hidden = mb.Benchmark.from_families(["reach"], ["push"], tasks_per_family=20)
    assert audit_family("reach", 20, within=hidden).label == WITHIN_EPISODE


def test_the_best_known_search_of_one_episode_does_not_solve_a_family_that_needs_memory():
    # A gridworld's first step cannot leave the corner that holds no goal.
    cells = mb.ML1("gridworld").test_tasks
    assert (cells.horizon - 1) / len(cells) < SOLVES

    climbs = [1] * 9 + [0.6, -1, -0.6, 1, -0.9, 0.3] + [-1] * 5
    path = np.column_stack([[1] * 6 + [-1] * 14, climbs])
    tasks, steps = mb.ML1("point-sparse", tasks_per_family=1000).test_tasks, iter(path)
    score, _ = score_policy(lambda obs, rng: np.tile(next(steps), (1000, 1)), tasks, list(tasks))
    assert 0.65 < score.success < SOLVES


def test_three_of_pick_places_test_goals_are_low_enough_for_pushing():
    tasks = mb.ML1("pick-place").test_tasks

    def pusher(obs, rng):
        seen = Seen(tasks.definitions[0].layout.views(obs.astype(float)) | {"goal": tasks.goals})
        return push(seen, seen.goal, radius=0.022)

    assert score_policy(pusher, tasks, list(tasks), threads=1)[0].final_success == 3 / 50


def test_the_note_is_left_out_where_it_was_not_measured():
    assert "gives the goal away" in mb.ML1("hammer", shift="extrapolate").notes[-1]
    for other in (
        mb.MT1("hammer"),
        mb.ML10(),
        mb.ML1("hammer", physics={"mass": 2}),
        mb.ML1("sweep-into", shift="extrapolate"),
        mb.ML1("sweep-into", horizon=100),
    ):
        assert not any("no adaptation" in note for note in other.notes), other.name


def test_list_show_and_check_give_the_label(run):
    assert json.loads(run("list --json")[1])["labels"] == LABELS
    assert f"door-open-v1 {NO_ADAPTATION}" in " ".join(run("list")[1].split())
    assert json.loads(run("show bandit --json")[1])["label"] == WITHIN_EPISODE
    assert "not audited" in run("show bandit -o pulls=1")[1]
    assert "measures no adaptation" in run("show ML1:hammer")[1]
    assert ACROSS_EPISODES in run("check gridworld")[1]
    (family,) = json.loads(run("check gridworld --json")[1])["families"]
    assert (family["audit"]["label"], family["audit"]["look_up_test"]) == (ACROSS_EPISODES, 1 / 21)
