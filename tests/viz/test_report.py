"""`metabench report`: its groups, its tables and its files."""

import csv
import dataclasses
import json
import re
import shutil
from html import escape
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

import metabench as mb
from metabench.cli import app
from metabench.cli.common import table
from metabench.viz.report_files import markdown
from tests.viz import made_up

HOSTILE = [
    "=HYPERLINK(1)",
    "a|b <img src=x> *c* _d_ `e` ~~f~~ &amp; [g](h) ![i](j) \\",
    r"$\nonsense{$ 100% #1 \input{x}",
]


def report(*arguments, status=0):
    done = CliRunner().invoke(
        app, ["report", *map(str, arguments), "--json"], catch_exceptions=False
    )
    assert done.exit_code == status
    return json.loads(done.stdout)


def labels(data):
    return [(row["run"], row["seeds"]) for row in data["rows"]]


def test_seeds_are_grouped_and_labels_name_what_differs():
    runs = [
        made_up.run("a0", 0.4),
        made_up.run("b", 0.2, inner_lr=0.05),
        made_up.run("a1", 0.8, seed=1, workers=2),
        made_up.run("c", 0.3, inner_lr=3),
    ]
    data = report(*runs)
    assert labels(data) == [
        ("maml inner_lr=0.1", 2),
        ("maml inner_lr=0.05", 1),
        ("maml inner_lr=3", 1),
    ]
    row, total = data["rows"][0], mb.aggregate(["a0/result.json", "a1/result.json"])
    assert (row["final_success"], row["paths"]) == (pytest.approx(0.6), ["a0", "a1"])
    assert (row["success_low"], row["success_high"]) == total.mean.success_interval
    assert row["mean_return_iqm"] == total.interquartile_mean.mean_return


def test_every_run_under_a_folder_is_reported_whatever_its_name():
    names = ["seed-0", "seed_2", "later/deep/x", "seed-0/again", ".hidden"]
    for seed, name in enumerate(names):
        made_up.run(f"runs/{name}", 0.1 * (seed + 1), seed=seed)
    made_up.run("elsewhere", 0.7, seed=9)
    Path("runs/linked").symlink_to("../elsewhere")
    Path("runs/to-seed-0").symlink_to("seed-0")
    Path("runs/seed_2/loop").symlink_to("..")
    Path("runs/seed_2/.hydra").mkdir()
    Path("runs/seed_2/.hydra/config.yaml").write_text("lr: 1")
    made_up.result(0.8).save("runs/later/result.json")
    rows = report("runs")["rows"]
    assert [sorted(row["paths"]) for row in rows] == [
        sorted(f"runs/{name}" for name in [*names, "linked"]),
        ["runs/later/result.json"],
    ]
    Path("runs/seed_2/config.yaml").unlink()
    with pytest.raises(mb.FormatError, match="seed_2 is not a run"):
        report("runs")


def test_different_task_sets_get_their_own_rows_and_a_note():
    data = report(made_up.run("a", 0.4), made_up.run("b", 0.4, seed=1, benchmark_seed=1))
    wanted = [made_up.benchmark("mixed", seed).test_tasks.fingerprint for seed in (0, 1)]
    assert [row["fingerprint"] for row in data["rows"]] == wanted
    assert any("2 task sets" in note for note in data["notes"])


def test_bare_results_are_seeds_only_under_one_label():
    made_up.result(0.4).save("lr=1.json")
    made_up.result(0.6).save("b.json")
    assert labels(report("lr=1.json", "b.json")) == [("lr=1.json", 1), ("b.json", 1)]
    assert labels(report("k=2=lr=1.json", "k=2=b.json")) == [("k=2", 2)]


def test_different_protocols_are_noted_and_never_share_a_row():
    result = made_up.result(0.4)
    result.save("a.json")
    dataclasses.replace(result, protocol=result.protocol | {"episodes": 9}).save("b.json")
    assert "differ in episodes (a.json: 1; b.json: 9)" in " ".join(
        report("a.json", "b.json")["notes"]
    )
    with pytest.raises(mb.ConfigError, match="would both be called 'x'"):
        report("x=a.json", "x=b.json")


def test_the_tables_say_when_adapt_could_see_the_tasks():
    made_up.result(0.4).save("trial.json")
    released = Path(__file__).parents[1] / "samples" / "run-1-1-maml" / "result.json"
    data = report("trial.json", f"old={released}", f"old={shutil.copy(released, 'copy.json')}")
    assert [row["adapt_sees_tasks"] for row in data["rows"]] == [False, True]
    assert "old on 3 test tasks: adapt could see the tasks." in data["notes"]


def test_one_broken_run_marks_its_row_and_fails_the_command():
    result = made_up.result(0.4)
    result.save("a.json")
    broken = result.report | {"rules": result.report["rules"] | {"budget": "broken"}}
    dataclasses.replace(result, report=broken).save("b.json")
    assert (
        report("x=a.json", "x=b.json", status=1)["rows"][0]["verifier"]
        == "BROKEN (budget in evaluation)"
    )
    assert report("a.json")["rows"][0]["verifier"] == "OK (evaluation only)"


def test_the_verdict_covers_the_training_too():
    stored = made_up.run("a", 0.4) / "training-report.json"
    assert report("a")["rows"][0]["verifier"] == "OK"
    stored.write_text(
        stored.read_text().replace('"membership": "passed"', '"membership": "broken"')
    )
    assert report("a", status=1)["rows"][0]["verifier"] == "BROKEN (membership in training)"


def test_task_sets_of_one_name_get_files_and_table_cells_of_their_own():
    runs = [made_up.run("a", 0.4), made_up.run("b", 0.4, benchmark_seed=1)]
    files = report(*runs, "--out", "paper", "--no-references")["files"]
    assert {f"paper/adaptation-custom-test-{number}.png" for number in (1, 2)} <= set(files)
    assert "& custom test (2) &" in Path("paper/scores.tex").read_text("utf-8")


def test_the_files_are_written_once_and_again_only_on_request():
    runs = [made_up.run("a", 0.4), made_up.run("going", 0.2, seed=1, finished=False)]
    data = report(*runs, "--out", "paper/one")
    benchmark = made_up.benchmark()
    tasks = benchmark.test_tasks.fingerprint
    figures = ["adaptation-custom-test", "families-custom-test", "learning-custom"]
    texts = [f"{name}.{kind}" for name in ("scores", "families") for kind in ("md", "csv", "tex")]
    contents = {path.name: path.read_bytes() for path in Path("paper/one").iterdir()}
    assert set(contents) == {
        *texts,
        "fingerprints.csv",
        *(f"{name}.{kind}" for name in figures for kind in ("png", "pdf")),
    }
    assert all(contents[f"{name}.png"][1:4] == b"PNG" for name in figures)
    assert all(b"/Type3" not in contents[f"{name}.pdf"] for name in figures)
    for name in texts:
        comments, _, body = contents[name].decode().rpartition(r"\begin")
        assert "OK" in body
        assert (tasks in comments, tasks in body) == (".tex" in name, ".tex" not in name)
    assert (
        f'"learning-custom","custom","{benchmark.fingerprint}"' in f"{contents['fingerprints.csv']}"
    )
    assert (labels(data), data["unfinished"]) == ([("maml", 1)], ["going"])
    with Path("paper/one/families.csv").open() as file:
        stored = {row["family"]: float(row["success"]) for row in csv.DictReader(file)}
    assert stored == {name: each.success for name, each in made_up.result(0.4).by_family.items()}

    Path("paper/one/scores.md").write_text("edited")
    with pytest.raises(mb.ConfigError, match=r"already holds scores\.md.*--force"):
        report(*runs, "--out", "paper/one")
    assert Path("paper/one/scores.md").read_text() == "edited"
    report(*runs, "--out", "paper/one", "--overwrite")
    assert {path.name: path.read_bytes() for path in Path("paper/one").iterdir()} == contents


def test_labels_stay_text_in_every_file():
    made_up.result(0.4, "cheetah-vel").save("a.json")
    report(*(f"{label}=a.json" for label in HOSTILE), "--out", "out")
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    cells = re.findall("<tr>\n<td>(.*)</td>", page.render(Path("out/scores.md").read_text()))
    assert cells == [escape(label) for label in HOSTILE]
    with Path("out/scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["run"] for row in rows] == [f"'{HOSTILE[0]}", *HOSTILE[1:]]
    assert (rows[0]["success"], float(rows[0]["mean_return"])) == ("", pytest.approx(-60))
    wanted = r"\$\textbackslash{}nonsense\{\$ 100\% \#1 \textbackslash{}input\{x\} &"
    assert wanted in Path("out/scores.tex").read_text()


def test_cells_that_look_like_numbers_stay_text_and_wide_letters_line_up():
    rows = [["007", "1e3"], ["1.50", "\x01"]]
    assert markdown(["a", "b"], rows, []).splitlines()[2:4] == [
        "| 007 | 1e3 |",
        r"| 1.50 | \\x01 |",
    ]
    assert table(rows).splitlines() == ["007   1e3", r"1.50  \x01"]
    assert table([["押す", "x"], ["push", "y"]]).splitlines() == ["押す  x", "push  y"]


def test_bad_input_is_named_and_nothing_is_written():
    made_up.run("a", 0.4)
    Path("empty").mkdir()
    shutil.copytree("a", "copy")
    shutil.copytree("a", "mixed")
    made_up.result(0.4, benchmark_seed=1).save("mixed/result.json")
    (made_up.run("new", 0.4, finished=False) / "metrics.jsonl").unlink()
    for line, message in [
        ("missing", "does not exist"),
        ("empty", "is not a run"),
        (".", "from another run"),
        ("a/manifest.json", "damaged"),
        ("a a", "given twice"),
        ("a/result.json a/result.json", "given twice"),
        ("a copy", "same seed"),
        ("mixed", "result.json is from another run"),
        ("new", "nothing to write"),
    ]:
        with pytest.raises(mb.ConfigError, match=message):
            report(*line.split(), "--out", "out")
    assert not Path("out").exists()
    with pytest.raises(mb.ConfigError, match="is a file"):
        report("a", "--out", "a/result.json")
