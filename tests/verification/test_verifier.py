"""The verifier on infos, across ranks, and across a restart."""

import json
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.vector import DictInfoToList

import metabench as mb

BENCHMARK = mb.ML1("point-nav", horizon=3)
TRAIN, TEST = BENCHMARK.train_tasks, BENCHMARK.test_tasks
A, B, C = TRAIN[:3]


def info(task, step=0, **changes):
    return {"task_id": task.id, "goal": task.goal, "step": step, "start_id": 1, **changes}


def broken(report):
    return [violation.rule for violation in report.violations]


def run(envs, steps=8):
    yield envs.reset(seed=0)[1]
    for _ in range(steps):
        *_, truncated, latest = envs.step(np.zeros(envs.action_space.shape, np.float32))
        yield latest
        if envs.metadata["autoreset_mode"] == AutoresetMode.DISABLED and truncated.any():
            yield envs.reset(options={"reset_mask": np.array([True, False, False])})[1]
            yield envs.reset(options={"reset_mask": np.array([False, True, True])})[1]
    envs.close()


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("form", ["native", "gymnasium", "lists"])
def test_a_new_task_at_each_autoreset_breaks_no_rule(mode, form):
    if form == "native":
        envs = mb.make_vec(TRAIN, num_envs=3, resample=True, autoreset_mode=mode, threads=1)
    else:
        makers = [lambda: mb.make(TRAIN, resample=True)] * 3
        envs = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)
    report = mb.verify(run(DictInfoToList(envs) if form == "lists" else envs), TRAIN)
    assert report.rules == {**dict.fromkeys(report.rules, "passed"), "assignment": "not checked"}
    assert 6 < report.unique_tasks <= 9


def test_assignment_is_checked_against_what_was_sent():
    envs = mb.make_vec(TRAIN, num_envs=4, threads=1)
    envs.set_task([A, B])
    _, first = envs.reset(seed=0)
    envs.close()
    for sent, wrong in (([A, B], None), ([A, A, B, B], None), (A, "slot 2"), ([B, A], "slot 0")):
        verifier = mb.Verifier(TRAIN)
        verifier.update(first, sent)
        report = verifier.report()
        assert report.rules["assignment"] == ("broken" if wrong else "passed")
        assert not wrong or report.details["assignment"].endswith(wrong)
    with pytest.raises(mb.ConfigError, match="3 tasks cannot have been sent to 4 slots"):
        verifier.update(first, [A, B, C])


def test_a_change_inside_an_episode_breaks_only_that_rule():
    verifier = mb.Verifier(TRAIN)
    verifier.update(info(B, start_id=2), B)
    for step, task in enumerate([A, A, B, B]):
        verifier.update(info(task, step), A)
    assert broken(verifier.report()) == ["episode"]
    assert verifier.report().details["episode"].endswith("info 3")


@pytest.mark.parametrize("as_dicts", [False, True])
def test_the_last_step_is_found_in_final_info(as_dicts):
    def vector(*infos):
        return {key: np.array([each[key] for each in infos]) for key in infos[0]}

    last = info(TEST[0], 1)
    final = np.array([None, last]) if as_dicts else vector(info(TEST[1], 1), last)
    ending = {"final_info": final, "_final_info": np.array([False, True])}
    steps = [vector(info(A), info(B)), vector(info(A, 1), info(C)) | ending]
    report = mb.verify(steps, TRAIN)
    assert (broken(report), report.unique_tasks) == (["membership", "episode"], 4)


def test_infos_that_skip_steps_or_mix_environments_prove_no_change():
    last_steps = [info(A, 5), info(B, 6), info(C, 7)]
    taking_turns = [info(task, step) for step in range(3) for task in (A, B)]
    for infos in (last_steps, taking_turns):
        report = mb.verify(infos, TRAIN)
        assert (report.ok, report.rules["episode"]) == (True, "not checked")


def test_infos_with_goals_alone_give_a_lower_bound():
    infos = [{"goal": A.goal}, {"goal": A.goal.astype("f4")}, {"goal": TEST[0].goal.tolist()}]
    report = mb.verify(infos, BENCHMARK)
    assert (report.unique_tasks, report.lower_bound) == (2, True)
    assert "it is a test task" in report.details["membership"]


@pytest.mark.parametrize("data", [[], {}, [{"reward": 1}], {"goal": [0.5]}])
def test_nothing_checked_is_not_ok(data):
    report = mb.verify(data)
    assert (report.ok, bool(report), report.violations) == (False, False, [])
    assert str(report).startswith("NOTHING CHECKED")


def test_the_report_shows_notes_and_what_was_randomized():
    tasks = mb.ML1("point-nav", tasks_per_family=3).train_tasks
    randomize = {"action_noise": mb.Uniform(0, 0.1)}
    envs = mb.make_vec(tasks, num_envs=2, randomize=randomize, threads=1)
    with mb.Sampler(tasks, meta_batch_size=1, envs_per_task=1, randomize=randomize) as sampler:
        rollouts = sampler.collect([mb.expert(tasks[0])], [tasks[0]])
    for data in (rollouts, run(envs, 1)):
        report = mb.verify(data, tasks)
        assert (report.ok, report.randomized) == (True, ("action_noise",))
        assert "Randomized: action_noise" in str(report)
        assert f"Note: {tasks.notes[0]}" in str(report)
        assert json.loads(json.dumps(report.to_dict()))["notes"] == list(tasks.notes)


def test_ranks_that_each_keep_the_budget_can_break_it_together():
    ranks = [mb.verify(map(info, tasks), max_tasks=3) for tasks in (TRAIN[:3], TRAIN[2:4])]
    assert all(rank.ok for rank in ranks)
    merged = mb.verify(pickle.loads(pickle.dumps(ranks)), max_tasks=3)
    assert (broken(merged), merged.unique_tasks) == (["budget"], 4)
    assert mb.verify([merged, ranks[0]], TRAIN).unique_tasks == 4
    with pytest.raises(mb.ConfigError, match="needs the job's task set"):
        mb.verify(ranks)


def test_ranks_are_compared_on_goals_starts_and_membership():
    sound = mb.verify(info(A), TRAIN)
    for other, rule in (
        (mb.verify(info(A, goal=B.goal)), "goal"),
        (mb.verify(info(A, start_id=2), TRAIN), "start"),
        (mb.verify(info(TEST[0]), TEST), "membership"),
    ):
        assert other.ok
        assert broken(mb.verify([sound, other], TRAIN)) == [rule]
    changed = mb.verify([info(A), info(B, 1)], TRAIN)
    assert mb.verify([sound, changed], TRAIN).details["episode"].startswith("in report 1, ")


def test_a_report_keeps_to_what_was_seen_when_it_was_made():
    verifier = mb.Verifier(TRAIN)
    verifier.update(info(A))
    early = verifier.report()
    verifier.update(info(B))
    assert early.unique_tasks == mb.verify([early], TRAIN).unique_tasks == 1


def test_a_restored_verifier_continues_exactly():
    infos = [info(A), info(A, 1), info(B, 2), info(TEST[0]), {"goal": C.goal}, info(A, start_id=5)]
    infos += [info(C), info(C, goal=[np.nan, 0]), info(C, 1)]
    uninterrupted = mb.Verifier(TRAIN, max_tasks=2)
    for each in infos:
        uninterrupted.update(each)
    whole = uninterrupted.report()
    assert broken(whole) == ["budget", "membership", "goal", "episode", "start"]
    for cut in range(len(infos) + 1):
        before, after = mb.Verifier(TRAIN, max_tasks=2), mb.Verifier(TRAIN, max_tasks=2)
        for each in infos[:cut]:
            before.update(each)
        after.load_state_dict(json.loads(json.dumps(before.state_dict(), allow_nan=False)))
        for each in infos[cut:]:
            after.update(each)
        assert after.report() == whole
        assert after.state_dict() == uninterrupted.state_dict()


def test_a_wrong_state_is_refused_and_nothing_is_lost():
    verifier = mb.Verifier(TRAIN)
    verifier.update(info(A))
    state = verifier.state_dict()
    for wrong, cause in (
        (mb.Verifier(TEST).state_dict(), "saved for the task set"),
        ({**state, "format": 3}, "newer"),
        ({**state, "records": [1]}, "damaged"),
        (None, "not a metabench verifier state"),
    ):
        with pytest.raises(mb.ConfigError, match=cause):
            verifier.load_state_dict(wrong)
    assert verifier.state_dict() == state


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((info(A), 50), {}, "write max_tasks="),
        ((info(A), [A]), {}, "a benchmark or a TaskSet"),
        ((info(A),), {"max_tasks": 0}, "max_tasks must be a positive integer"),
        ((info(A),), {"task_column": "id"}, "columns of a log file"),
        (("log.csv",), {"goal_column": 3}, "chosen by its name"),
        (([(np.zeros(4), info(A))],), {}, "pass only the info"),
        ((None,), {}, "got a NoneType"),
        (({"task_id": 0.5},), {}, "whole number or a string"),
        (({"goal": "left"},), {}, "must hold numbers"),
        (({"task_id": [1, 2], "goal": [[0.5]]},), {}, "each of the 2 slots"),
    ],
)
def test_bad_arguments_name_the_cause(arguments, options, cause):
    with pytest.raises(mb.ConfigError, match=cause):
        mb.verify(*arguments, **options)


@pytest.mark.parametrize("stored", [lambda g: g.astype("f2"), lambda g: g.round(3).astype("f4")])
def test_goals_in_infos_may_have_lost_precision(stored):
    infos = [info(task, goal=stored(task.goal)) for task in TRAIN]
    assert mb.verify(infos, TRAIN).rules["goal"] == "passed"
    assert broken(mb.verify(info(A, goal=stored(A.goal + 0.002)), TRAIN)) == ["goal"]


def test_another_librarys_infos_are_looked_up_by_their_goals():
    infos = [{"task_id": number, "goal": task.goal} for number, task in enumerate(TRAIN)]
    assert mb.verify(infos, BENCHMARK).rules["membership"] == "passed"


def test_a_rule_does_not_pass_on_a_part_of_the_data():
    followed, skipped = mb.verify([info(A), info(A, 1)], TRAIN), mb.verify(info(B, 3), TRAIN)
    assert mb.verify([followed], TRAIN).rules["episode"] == "passed"
    assert mb.verify([followed, skipped], TRAIN).rules["episode"] == "not checked"
    partly = mb.verify([{"task_id": "a", "goal": A.goal}, {"task_id": "b"}], TRAIN)
    assert partly.rules["membership"] == partly.rules["goal"] == "not checked"
    verifier = mb.Verifier(TRAIN)
    verifier.update(info(A), A)
    verifier.update(info(A, 1))
    assert verifier.report().rules["assignment"] == "passed"
    verifier.update(info(B))
    assert verifier.report().rules["assignment"] == "not checked"


def test_test_tasks_on_the_training_side_are_named():
    leaky = mb.Benchmark.from_tasks(TRAIN[:40] + TEST, TRAIN[40:])
    for tasks in (leaky.train_tasks, TRAIN + TEST):
        report = mb.verify([info(A), info(TEST[0]), info(TEST[1])], tasks)
        assert report.details["membership"].endswith("2 of those seen came from a test split")
        assert "includes 50 test tasks" in str(report)
        assert "no test task" not in str(report)


def test_training_tasks_are_not_validation_tasks():
    assert mb.verify(info(BENCHMARK.validation_tasks[0]), BENCHMARK.validation_tasks).ok
    outside = mb.verify(info(A), BENCHMARK.validation_tasks)
    assert outside.details["membership"].endswith("it is a train or test task")


def test_hidden_goals_in_infos_count_nothing():
    report = mb.verify([{"goal": np.zeros(3)}] * 3, max_tasks=2)
    assert (report.ok, report.rules["budget"]) == (False, "not checked")
