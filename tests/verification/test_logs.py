"""Logs of other libraries are read right, or refused with the cause."""

import gzip
import json
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

import metabench as mb
from metabench.errors import FormatError

BENCHMARK = mb.ML1("point-nav")
TRAIN, TEST = BENCHMARK.train_tasks, BENCHMARK.test_tasks
VISITS = [TRAIN[episode % 5] for episode in range(12)]


def table(header, rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [[header], *rows])


def having(report, status):
    return {rule for rule, found in report.rules.items() if found == status}


FRAME = pd.DataFrame(
    {"episode": e, "step": s, "task_id": t.id, "goal_x": t.goal[0], "goal_y": t.goal[1]}
    for e, t in enumerate(VISITS)
    for s in range(3)
)
CLEAN = FRAME.to_csv(index=False)
SAVED = {
    "clean": CLEAN,
    "index column": FRAME.to_csv(),
    "tabs": FRAME.to_csv(sep="\t"),
    "semicolons and decimal commas": FRAME.to_csv(sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(decimal=","),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16": FRAME.to_csv(sep="\t").encode("utf-16"),
    "an older code page": ("Größe; Łódź\n" + CLEAN).encode("cp1250"),
    "a row of means": CLEAN + "Mean,1,,0.1,0.2\n",
    "title and blank rows": "Goal log for run 3,,\n,,\n\n" + CLEAN.replace("\n", "\n,,,,\n"),
    "settings above the header": "task,point-nav\nseed,0\n" + CLEAN,
    "header case": CLEAN.replace("task_id", "Task ID").replace("goal_", "Goal "),
    "camel case and units": CLEAN.replace("task_id", "taskId").replace("_x", "_X (m)"),
    "prefixed names": FRAME.add_prefix("env_infos/").to_csv(),
    "savetxt": "# " + CLEAN,
    "ids as floats": FRAME.astype(float).to_csv(),
    "exponents": FRAME.astype(float).to_csv(float_format="%.18e"),
    "float32 goals": FRAME.astype({"goal_x": "f4", "goal_y": "f4"}).to_csv(),
    "three decimals": FRAME.to_csv(float_format="%.3f"),
    "three significant digits": FRAME.to_csv(float_format="%.3g"),
    "joined in another order": FRAME[:18].to_csv() + FRAME[18:].iloc[:, ::-1].to_csv(),
    "no last line end": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode()),
    "JSON Lines": FRAME.to_json(orient="records", lines=True),
    "JSON records": FRAME.to_json(orient="records"),
    "indented JSON": FRAME.to_json(orient="records", indent=2),
    "records under keys": json.dumps({"runs": [{"steps": FRAME.to_dict("records")}]}, indent=1),
    "float16 goals": FRAME.astype({"goal_x": "f2", "goal_y": "f2"}).to_csv(),
    "float16 goals in full": FRAME.astype({"goal_x": "f2", "goal_y": "f2"}).to_csv(
        float_format="%.9f"
    ),
    "rounded, then in full": FRAME.round(3).to_csv(float_format="%.18e"),
    "NPZ": {name: FRAME[name].to_numpy() for name in FRAME},
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_answer(check, name):
    report = check(SAVED[name], TRAIN)
    assert (report.ok, report.unique_tasks, report.lower_bound) == (True, 5, False)
    assert having(report, "passed") == {"budget", "membership", "goal", "episode"}
    assert having(check(SAVED[name], TRAIN[1:], max_tasks=4), "broken") == {"budget", "membership"}


PRINTERS = [
    str,
    repr,
    lambda g: repr(g.astype("f4")),
    lambda g: str(g.astype("f4").tolist()),
    lambda g: str(tuple(g.tolist())),
    lambda g: str(list(g.astype("f4"))),
    lambda g: str(g[None]),
    lambda g: f"tensor([{g[0]:.4f}, {g[1]:.4f}], device='cuda:0', grad_fn=<AddBackward0>)",
    lambda g: f"{{'goal': {g!r}}}",
    lambda g: f"{g[0]},{g[1]}",
    lambda g: f"[{g[0]:.3e}\n {g[1]:.3e}]",
    lambda g: f"[{g[0]:.2f} {g[1]:.2f}]",
    lambda g: f"({g[0]:.5f}; {g[1]:.5f})".replace(".", ",").replace("-", "−"),
]


@pytest.mark.parametrize("printer", PRINTERS)
def test_goals_are_read_however_they_were_printed(check, printer):
    log = table("goal", [[f'"{printer(task.goal)}"'] for task in VISITS])
    report = check(log, TRAIN)
    assert (report.ok, report.unique_tasks, report.lower_bound) == (True, 5, True)
    assert report.rules["membership"] == "passed"
    assert "lower bound" in str(report)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.permutations([(t, p) for t in range(4) for p in range(len(PRINTERS))]), st.booleans())
def test_mixed_precisions_are_one_goal_in_any_order(tmp_path_factory, order, with_ids):
    path = tmp_path_factory.getbasetemp() / "mixed.csv"
    rows = [[task if with_ids else "", f'"{PRINTERS[p](TRAIN[task].goal)}"'] for task, p in order]
    path.write_text(table("task_id,goal", rows), encoding="utf-8")
    report = mb.verify(path, TRAIN)
    assert (report.ok, report.unique_tasks) == (True, 4)


def test_float32_rounding_never_splits_a_goal(check):
    goals = np.random.default_rng(0).uniform(-1, 1, (300, 3))
    rows = [
        [form % tuple(goal)]
        for form in ("%.6f,%.6f,%.6f", "%.8f,%.8f,%.8f", "%.17g,%.17g,%.17g")
        for goal in [*goals, *goals.astype("f4")]
    ]
    for part in (rows[:600], rows[600:1200], rows[1200:], rows):
        assert check(table("goal_0,goal_1,goal_2", part), max_tasks=300).unique_tasks == 300


@pytest.mark.parametrize(
    "goals",
    [
        ("[0.08 0.81]", "[0.09 0.81]"),
        ("[0.1 0.8]", "[0.1 0.83]"),
        ("[0.5 0.812]", "[0.504 0.812]"),
        ("[0.1234 0.8]", "[0.1235 0.8]"),
        ("[1 2]", "[1 3]"),
        ("-1", "1"),
    ],
)
def test_near_goals_stay_distinct(check, goals):
    assert check(table("goal", [[goal] for goal in goals]), max_tasks=2).unique_tasks == 2
    report = check(table("task_id,goal", [[7, goal] for goal in goals]))
    assert having(report, "broken") == {"goal"}
    assert "line 2" in report.details["goal"]
    assert "line 3" in report.details["goal"]


def test_the_right_count_of_the_wrong_goals_is_caught(check):
    report = check(table("task_id,goal", enumerate(task.goal for task in TEST)), BENCHMARK)
    assert report.unique_tasks == 50
    assert having(report, "broken") == {"membership"}
    assert "a test task" in report.details["membership"]


def test_goals_too_coarse_to_tell_do_not_pass_membership(check):
    log = table("goal", [[f"{task.goal[0]:.0f} {task.goal[1]:.0f}"] for task in TEST])
    assert check(log, TRAIN).rules["membership"] == "not checked"


def test_another_librarys_ids_are_counted_but_not_looked_up(check):
    report = check(
        "task\nfar left\nfar\xa0left\n0\n1\n1.0\ntensor(1)\nnp.int64(2)\n12e3\n12000\n", TRAIN
    )
    assert (report.unique_tasks, having(report, "passed")) == (6, {"budget"})


def test_a_label_among_real_ids_is_an_outsider(check):
    for rows in ([[TRAIN[0].id], [7]], [[7], [TRAIN[0].id]]):
        assert having(check(table("task_id", rows), TRAIN), "broken") == {"membership"}


def test_each_family_may_number_its_tasks_from_zero(check):
    report = check("env_name,task_idx,goal\nreach,0,0.25\npush,0,0.75\nreach,0,0.25\n")
    assert (report.ok, report.unique_tasks) == (True, 2)


def test_a_task_column_may_hold_the_environment_or_the_goal(check):
    report = check("task,goal\npick-place-v3,0.25\npick-place-v3,0.75\n", max_tasks=2)
    assert (report.ok, report.unique_tasks) == (True, 2)
    goals = table("task", [[task.goal] for task in TEST])
    with pytest.raises(FormatError, match="seems to be a goal: use --goal-column task"):
        check(goals, TRAIN)
    assert check(goals, TRAIN, goal_column="task").violations


@pytest.mark.parametrize("goal_column", ["aim", "aim_x,aim_y", ["AIM X", "aim_y"]])
def test_unusual_columns_can_be_named(check, goal_column):
    log = CLEAN.replace("task_id", "which").replace("goal", "aim")
    report = check(log, TRAIN, task_column="which", goal_column=goal_column)
    assert having(report, "passed") >= {"membership", "goal"}


def test_nested_json_with_settings_and_vector_steps(check):
    ids, goals = TRAIN.ids[:3].tolist(), TRAIN.goals[:3].tolist()
    mask = [True, True, False]
    lines = [
        {"config": {"lr": 0.1}},
        {
            "task_id": 99,
            "info": {"task_id": str(ids[0]), "goal": dict(zip("xy", goals[0], strict=True))},
        },
        {
            "info": {
                "task_id": [*ids[1:], 0],
                "_task_id": mask,
                "goal": [*goals[1:], [0, 0]],
                "_goal": mask,
            }
        },
    ]
    report = check("".join(json.dumps(line) + "\n" for line in lines), TRAIN)
    assert (report.ok, report.unique_tasks, report.rules["goal"]) == (True, 3, "passed")


@pytest.mark.parametrize(
    "arrays",
    [
        {"goals": TRAIN.goals[:5].astype("f4")},
        {"goal": TRAIN.goals[:5].round(3)},
        {"goal": TRAIN.goals[:5].round(3).astype("f4")},
        {"goal": TRAIN.goals[:5].astype("f2")},
        {"goal": TRAIN.goals[:5].round(3).astype("f2")},
        {"goal": np.asfortranarray(TRAIN.goals[:5]), "obs": np.array([{}], object)},
        {"task_ids": TRAIN.ids[:5], "goals": np.repeat(TRAIN.goals[:5, None], 4, axis=1)},
        {"task_id": TRAIN.ids[:5].astype(float)},
        {"task_id": TRAIN.ids[:5].astype("S")},
        {"task": np.array(list("abcdea")), "goal": TRAIN.goals[[0, 1, 2, 3, 4, 0]]},
        {"task_id": [[i, 0] for i in TRAIN.ids[:5]], "valid": [[True, False]] * 5},
    ],
)
def test_foreign_arrays(check, arrays):
    report = check(arrays, TRAIN)
    assert (report.ok, report.unique_tasks, report.rules["membership"]) == (True, 5, "passed")


@pytest.mark.parametrize(
    ("header", "rows", "status"),
    [
        ("episode,step,task", "0,0,a 0,1,a 1,0,b 1,1,b", "passed"),
        ("episode,step,task", "0,0,a 0,1,b 1,0,b 1,1,b", "broken"),
        ("episode,task", "0,a 0,a 0,b 1,b", "broken"),
        ("step,task", "1,a 2,a 1,b 2,b", "passed"),
        ("step,task", "1,a 2,a 1,b 2,a", "broken"),
        ("step,done,task", "1,0,a 2,1,a 3,0,b 4,1,b", "passed"),
        ("episode,step,goal", "0,0,0.25 0,1,0.75", "broken"),
        # Interleaved environments, told apart by a column or by their episodes' numbers.
        ("worker,env,step,task", "0,0,0,a 1,0,0,b 0,0,1,a 1,0,1,b 0,0,0,b", "passed"),
        ("env,episode,step,task", "0,0,0,a 1,0,0,b 0,0,1,b 1,0,1,b", "broken"),
        ("episode,step,task", "0,0,a 1,0,b 0,1,a 1,1,b", "passed"),
        # Episode numbers that start again with every task.
        ("episode,step,task", "0,0,a 0,1,a 0,0,b 0,1,b", "passed"),
        ("episode,task", "0,a 1,a 0,b 1,b", "not checked"),
        # Environments that nothing tells apart, a step that counts the whole run, and lengths.
        ("episode,step,task", "0,0,a 0,0,b 0,1,a 0,1,b", "not checked"),
        ("episode,task", "0,a 0,b 0,a 0,b", "not checked"),
        ("episode,task", "0,a 0,b 0,c 1,a", "not checked"),
        ("step,task", "0,a 1,a 2,b 3,b", "not checked"),
        ("steps,task", "10,a 14,b 9,c 30,a", "not checked"),
        ("episode,task", "0,a 1,b", "not checked"),
        # Same-step autoreset.
        ("step,done,task", "1,0,a 2,1,b 3,0,b 4,1,c", "not checked"),
        # A step that counts the whole run, where `done` may leave out the time limits.
        ("step,done,task", "1,0,a 2,1,a 3,0,b 4,0,c", "not checked"),
        ("step,terminated,truncated,task", "1,0,0,a 2,1,0,a 3,0,0,b 4,0,0,c", "broken"),
        ("episode,step,task", "0,200,a 1,400,a 0,600,b 0,800,c", "not checked"),
        ("episode,step,task", "0,0,a 0,1,b 0,2,a 0,3,b", "not checked"),
        ("episode,step,task", "0,0,a 0,1,b 1,2,a 1,3,b", "not checked"),
        ("episode,task", "0,a 0,b 1,a 1,b", "not checked"),
        ("episode,task", "0,a 0,a 0,b 0,b 1,b 1,b", "not checked"),
        ("episode,task", "0,a 0,a 1,a 1,b 1,b 2,c", "broken"),
        ("update,step,terminated,task", "0,0,0,a 0,1,0,a 1,0,0,a 1,1,0,b", "not checked"),
        ("step,truncations,task", "0,0,a 1,1,a 2,0,b 0,1,b 1,0,c", "passed"),
        # A column that would tell slots apart, but changes inside an episode.
        (
            "episode,step,phase,task",
            "0,0,reach,a 0,1,reach,a 0,2,grasp,b 0,3,grasp,b",
            "not checked",
        ),
        # A row that was written twice, and a log of every tenth step.
        ("episode,step,task", "0,0,a 0,1,a 0,1,a 0,2,b 0,3,b", "broken"),
        ("episode,step,task", "0,0,a 0,10,a 1,0,a 1,10,b", "broken"),
        ("episode,step,task", "0,0,a 0,10,a 1,0,b 1,10,b", "passed"),
    ],
)
def test_episodes_are_followed_only_where_the_log_shows_them(check, header, rows, status):
    log = table(header, [[row] for row in rows.split()])
    assert check(log, max_tasks=9).rules["episode"] == status


def test_logs_can_show_assignment_and_start(check):
    a, b = TRAIN.ids[:2]
    header = "sent_task_id,task_id,start_id"
    good = [[a, a, 1], [b, b, 2]]
    assert having(check(table(header, good), TRAIN), "passed") >= {"assignment", "start"}
    assert having(check(table(header, [*good, [a, b, 2]]), TRAIN), "broken") == {"assignment"}
    assert having(check(table(header, [*good, [a, a, 3]]), TRAIN), "broken") == {"start"}


def test_gaps_and_mixed_splits_are_noted(check):
    report = check("task_id,split\n1,train\nnan,train\n2,test\n", max_tasks=2)
    assert report.unique_tasks == 2
    assert "1 of 3" in report.notes[0]
    assert "'test', 'train'" in report.notes[1]


def test_rows_without_an_id_count_only_if_their_goal_is_new(check):
    report = check("task_id,goal\n,0.25\n1,0.25\n,0.75\n", max_tasks=2)
    assert (report.unique_tasks, report.lower_bound) == (2, True)


def test_labels_cannot_act_on_the_terminal(check):
    assert "\x1b" not in str(check("task,goal\n\x1b[2J,0.25\n\x1b[2J,0.75\n"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("task_id,goal\n", "is empty"),
        ("task_id,goal\nnan,\n", "no row has a task id"),
        ("reward,length\n1,2\n", "no column of task ids or goals.*'reward', 'length'"),
        ('{"reward": 1}\n', "no column of task ids or goals"),
        ("task,reward\nreach-v3,1\n", "names environments"),
        ("task_id,task_id\n1,2\n", "could mean the same"),
        ("task_id\n1.29047E+14\n", "line 2: the id 1.29047E\\+14 has lost"),
        ("task_id\n129047000000000\n", "has lost its last digits"),
        ({"task_id": TRAIN.ids.astype("f4")}, "has lost its last digits"),
        ("task_id\n#REF!\n", "spreadsheet's error"),
        ("task_id,reward\n1,2\nTotal,2\n", "line 3: 'Total'"),
        ("goal\n[0.1 ... 0.3]\n", "printed in part"),
        ("goal\nleft\n", "not made of finite numbers"),
        ("goal\n[0.1 nan]\n", "not made of finite numbers"),
        ("goal_x,goal_y\n(0.25),0.5\n", "negative number"),
        ("goal\n1e999\n", "not made of finite numbers"),
        ("goal_x,goal_y\n0.1,\n", "lacks a coordinate"),
        ("goal,task_id\n[0.1, 0.2],1\n", "lists, need quotes"),
        (FRAME.to_string(index=False), "no column of task ids or goals"),
        ("goal_x,goal_y\n0,1,0,2\n", "4 cells, but the header has 2"),
        ("goal\n[0.1 0.2]\n[0.1 0.", "line 3.*cut off"),
        ('goal\n"[0.1, 0.2]"\n"[0.1, 0.', "cut off"),
        ("task_id,goal,reward\n1,0.25,3\n1,0.2", "line 3.*cut off"),
        (CLEAN[:-4], "cut off"),
        (f"task_id\n{TRAIN[0].id}\n{TRAIN[0].id // 1000}", "cut off"),
        ('{"task_id": 1}\n{"task_id": 1', "line 2 is cut off"),
        ('{"task_id": 1\n{"task_id": 2}\n', "line 1 does not begin a whole JSON object"),
        ('// run 3\n{"task_id": 1}\n', "line 1: JSON has no comments"),
        (f"```csv\n{CLEAN}```\n", "has 1 of the header's 5 cells: .*```"),
        ('{"task_id": 1}\n7\n', "line 2 is not a JSON object"),
        (b"\x80\x04\x95\x00\x00", "not a log"),
        (gzip.compress(CLEAN.encode())[:-20], "truncated"),
        (b"PK\x03\x04 and no more", "truncated"),
        ({"task_id": np.array([1], object)}, "only pickle could open"),
        ({"task_id": np.zeros(0)}, "is empty"),
        ({"task_id": np.arange(4), "goal": np.zeros((5, 2))}, "do not have the same rows"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_bad_logs_are_refused_with_the_cause(check, content, cause):
    with pytest.raises(FormatError, match=cause):
        check(content, max_tasks=5)


def test_wrong_paths_and_columns_are_named(check, tmp_path):
    with pytest.raises(FormatError, match="No such file"):
        mb.verify(tmp_path / "absent.csv")
    with pytest.raises(FormatError, match=r"no column 'tsk_id'. Did you mean 'task_id'"):
        check(CLEAN, task_column="tsk_id")
    with pytest.raises(mb.ConfigError, match="1 of the 2 numbers"):
        check("goal_x\n0.25\n", TRAIN)
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "")
    with pytest.raises(FormatError, match="Save the log as CSV"):
        mb.verify(tmp_path / "book.xlsx")


@pytest.mark.parametrize("kind", ["csv", "jsonl", "npz"])
def test_memory_does_not_grow_with_the_log(tmp_path, kind):
    path, rows, label = tmp_path / f"log.{kind}", 20_000, "x" * 500
    if kind == "npz":
        np.savez_compressed(path, task=np.full(rows, label, "S"))
    else:
        line = json.dumps({"task": label}) if kind == "jsonl" else label
        path.write_text(("task\n" if kind == "csv" else "") + f"{line}\n" * rows)
    tracemalloc.start()
    try:
        assert mb.verify(path, max_tasks=1).ok
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < rows * len(label) / 3
