import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import metabench as mb
from metabench import cli
from metabench.tasks.registry import family_names


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["metabench", *line.split()])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        out, err = capsys.readouterr()
        assert (ended.value.code or 0) == status, err
        return json.loads(out) if "--json" in line else out + err

    return run


def test_list_describes_every_family_and_benchmark(run):
    listed = run("list --json")
    assert list(listed["families"]) == family_names()
    assert "ML45" in listed["benchmarks"]
    assert "Pick up a block" in run("list")


def test_show_describes_a_family_a_benchmark_and_a_manifest(run):
    assert run("show bandit -o arms=7 --json")["action_space"] == "Discrete(7)"
    assert {"mass", "scale"} <= set(run("show pick-place --json")["parameters"])
    assert mb.ML1("push", seed=2).fingerprint in run("show ML1:push --seed 2")
    run("export ML1:push --seed 2 -o random_init=true --out m.json")
    assert (
        run("show m.json --json")["fingerprint"] == mb.ML1("push", 2, random_init=True).fingerprint
    )


@pytest.mark.filterwarnings("ignore:an expert steers")
def test_collect_and_bench_hold_actions(run, tmp_path):
    (tmp_path / "run.yaml").write_text("benchmark: ML1:bandit\nsampler: {action_repeat: 10}")
    small = "--meta-batch-size 2 --envs-per-task 1 --json"
    assert run(f"collect ML1:bandit --action-repeat 30 --out run.npz {small}")["steps"] == 2 * 4
    assert run("verify run.npz --tasks ML1:bandit --json")["ok"]
    assert run(f"collect run.yaml {small}")["steps"] == 2 * 10
    assert run(f"collect run.yaml --action-repeat 50 {small}")["steps"] == 2 * 2
    assert run(f"bench ML1:bandit --batches 1 --action-repeat 9 {small}")["action_repeat"] == 9
    for command in ("collect", "bench"):
        assert "longer than the horizon" in run(f"{command} ML1:bandit --action-repeat 101", 2)


def test_export_collect_and_verify_work_together(run):
    run("export ML1:pick-place --seed 0 --out ml1.json")
    result = run(
        "collect ML1:pick-place --split train --policy expert --batches 3 --envs-per-task 1 "
        "--workers 2 --out run.npz --json"
    )
    assert (result["steps"], result["success"], result["report"]["unique_tasks"]) == (12_000, 1, 50)
    rollouts = mb.Rollouts.load("run.npz")
    assert rollouts.obs.shape == (60, 1, 200, 39)
    assert result["mean_return"] == pytest.approx(np.mean(rollouts.returns))
    assert run("verify run.npz --tasks ml1.json --split train --json")["ok"]
    assert "a train" in run("verify run.npz --tasks ml1.json --split test", status=1)


def test_bench_reports_a_median_between_its_extremes(run):
    result = run("bench ML1:point-nav --batches 3 --meta-batch-size 2 --json")
    assert 0 < result["slowest"] <= result["steps_per_second"] <= result["fastest"]
    assert result["environments"] == 20


def test_a_users_families_are_imported_on_request(run, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_families.py").write_text(
        "import metabench as mb\n"
        "from metabench.families.classic.point import PointNav\n"
        "@mb.register('mine')\n"
        "class Mine(PointNav):\n"
        "    '[bold]Mine[/bold]'\n"
    )
    assert "[bold]Mine[/bold]" in run("--import my_families.py show mine")
    assert run("--import my_families.py collect ML1:mine --workers 1 --json")["success"] == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("show pick-plase", "Did you mean 'pick-place'"),
        ("show absent.json", "No such file"),
        ("show bandit -o arms", "NAME=VALUE"),
        ("show ML10 -o arms=3", "no option 'arms'"),
        ("export ML1:pick-place-v3 --out m.json", "metaworld/pick-place-v3"),
        ("export ML1:reach --out absent/m.json", "does not exist"),
        ("export ML1:reach --out m.json -o tasks_per_family=2000000", "limit is 1,000,000"),
        ("collect ML1:reach --batches 0", "--batches must be a positive integer"),
        ("collect ML1:reach --policy best", "--policy must be one of"),
        ("collect ML1:reach --split both", "--split must be one of"),
        ("collect MT1:reach --split test", "no test tasks"),
        ("collect ML1:reach --episodes 1000000000", "GB"),
        ("collect ML1:reach --out .", "not a file"),
        ("bench --envs-per-task -3", "envs_per_task"),
        ("--import absent list", "cannot import absent"),
    ],
)
def test_bad_input_gets_a_message_and_status_2(run, line, message):
    assert message in run(line, status=2)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_sees_a_progress_bar_and_ctrl_c_gives_130():
    terminal, other_end = os.openpty()
    command = [
        sys.executable,
        "-m",
        "metabench",
        "collect",
        "ML1:point-nav",
        "--batches",
        "1000000",
    ]
    shown = b""
    with subprocess.Popen(
        command, stderr=other_end, env={**os.environ, "TERM": "xterm"}
    ) as process:
        os.close(other_end)
        try:
            while shown.count(b"Collecting") < 3:
                shown += os.read(terminal, 4096)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
            assert b"Traceback" not in os.read(terminal, 65536)
        finally:
            process.kill()
            os.close(terminal)


@pytest.mark.parametrize("words", [["list"], ["show", "gridworld"], ["check", "--help"]])
def test_a_console_that_has_only_ascii_gets_escapes(words):
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    command = [sys.executable, "-m", "metabench", *words]
    assert subprocess.check_output(command, env=environment).isascii()
