"""A simulated run, written in any layout, never gets the opposite of its true verdict."""

import gzip
import json
from collections import Counter

import numpy as np
import pandas as pd
from hypothesis import given, settings, strategies as st

import metabench as mb

BENCHMARKS = [mb.ML1(name, tasks_per_family=6) for name in ("point-nav", "cheetah-vel")]
BENCHMARKS.append(mb.Benchmark.from_families(["reach", "push"], ["reach"], tasks_per_family=3))
BUDGET = 5
STORED = {
    "float64": lambda goal: goal.tolist(),
    "float32": lambda goal: goal.astype("f4").tolist(),
    "float16": lambda goal: goal.astype("f2").tolist(),
    "float16 in short": lambda goal: [float(str(value)) for value in goal.astype("f2")],
    "rounded": lambda goal: goal.round(3).tolist(),
    "rounded float16": lambda goal: goal.round(3).astype("f2").tolist(),
    "rounded float32": lambda goal: goal.round(3).astype("f4").tolist(),
}
LAYOUTS = {
    "ids": ["hash", "index", "dotted", "per family", "per seed", "per suite", None],
    "goals": [*STORED, None],
    "goal columns": [False, True],
    "step": ["in episode", "from one", "in environment", "in run", None],
    "episode": ["in environment", "in task", "in run", None],
    "env": [True, False],
    "interleaved": [True, False],
    "ends": ["both", "terminations", None],
    "extra": ["repeated row", "padding", "total", None],
    "format": ["csv", "excel", "gzip", "jsonl", "json", "nested json", "npz"],
    "reference": [True, False],
}


def simulated(benchmark, fault, rng):
    """The steps of each environment. Every allowed task is run, and a fault is not in the first."""
    tasks = list(benchmark.train_tasks[: BUDGET + (fault == "budget")])
    tasks[-1] = benchmark.test_tasks[0] if fault == "membership" else tasks[-1]
    order = [*rng.permutation(len(tasks)), *rng.integers(len(tasks), size=rng.integers(2, 6))]
    envs, horizon = [[] for _ in range(rng.integers(1, 4))], rng.integers(3, 6)
    faulty, visits = rng.integers(1, len(order)), Counter()
    for number, index in enumerate(order):
        steps = envs[number % len(envs)]
        length = rng.choice([horizon, horizon, 3])
        episodes = {
            "in environment": number // len(envs),
            "in task": visits[index],
            "in run": number,
        }
        visits[index] += 1
        for step in range(length):
            late, last = number == faulty and step > 0, step == length - 1
            shown = [1, 2, 0, 4, 3][index] if late and fault == "episode" else index  # Same seed.
            steps.append(
                {
                    "index": int(shown),
                    "task": tasks[shown],
                    "goal": tasks[shown].goal + 0.0371 * (late and fault == "goal"),
                    "env": number % len(envs),
                    "episodes": episodes,
                    "steps": {
                        "in episode": step,
                        "from one": step + 1,
                        "in environment": len(steps),
                    },
                    "terminated": bool(last and length < horizon),
                    "truncated": bool(last and length == horizon),
                }
            )
    return envs


def row_of(step, place, layout):
    index, task, row = step["index"], step["task"], {}
    if layout["env"]:
        row["env"] = step["env"]
    if layout["episode"]:
        row["episode"] = int(step["episodes"][layout["episode"]])
    if layout["step"]:
        row["step"] = step["steps"].get(layout["step"], place)
    row |= {
        "hash": {"task_id": task.id},
        "index": {"task_index": index},
        "dotted": {"task_id": "1.1" + "0" * index},
        "per family": {"env_name": f"family{index // 3}-v3", "goal_idx": index % 3},
        "per seed": {"seed": index // 3, "task_id": index % 3},
        "per suite": {"suite": "ab"[index // 3], "task": index % 3},
        None: {},
    }[layout["ids"]]
    if layout["goals"] or not layout["ids"]:
        goal = STORED[layout["goals"] or "float64"](step["goal"])
        row |= (
            {f"goal_{n}": v for n, v in enumerate(goal)}
            if layout["goal columns"]
            else {"goal": goal}
        )
    if layout["ends"] == "both":
        row |= {"terminated": step["terminated"], "truncated": step["truncated"]}
    elif layout["ends"]:
        row["done"] = step["terminated"]
    return row | {"reward": 0.5}


def write(path, envs, layout, rng):
    steps = [step for env in envs for step in env]
    if layout["interleaved"]:
        steps.sort(key=lambda step: step["steps"]["in environment"])
    rows = [row_of(step, place, layout) for place, step in enumerate(steps)]
    at = rng.integers(len(rows))
    if layout["extra"] == "repeated row":
        rows.insert(at, rows[at])
    elif layout["extra"] == "padding":
        zeros = {k: np.zeros_like(v).tolist() for k, v in rows[at].items()}
        rows = [row | {"valid": True} for row in rows] + [zeros | {"valid": False}]
    frame, form = pd.DataFrame(rows), layout["format"]
    if form == "npz":
        with path.open("wb") as file:
            np.savez(file, **{name: np.array(frame[name].tolist()) for name in frame})
    elif "json" in form:
        texts = {
            "jsonl": "".join(json.dumps(row) + "\n" for row in rows),
            "json": json.dumps(rows),
            "nested json": json.dumps({"config": {"task_id": 99}, "steps": rows}, indent=1),
        }
        path.write_text(texts[form])
    else:
        separator = ";" if form == "excel" else ","
        text = frame.to_csv(index=False, sep=separator, decimal="," if form == "excel" else ".")
        if layout["extra"] == "total":
            text += "Total" + separator * (len(frame.columns) - 1) + "99\n"
        content = f"Run 3\n\n{text}".encode("utf-16") if form == "excel" else text.encode()
        path.write_bytes(gzip.compress(content) if form == "gzip" else content)


def outcome(path, benchmark, fault, layout, seed):
    """ "right", "not checked" or "refused". The opposite verdict fails."""
    rng = np.random.default_rng(seed)
    write(path, simulated(benchmark, fault, rng), layout, rng)
    try:
        report = mb.verify(path, benchmark if layout["reference"] else None, max_tasks=BUDGET)
    except mb.FormatError:
        return "refused"
    if fault is None:
        assert not report.violations, report
        return "right" if report.ok else "not checked"
    assert report.rules[fault] != "passed", report
    return "right" if report.violations else "not checked"


@settings(max_examples=300)
@given(
    st.sampled_from(BENCHMARKS),
    st.sampled_from([None, None, None, "budget", "membership", "goal", "episode"]),
    st.fixed_dictionaries({name: st.sampled_from(values) for name, values in LAYOUTS.items()}),
    st.integers(0, 10_000),
)
def test_the_verdict_is_true_or_withheld(tmp_path_factory, benchmark, fault, layout, seed):
    outcome(tmp_path_factory.getbasetemp() / "run.log", benchmark, fault, layout, seed)


def test_a_plain_log_always_gets_its_verdict(tmp_path):
    layout = {name: values[0] for name, values in LAYOUTS.items()} | {"extra": None}
    for seed, form in enumerate(LAYOUTS["format"]):
        for fault in (None, "budget", "membership", "goal", "episode"):
            given = layout | {"format": form}
            assert outcome(tmp_path / "log", BENCHMARKS[seed % 3], fault, given, seed) == "right"
