"""Parquet logs give the verdicts that the same rows give in any other format."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import metabench as mb

BENCHMARK = mb.ML1("point-nav", tasks_per_family=3)
TASKS = [*BENCHMARK.train_tasks, BENCHMARK.test_tasks[0]]
IDS, GOALS = [task.id for task in TASKS], [list(map(float, task.goal)) for task in TASKS]
INFOS = [{"task_id": i, "goal": goal, "other": "x"} for i, goal in zip(IDS, GOALS, strict=True)]
TABLES = {
    "lists": {"task_id": IDS, "goal": GOALS, "obs": [[0.0] * 9] * 4},
    "large lists": {"task_id": IDS, "goal": pa.array(GOALS, pa.large_list(pa.float32()))},
    "arrays": {
        "task_id": pa.array(IDS, pa.uint64()),
        "goal": pa.array(GOALS, pa.list_(pa.float32(), 2)),
    },
    "coordinates": {"goal_x": [g[0] for g in GOALS], "goal_y": [g[1] for g in GOALS]},
    "dictionary": {"task_id": pa.array(map(str, IDS)).dictionary_encode()},
    "bytes": {"task_id": [f"{i}".encode() for i in IDS]},
    "struct": {"step": [0] * 4, "info": INFOS},
    "dotted names": {"info.task_id": IDS, "info.goal": GOALS},
    "map": {"info": pa.array([{"task_id": i} for i in IDS], pa.map_(pa.string(), pa.int64()))},
    "records": {"iteration": range(4), "episodes": [[info, info] for info in INFOS]},
    "masks": {"info": [{"task_id": [i, 7], "_task_id": [True, False]} for i in IDS]},
}


@pytest.mark.parametrize("columns", TABLES.values(), ids=TABLES)
def test_a_test_task_is_found_in_every_kind_of_column(tmp_path, columns):
    table, path = pa.table(columns), tmp_path / "log"
    nulls = pa.table({field.name: pa.nulls(1, field.type) for field in table.schema})
    pq.write_table(pa.concat_tables([table[:3], nulls]), path, row_group_size=2)
    report = mb.verify(path, BENCHMARK)
    assert (report.ok, report.unique_tasks, report.rules["membership"]) == (True, 3, "passed")
    assert report.logs[0]["rows_left_out"] == {"no task id and no goal": 1}
    pq.write_table(table, path, row_group_size=2)
    detail = mb.verify(path, BENCHMARK).details["membership"]
    assert "table row 3" in detail
    assert "it is a test task" in detail


def test_a_frame_gives_the_report_of_its_json_under_the_same_options(tmp_path):
    frame = pd.DataFrame(
        {
            "episode": [0, 0, 1, 1, 2],
            "step": [0, 1, 0, 1, 0],
            "which": [IDS[0], IDS[1], IDS[2], None, IDS[3]],  # The gap makes them floats.
            "aim": [np.array(GOALS[at]) for at in (0, 1, 2, 2, 3)],
            "split": pd.Categorical(["train"] * 4 + ["test"]),
            "seed": 1,
            "time": pd.Timestamp("2020-01-01"),
        }
    )
    frame.set_index("episode").to_parquet(tmp_path / "log.parquet")
    frame.drop(columns="time").to_json(tmp_path / "log.json", orient="records")
    options = {"task_column": "which", "goal_column": "aim", "where": "split=train"}
    ours, theirs = (
        mb.verify(tmp_path / name, BENCHMARK, **options, ignore_column="seed")
        for name in ("log.parquet", "log.json")
    )
    assert (ours.rules, ours.unique_tasks) == (theirs.rules, theirs.unique_tasks)
    assert json.dumps(ours.logs[0]["columns"]) == json.dumps(theirs.logs[0]["columns"])
    assert [violation.rule for violation in ours.violations] == ["episode"]


@pytest.mark.parametrize(
    ("table", "cut", "message"),
    [
        (pa.table({"task_id": IDS}), -20, "is cut off or damaged"),
        (pa.table({"task_id": IDS})[:0], None, "is empty"),
        (pa.table({"reward": [1.0]}), None, "no column of task ids or goals.*It has 'reward'"),
        (pa.table([IDS, IDS], names=["task_id"] * 2), None, "two columns called 'task_id'"),
        (pa.table({"task_id": np.array(IDS, np.float32)}), None, "has lost its last digits"),
    ],
)
def test_a_log_that_cannot_be_read_says_why(tmp_path, table, cut, message):
    pq.write_table(table, path := tmp_path / "log.parquet")
    path.write_bytes(path.read_bytes()[:cut])
    with pytest.raises(mb.FormatError, match=message):
        mb.verify(path, BENCHMARK)
