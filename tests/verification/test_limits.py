"""Large logs that are ordinary are read, and absurd ones are refused without being read."""

import gzip
import io
import json
import zipfile

import numpy as np
import pytest

import metabench as mb
from metabench.verification import goals
from metabench.verification.logs import readers


def npz_claiming(name, shape, dtype="<f8"):
    header, content = io.BytesIO(), io.BytesIO()
    claim = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(f"{name}.npy", header.getvalue())
    return content.getvalue()


def test_a_70_mb_array_on_one_line(check):
    records = [{"task_id": number % 3, "note": "x" * 7000} for number in range(10_000)]
    report = check(json.dumps(records), max_tasks=3)
    assert (report.ok, report.logs[0]["rows_read"]) == (True, 10_000)


def test_an_indented_object_of_many_blocks(check):
    log = json.dumps({"episodes": [{"task_id": n % 7} for n in range(20_000)]}, indent=2)
    assert check(log, max_tasks=7).logs[0]["rows_read"] == 20_000


@pytest.mark.parametrize("header", ["obs,task_id", "task_id,reward"])
def test_a_200_kb_cell(check, header):
    assert check(f"{header}\n{'x' * 200_000},1\n{'y' * 200_000},2\n", max_tasks=2).unique_tasks == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: npz_claiming("goal", (10**12, 0)), "is empty"),
        (lambda: npz_claiming("task_id", (10**12,), "<U0"), "is empty"),
        (lambda: npz_claiming("goal", (12_500_000_000,)), "damaged or cut off"),
        (lambda: npz_claiming("metabench", (12_500_000_000,)), "damaged or cut off"),
        (lambda: "task_id" + ",x" * 200_000 + "\n", "200,001 columns, over the limit of 50,000"),
        (lambda: json.dumps(dict.fromkeys(range(200_000), 0)), "over the limit of 50,000"),
        (lambda: gzip.compress(b"\n" * 30_000_000), "is empty"),
        (lambda: gzip.compress(b"task_id\n" + b"\n" * 30_000_000), "1,048,576 blank lines"),
        (lambda: gzip.compress(b'{"task_id": 1}' + b"\r\n" * 30_000_000), "1,048,576 blank lines"),
        (lambda: '{"a":' * 100_000, "not a JSON object"),
    ],
)
def test_absurd_sizes_are_refused(check, content, cause):
    with pytest.raises(mb.FormatError, match=cause):
        check(content(), max_tasks=5)


@pytest.mark.parametrize("log", ["task_id\n" + "1" * 400_000, '{"a": [\n' + "1,\n" * 200_000])
def test_a_line_or_an_object_past_the_limit_is_refused(check, monkeypatch, log):
    monkeypatch.setattr(readers, "MAX_CHARACTERS", 200_000)
    with pytest.raises(mb.FormatError, match="limit of 200,000 characters"):
        check(log, max_tasks=5)


@pytest.mark.parametrize("decimals", [2, 4, 6])
def test_the_comparisons_of_goals_grow_linearly(check, monkeypatch, decimals):
    calls, matches = [], goals.Goal.matches
    monkeypatch.setattr(goals.Goal, "matches", lambda *pair: calls.append(1) or matches(*pair))
    values = np.random.default_rng(0).uniform(0, 0.3, (4000, 3)).round(decimals)
    report = check({"goal": values}, max_tasks=4000)
    assert report.unique_tasks == len(np.unique(values, axis=0))
    assert len(calls) < len(values)
