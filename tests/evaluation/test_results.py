"""Results' files, what results say about themselves, and their aggregation."""

import dataclasses
import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import metabench as mb
from metabench.evaluation.result import Scores

BENCHMARK = mb.ML1("point-nav", horizon=12)
TASKS = BENCHMARK.test_tasks
RELEASED = Path(__file__).parents[1] / "samples" / "run-1-1-maml" / "result.json"
SEEN = "adapt could see the tasks"


def wander(obs, rng):
    return rng.uniform(-1, 1, (*obs.shape[:-1], 2))


def keep(policy, rollouts):
    return policy


def solving(count, tasks=TASKS, **options):
    policies = [mb.expert(task) if index < count else wander for index, task in enumerate(tasks)]
    return mb.evaluate(policies, tasks, adaptation_steps=0, **options)


@pytest.fixture
def reopened(tmp_path):
    def reopen(document):
        (tmp_path / "result.json").write_text(json.dumps(document, allow_nan=False))
        return mb.Result.load(tmp_path / "result.json")

    return reopen


def as_released(result):
    document = json.loads(json.dumps(result.to_dict())) | {"format": 1}
    for name in ("ok", "trials", "floors", "split", "shared_families", "own_wrappers", "leaks"):
        del document[name]
    del document["diverged"], document["caveats"], document["protocol"]["hide_tasks"]
    del document["protocol"]["restore_memory"]
    return document


def test_the_file_records_what_was_run_and_opens_again(tmp_path):
    result = mb.evaluate(
        wander, TASKS, lambda p, rollouts: mb.expert(rollouts.tasks), seed=4, hide_tasks=False
    )
    result.save(tmp_path / "result.json")
    document = json.loads((tmp_path / "result.json").read_text())
    assert (document["format"], document["success"], document["seed"]) == (2, 1, 4)
    assert document["fingerprint"] == TASKS.fingerprint
    assert document["benchmark_fingerprint"] == BENCHMARK.fingerprint
    assert document["protocol"]["adaptation_episodes"] == 10
    assert document["versions"]["metabench"] == mb.__version__
    assert mb.Result.load(tmp_path / "result.json").to_dict() == result.to_dict()


def drop_the_last_task(document):
    for row in (*(rows[0] for rows in document["measured"].values()), document["families"]):
        row.pop()
    document["by_task"].pop(str(document["task_ids"].pop()))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda d: d["measured"]["success"][0].insert(0, 7.5), "success.0.0.*or equal to 1"),
        (lambda d: d["measured"]["success"][0].pop(), "measured.success must be 1 rows of 50"),
        (lambda d: d["measured"]["mean_return"][0].insert(0, "1"), "mean_return.0.0.*number"),
        (lambda d: d["measured"].update(success=None), "only one of success and final_success"),
        (lambda d: d["protocol"].update(adaptation_steps=10**9), "must be 1000000001 rows"),
        (lambda d: d["protocol"].update(hide_tasks="yes"), "protocol.hide_tasks"),
        (lambda d: d.update(task_ids=[1] * 50), "a task id is repeated"),
        (lambda d: d["families"].pop(), "49 tasks by its families"),
        (drop_the_last_task, "49 task ids, but 50 tasks by its report"),
        (lambda d: d["report"]["rules"].update(goal="fine"), "report.rules.goal"),
        (lambda d: d.update(success=7.5), "success disagrees"),
        (lambda d: d.pop("mean_return"), "mean_return disagrees"),
        (lambda d: d["curve"][0].update(final_success=1.0), "curve.0.final_success disagrees"),
        (lambda d: d["by_family"].update(reach={}), "by_family disagrees"),
        (lambda d: d["by_task"].popitem(), "by_task disagrees"),
    ],
)
def test_an_edited_file_is_refused_with_the_cause(edit, cause, reopened):
    document = json.loads(json.dumps(solving(20).to_dict()))
    edit(document)
    with pytest.raises(mb.FormatError, match=f"result.json is damaged.*{cause}"):
        reopened(document)


def test_one_tasks_return_has_no_bounds_and_its_file_is_still_json(reopened):
    result = reopened(solving(1, TASKS[:1]).to_dict())
    assert result.mean_return_interval == (-np.inf, np.inf)
    assert result.success_interval[0] <= 0.025


@pytest.mark.parametrize("hide_tasks", [False, True])
def test_every_form_of_a_result_says_whether_adapt_could_see_the_tasks(hide_tasks):
    result = mb.evaluate(wander, TASKS, keep, hide_tasks=hide_tasks)
    total = mb.aggregate([result])
    texts = [f(each) for each in (result, total) for f in (repr, str, type(each)._repr_html_)]
    for text in [*texts, json.dumps(result.to_dict())]:
        assert (SEEN in text) != hide_tasks
        assert "cover tasks only" in text


def test_hidden_tasks_do_not_hide_a_visible_goal():
    result = mb.evaluate(wander, TASKS.replace(goal_visible=True), keep, hide_tasks=True)
    assert "the observations show the goal" in repr(result)


def test_a_released_result_says_that_adapt_could_see_the_tasks():
    assert SEEN in repr(mb.Result.load(RELEASED))


def test_a_released_pickle_gets_todays_intervals_and_protocol():
    result = solving(50)
    old = dataclasses.replace(result)
    vars(old)["protocol"] = as_released(result)["protocol"]
    del vars(old)["trials"]
    vars(old)["curve"] = [Scores(1.0, (1.0, 1.0), 1.0, (1.0, 1.0), 0.0, (0.0, 0.0))]
    opened = pickle.loads(pickle.dumps(old))
    assert opened.curve == result.curve
    assert "may have adapted across the scored episodes" in repr(opened)


def test_seeds_aggregate_to_a_mean_and_an_interquartile_mean():
    runs = [solving(count, episodes=1) for count in (20, 44, 46, 50)]
    total = mb.aggregate(runs)
    assert (total.runs, total.interquartile_mean.success, total.ok) == (4, 1, True)
    assert total.caveats == ("the policy could see the tasks",)
    assert total.mean.success == pytest.approx(np.mean([run.success for run in runs]))
    assert total.mean.success_interval[0] < 0.5


def test_the_same_result_given_twice_is_warned_of(tmp_path):
    first, other = solving(20), solving(20, seed=1)
    first.save(tmp_path / "copy.json")
    with pytest.warns(UserWarning, match="results 0 and 2 are the same"):
        mb.aggregate([first, other, tmp_path / "copy.json"])


@pytest.mark.parametrize(
    ("released", "now"),
    [
        ({"adapt": keep}, {"adapt": keep, "hide_tasks": False}),
        ({}, {"restore_memory": False}),
        ({"adaptation_steps": 0}, {"adaptation_steps": 0}),
    ],
)
def test_released_and_new_results_of_one_protocol_aggregate(released, now, reopened):
    old = reopened(as_released(mb.evaluate(wander, TASKS, seed=1, **released)))
    assert mb.aggregate([old, mb.evaluate(wander, TASKS, **now)]).runs == 2


@pytest.mark.parametrize(
    ("one", "other", "name"),
    [
        ({}, {"episodes": 2}, "episodes"),
        ({}, {"adapt": keep}, "adaptation"),
        ({"adapt": keep}, {"adapt": keep, "hide_tasks": False}, "hide_tasks"),
    ],
)
def test_results_of_other_protocols_refuse_to_be_aggregated(one, other, name):
    with pytest.raises(mb.ConfigError, match=f"different protocols: their {name} is"):
        mb.aggregate([mb.evaluate(wander, TASKS, **each) for each in (one, other)])


def test_benchmark_seeds_are_pooled_only_on_request():
    sets = [mb.ML1("point-nav", seed, horizon=12).test_tasks for seed in (0, 1, 2)]
    runs = [solving(25, tasks) for tasks in sets]
    with pytest.raises(mb.ConfigError, match=r"different task sets.*pool_benchmark_seeds=True"):
        mb.aggregate(runs)
    total = mb.aggregate(runs, pool_benchmark_seeds=True)
    assert total.mean.mean_return == pytest.approx(np.mean([run.mean_return for run in runs]))
    assert total.fingerprint.split(", ") == [tasks.fingerprint for tasks in sets]


def test_a_released_result_is_pooled_with_a_new_one(reopened):
    old = as_released(solving(5, mb.ML1("point-nav", 1, horizon=12).test_tasks))
    assert mb.aggregate([reopened(old), solving(5)], pool_benchmark_seeds=True).runs == 2


@pytest.mark.parametrize(
    ("tasks", "cause"),
    [
        (BENCHMARK.train_tasks, "split"),
        (TASKS[:10], "number of tasks"),
        (mb.ML1("point-nav", horizon=12, shift="extrapolate").test_tasks, "notes"),
    ],
)
def test_pooling_refuses_what_is_not_another_seed_of_the_benchmark(tasks, cause):
    with pytest.raises(mb.ConfigError, match=f"{cause}, so they cannot be pooled"):
        mb.aggregate([solving(5), solving(5, tasks)], pool_benchmark_seeds=True)


BUTTONS = mb.ML1("which-button").test_tasks


def exploring(**options):
    return mb.evaluate(mb.explorer(BUTTONS), BUTTONS, None, 1, 1, 1, control=True, **options)


def test_every_text_of_a_score_has_its_floor_and_what_limits_it():
    result = exploring()
    for text in (repr(result), str(result), str(mb.aggregate([result]))):
        assert re.search("floor( is|: +) 25.0%", text)
        assert "train and test are the same tasks" in text
    assert "the scored tasks are training tasks" in solving(5, BENCHMARK.train_tasks).caveats
    assert not any("train" in caveat for caveat in solving(5).caveats)


def test_a_results_trials_are_saved_and_edited_ones_are_refused(reopened):
    result = exploring()
    assert reopened(result.to_dict()).to_dict() == result.to_dict()
    assert pickle.loads(pickle.dumps(result)).curve == result.curve
    edits = {
        "success disagrees": lambda trials: trials["measured"]["success"][0].reverse(),
        "for each trial": lambda trials: trials["control_measured"]["success"][0].pop(),
        "of each task": lambda trials: trials["counts"].pop(),
    }
    for cause, edit in edits.items():
        edit((document := json.loads(json.dumps(result.to_dict())))["trials"])
        with pytest.raises(mb.FormatError, match=cause):
            reopened(document)


def test_a_released_result_on_a_whole_space_keeps_its_wide_interval(reopened):
    new = mb.evaluate(mb.explorer(BUTTONS), BUTTONS, None, 3, 1, 1)
    old = reopened(as_released(new))
    assert (old.floor, old.explorer, old.floors) == (new.floor, new.explorer, new.floors)
    assert "train and test are the same tasks" in old.caveats
    assert new.final_success_interval[0] > 0.99
    assert old.final_success_interval[0] == pytest.approx(0.025**0.25)
    with pytest.warns(UserWarning, match="counts twice"):
        assert mb.aggregate([new, old]).mean.final_success_interval[0] < 0.4


@pytest.mark.parametrize(
    ("ran_under", "floor"),
    [({"action_repeat": 2}, 0.25), ({"randomize": {"mass": "Constant(value=5.0)"}}, None)],
)
def test_a_released_result_loses_the_references_that_were_false(ran_under, floor, reopened):
    document = as_released(exploring())
    document["protocol"] |= ran_under
    assert (reopened(document).floor, reopened(document).explorer) == (floor, None)
