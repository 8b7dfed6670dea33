"""A log that could be misread gets its true verdict, or both readings and the option that chooses."""

import json
import os
import re
import shlex
import threading
from pathlib import Path

import numpy as np
import pytest

import metabench as mb

BENCHMARK = mb.ML1("point-nav")
TRAIN, TEST = BENCHMARK.train_tasks, BENCHMARK.test_tasks


def lines(*rows):
    return "".join(f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows)


@pytest.mark.parametrize(
    ("log", "count"),
    [
        (lines("task_id", "2.1", "2.10", "2.100", "1.000.000"), 4),
        (lines("task_id", "7", "07", "007"), 3),
        (lines("task", "x2", "x²", "X2"), 3),
        (lines("task_ids", '"[4, 5]"', "[5 6]", "\"tensor([6, 7], device='cuda:0')\""), 4),
        (lines("task_ids", '"(4, 5)"', '"{5, 6}"'), 3),
        (lines("tasks", "\"['left', 'far right']\"", "\"['left']\""), 2),
        (lines("task_id", '"(a, 1)"', '"(b, 0)"', '"(a, 1)"'), 2),
        (lines("seed,task_id", *(f"{1000 + n},{n % 2}" for n in range(9))), 2),
        (lines("task_id,reward", "0,1", "#resumed", "1,1"), 2),
        (lines({"infos": [None, {"task_id": 2}]}, {"batches": [[{"task_id": 3}]]}), 2),
        (
            lines(
                "goals", '"[[0.25, 0.5], [0.75, 0.5]]"', '"[array([0.25, 0.5]), array([1.5, 2.])]"'
            ),
            3,
        ),
        (lines({"task_ids": [[0, 1], [2, 3]]}, {"task_ids": [[4, 0], [1, 1]]}), 5),
        (lines({"goal": [[[0.25, 1], [0.5, 1]], [[0.75, 1], [0.25, 1]]]}), 3),
        (
            lines(
                {"task_id": [0, 1], "env_name": ["a", "b"]},
                {"task_id": [1, 0], "env_name": ["a", "b"]},
            ),
            4,
        ),
        (lines("suite,task", "a,0", "a,1", "b,0", "b,1"), 4),
        (lines("split,task_id,goal", "train,0,0.25", "train,1,0.35", "eval,0,0.25"), 2),
        (lines("seed,task_id,goal", "0,0,0.25", "0,1,0.35", "1,0,0.25"), 2),
        (lines("env_name,goal_idx", "push-v3,0", "push-v3,1", "reach-v3,0"), 3),
        (lines("task_id,valid", "0,1", "1,1", "1,0", "-1,0"), 2),
        (lines("task_id,goal", "0,[0 0]", "1,[0 0]"), 2),
        (lines("goal_vel", "0.0", "1.25"), 2),
        (json.dumps({"groups": [{"suite": s, "per_task": [{"task_id": 0}]} for s in "ab"]}), 2),
        (lines({"task_id": 0, "objects": [{"target_pos": 1}]}, {"task_id": 1}), 2),
    ],
)
def test_the_count_is_exact(check, log, count):
    report = check(log, max_tasks=count)
    assert (report.ok, report.unique_tasks) == (True, count)
    assert check(log, max_tasks=count - 1).rules["budget"] == "broken"


@pytest.mark.parametrize(
    ("log", "fewer", "more"),
    [
        (lines("goal", '"2,1"', '"2,3"', '"2,10"'), 2, 3),
        (lines("goal_vels", '"[0.25, 1.75, 0.75]"', '"[1.75, 0.25, 0.75]"'), 2, 3),
        (lines("task", '"[0, 1, 2]"', '"[2, 3, 0]"'), 2, 4),
        (lines("task_ids", "a|b", "c|d"), 2, 4),
        (lines("task_id", "0 1 2", "2 3 4"), 2, 5),
        (lines("task_id", '"(0, 1, 2)"', '"(2, 3, 4)"'), 2, 5),
        (lines("task_id", '"[0, 1]"', '"[1, 0]"', '"[1, 1]"'), 2, 3),
        (lines(*({"task_id": row} for row in np.eye(4).tolist())), 2, 4),
        (lines("task_id,valid", "5,true", "6,true", "7,false"), 2, 3),
        (lines("seed,task_id", "0,0", "0,1", "1,0", "1,1"), 2, 4),
        (lines("split,task_id", "train,0", "train,1", "eval,0"), 2, 3),
        (lines("task_id,goal_idx", "0,0", "0,1", "1,0"), 2, 3),
        (lines("task_id", "1", "1.0", "2"), 2, 3),
        (lines("task", "left", "right", "none"), 2, 3),
        (json.dumps({"before": [{"task_id": 0}, {"task_id": 1}], "after": [{"task_id": 0}]}), 2, 3),
    ],
)
def test_two_readings_are_both_offered_and_each_option_gives_its_verdict(run, log, fewer, more):
    Path("log").write_text(log)
    status, out, error = run(f"verify log --max-tasks {fewer}")
    assert (status, out) == (2, "")
    offered = re.findall(r"^  (--.*) gives (\w+)", error, re.MULTILINE)
    assert {verdict for _, verdict in offered} == {"OK", "BROKEN"}
    for option, verdict in offered:
        status, out, _ = run(f"verify log --max-tasks {fewer} --json {option}")
        expected = (0, fewer) if verdict == "OK" else (1, more)
        assert (status, json.loads(out)["unique_tasks"]) == expected
    # Where the verdicts agree, the other count is a note.
    status, out, _ = run(f"verify log --max-tasks {more}")
    assert status == 0
    assert any(f"{option} gives OK" in out for option, _ in offered)


def test_a_column_that_numbers_families_is_not_taken_for_tasks(check):
    with pytest.raises(mb.FormatError, match="numbers families in its column 'task_id'"):
        check(lines("task_id,env_name", "0,reach", "1,push", "0,reach"), max_tasks=9)
    log = lines("task_id,env_name,goal", "0,reach,0.25", "1,push,0.35", "0,reach,0.75")
    with pytest.raises(mb.FormatError, match="--ignore-column task_id gives OK: 3"):
        check(log, max_tasks=9)
    assert check(log, max_tasks=9, task_column="task_id").rules["goal"] == "broken"


def test_a_rule_on_which_two_broken_readings_disagree_is_not_checked(check):
    report = check(lines("seed,task,goal", "0,0,0.25", "0,1,0.35", "1,0,0.75"), max_tasks=1)
    assert (report.rules["budget"], report.rules["goal"]) == ("broken", "not checked")
    assert "--task-column seed,task gives BROKEN (budget): 3" in report.notes[-1]


def test_the_split_that_a_log_claims_counts_unless_its_tasks_show_otherwise(check):
    log = lines("split,task_index", "train,0", "meta-test,1")
    assert "by the log's own account" in check(log, TRAIN).details["membership"]
    assert check(log, TRAIN, where="split=train").ok
    assert check(log, mb.MT1("point-nav")).ok
    assert (
        check(lines("split,task_id", f"test,{TRAIN[0].id}"), TRAIN).rules["membership"] == "passed"
    )


def test_hidden_goals_prove_nothing(check):
    with pytest.raises(mb.FormatError, match="every goal is zero"):
        check(lines("goal_x,goal_y", "0.0,0.0", "0.0,0.0"), BENCHMARK)
    report = check(lines("task_id,goal", *(f"{task.id},[0. 0.]" for task in TRAIN)), TRAIN)
    assert (report.ok, report.rules["goal"]) == (True, "not checked")
    assert "every goal in" in report.notes[0]


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (
            lines({"task_id": 0}, {"task_id": 1}, {"trial": {"task_id": 2}}),
            "line 3.*'trial.task_id'",
        ),
        (lines({"task_id": 0}, {"train_task_id": 1}), "line 2.*'train_task_id'"),
        (lines("task_id,reward", "0,1", "avg,1"), "line 3: 'avg'"),
        (lines("task,reward", "up,1", "mean,1", "std,0"), "line 3: 'mean'"),
        (lines("task_id,eval/task_id", "0,", ",2"), "line 3.*'eval/task_id'"),
        (lines("task_id,reward", "up,1", "down,2", "Grand Total,3"), "line 4: 'Grand Total'"),
        (json.dumps({f"ep{n}": {"task_id": n} for n in range(4)}), "under 'ep0.task_id'"),
        (lines("tasks", "\"[{'velocity': 0.25}, {'velocity': 1.75}]\""), "--goal-column tasks"),
        (lines({"task": [0.25, 0.5]}), "--goal-column task"),
        (lines("split,task_id,goal", "train,0,0.25", "test,0,0.75"), "split,task_id gives OK: 2"),
        (lines("task_ids", "[0 1 ... 8 9]"), "printed in part"),
        (lines({"task_id": [0, 1, 2], "goal": [[0.25], [0.5]]}), "do not each have a goal"),
    ],
)
def test_what_would_be_miscounted_is_refused(check, log, cause):
    with pytest.raises(mb.FormatError, match=cause):
        check(log, max_tasks=9)


@pytest.mark.parametrize("with_ids", [False, True])
def test_a_tasks_parameters_serve_as_its_goal(check, with_ids):
    push = mb.ML1("push")

    def log(tasks, size=6):
        rows = [(task.id, np.concatenate([*task.params.values()])[:size]) for task in tasks]
        return lines(*({"task_id": i if with_ids else None, "vec": v.tolist()} for i, v in rows))

    report = check(log(push.train_tasks), push, goal_column="vec")
    assert (report.ok, report.rules["membership"]) == (True, "passed")
    outside = check(log(push.test_tasks), push, goal_column="vec")
    assert "it is a test task" in outside.details["membership"]
    with pytest.raises(mb.ConfigError, match=r"has 5 of the 3 numbers.*parameters have 6"):
        check(log(push.train_tasks, 5), push, goal_column="vec")


def test_a_goal_that_fits_both_splits_does_not_pass_membership(check):
    speeds = mb.ML1("cheetah-vel")
    log = lines("goal", *(f"{task.goal[0]:.2f}" for task in speeds.train_tasks))
    report = check(log, speeds)
    assert (report.violations, report.rules["membership"]) == ([], "not checked")
    assert "fits a test task too" in report.details["membership"]


def test_a_dropped_zero_does_not_hide_a_goal(check):
    log = lines("goal", "0.51", "0.512", "0.731")
    assert check(log, max_tasks=3).ok
    assert check(log, max_tasks=2).rules["budget"] == "not checked"
    assert check(log, max_tasks=1).rules["budget"] == "broken"


def test_the_report_says_what_was_read(check):
    log = "Run 3\nepisode,Task ID,reward,valid\n0,4,1,1\n1,,1,1\n2,-1,0,0\n# paused\n3,5,1,1\n"
    report = check(log, max_tasks=2)
    (read,) = json.loads(json.dumps(report.to_dict()))["logs"]
    assert read["columns"] == {"task": ["Task ID"], "valid": ["valid"], "episode": ["episode"]}
    assert (read["rows_read"], sum(read["rows_left_out"].values())) == (6, 4)
    for text in (str(report), report._repr_html_()):
        assert "Read 6 rows of" in text
        assert "Task ID" in text
        for reason in ("above the header", "no task id", "valid is false", "a remark"):
            assert f"were left out: {reason}" in text
    assert mb.verify([report], max_tasks=2).logs == report.logs


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ignore_column": "stp"}, "lack a column to ignore, of stp"),
        ({"where": "phase=1"}, "no column 'phase'"),
        ({"where": "step"}, "COLUMN=VALUE"),
        ({"where": "step=9"}, r"no row .* \(not step=9\)"),
        ({"goal_size": 2}, "have no goals"),
        ({"labels": "numbers"}, "labels must be one of"),
    ],
)
def test_an_option_is_never_accepted_and_ignored(check, options, cause):
    with pytest.raises(mb.ConfigError, match=cause):
        check(lines("step,task_id", "0,1"), max_tasks=1, **options)


def test_an_offered_option_stays_one_argument(check):
    with pytest.raises(mb.FormatError, match="seems to be a total") as refusal:
        check(lines("task_id", "1", "x; $(reboot) y"), max_tasks=5)
    assert shlex.split(re.search("--where (.*), or", str(refusal.value))[1]) == [
        "task_id!=x; $(reboot) y"
    ]


def test_a_pipe_can_be_read_in_two_ways_too(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(
        target=pipe.write_text, args=[lines("seed,task", "0,0", "0,1", "1,0")]
    )
    writer.start()
    with pytest.raises(mb.FormatError, match="seed,task gives BROKEN"):
        mb.verify(pipe, max_tasks=2)
    writer.join()


def test_one_hot_arrays_are_not_two_tasks(check):
    with pytest.raises(mb.FormatError, match="--labels exact gives BROKEN"):
        check({"task_id": np.eye(4)}, max_tasks=3)


def test_one_name_for_many_goals_may_be_the_familys(check):
    log = json.dumps({"task": "maze", "episodes": [{"goal": [0.25, n]} for n in range(3)]})
    with pytest.raises(mb.FormatError, match="--ignore-column task gives OK: 3"):
        check(log, max_tasks=3)


def test_where_reads_values_as_any_program_spells_them(check):
    log = lines(
        {"task_id": 0, "eval": False, "seed": 1.0}, {"task_id": 1, "eval": True, "seed": 2.0}
    )
    for where in ("eval!=true", "eval=False", "seed=1"):
        assert check(log, max_tasks=1, where=where).ok
    with pytest.raises(mb.FormatError, match="at line 3, has no column 'eval'"):
        check(log + lines({"task_id": 2}), max_tasks=1, where="eval!=true")


def test_neighbouring_float16_goals_stay_apart(check):
    goals = np.unique(np.linspace(0.57, 0.62, 500).astype("f2"))
    assert check({"goal": goals}, max_tasks=5).unique_tasks == len(goals)


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (lines("env_name,episodes,goals", "push-v3,50,50"), "'goals', 'episodes'. No column names"),
        (lines("step,Tasks", "1,20.0", "2,40.0"), "counts in 'Tasks'. No column names a task"),
        (lines({"step": 1, "tasks": 20}, {"step": 2, "tasks": 20}), "counts in 'tasks'"),
        (lines("task_id,goals", "0,50", "1,50"), "--ignore-column goals"),
        (lines("tasks,goal", "50,0.25", "50,0.75"), "--ignore-column tasks"),
        ({"goals": np.array(50), "returns": np.ones(3)}, "counts in 'goals'"),
        ({"tasks": np.full(3, 50)}, "counts in 'tasks'"),
    ],
)
def test_a_column_of_counts_names_no_task(check, log, cause):
    with pytest.raises(mb.FormatError, match=cause):
        check(log, max_tasks=10)


def test_a_plural_column_is_read_if_it_is_chosen_or_holds_no_counts(check):
    assert check(lines("tasks", "3", "4"), max_tasks=2, task_column="tasks").unique_tasks == 2
    assert check(lines("goals", "1.0", "-1.0"), max_tasks=2).unique_tasks == 2
    assert check({"tasks": np.arange(3)}, max_tasks=3).unique_tasks == 3
    counted = check(lines("episodes,task", "5,a", "5,a", "5,b", "9,b"), max_tasks=2)
    assert (counted.ok, counted.rules["episode"]) == (True, "not checked")


@pytest.mark.parametrize(
    "other",
    [
        lines({"episode_index": 0, "tasks": ["lift"]}, {"episode_index": 1, "tasks": ["shut"]}),
        lines("task_id", *map(str, TRAIN.ids[:2])),
        lines("env_name,task_index", "reach,0", "reach,1"),
    ],
)
def test_labels_of_different_kinds_are_not_added_up(tmp_path, other):
    paths = [tmp_path / "tasks.jsonl", tmp_path / "other"]
    paths[0].write_text(lines({"task_index": 0, "task": "shut"}, {"task_index": 1, "task": "lift"}))
    paths[1].write_text(other)
    reports = [mb.verify(path, max_tasks=2) for path in paths]
    for data in (paths, reports, [reports[1], paths[0]]):
        with pytest.raises(mb.FormatError, match="would count twice"):
            mb.verify(data, max_tasks=2)
    assert mb.verify(paths, max_tasks=4, labels="exact").unique_tasks == 4
    if "lift" in other:
        assert mb.verify(paths, max_tasks=2, task_column="task").unique_tasks == 2
