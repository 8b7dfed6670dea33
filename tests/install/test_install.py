"""What users install works without the checkout. `make test-install` builds it, and runs this."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest

from metabench import __version__

ROOT = Path(__file__).parents[2]
WHEEL = ROOT / "dist" / f"metabench-{__version__}-py3-none-any.whl"
SDIST = ROOT / "dist" / f"metabench-{__version__}.tar.gz"
RUN = ROOT / "tests" / "samples" / "run-1-1-maml"
CLEAN = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
pytestmark = pytest.mark.timeout(900)


def run(*command, cwd, status=0):
    done = subprocess.run(command, cwd=cwd, env=CLEAN, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr if status else done.stdout


def install(folder, requirement):
    run(sys.executable, "-m", "venv", "env", cwd=folder)
    pinned = ("--constraint", ROOT / "constraints.txt")
    run("env/bin/pip", "install", "--quiet", "--no-compile", *pinned, requirement, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository that holds the working tree as it is now."""
    folder = tmp_path_factory.mktemp("repository")
    run("git", "init", "--quiet", cwd=folder)
    git = ("git", f"--git-dir={folder}/.git", f"--work-tree={ROOT}")
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, *author, "commit", "--quiet", "--no-gpg-sign", "--message=Working tree", cwd=ROOT)
    return folder


@pytest.fixture(scope="module")
def sources(repository):
    return set(run("git", "ls-files", cwd=repository).splitlines())


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    return install(tmp_path_factory.mktemp("wheel"), WHEEL)


@pytest.fixture(scope="module")
def from_git(tmp_path_factory, repository):
    return install(tmp_path_factory.mktemp("git"), f"git+{repository.as_uri()}")


def test_the_wheel_holds_the_whole_package_and_nothing_else(sources):
    with zipfile.ZipFile(WHEEL) as wheel:
        held = set(wheel.namelist())
    info = f"metabench-{__version__}.dist-info/"
    assert {"metabench/py.typed", "metabench/__init__.pyi", f"{info}licenses/LICENSE"} <= held
    package = {name for name in sources if name.startswith("metabench/")}
    assert {name for name in held if not name.startswith(info)} == package


def test_the_sdist_holds_the_whole_project_and_nothing_else(sources):
    with tarfile.open(SDIST) as sdist:
        held = {name.partition("/")[2] for name in sdist.getnames()}
    assert held - {"PKG-INFO"} == {name for name in sources if not name.startswith(".ci/")}


@pytest.mark.parametrize("source", ["from_wheel", "from_git"])
def test_the_main_job_runs_in_a_clean_environment(source, request):
    folder = request.getfixturevalue(source)
    shutil.copy(Path(__file__).with_name("main_job.py"), folder)
    assert "OK: 50 unique tasks of 50 allowed" in run("env/bin/python", "main_job.py", cwd=folder)
    verdict = run("env/bin/metabench", "verify", "run.npz", "--tasks", "ml1.json", cwd=folder)
    assert "OK: 25 unique tasks of 50 allowed" in verdict


def test_the_main_job_and_every_command_run_on_the_lowest_declared_versions(tmp_path):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    # MuJoCo's bound is Meta-World's, which the interop tests cover. The native families need 4.0.
    lowest = [each.replace(">=", "==") for each in declared["dependencies"] if "mujoco" not in each]
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    pip = ("env/bin/pip", "install", "--quiet", "--no-compile", "--only-binary=:all:")
    run(*pip, WHEEL, *lowest, "mujoco==4.0.0", cwd=tmp_path)
    shutil.copy(Path(__file__).with_name("main_job.py"), tmp_path)
    assert "OK: 50 unique tasks of 50 allowed" in run("env/bin/python", "main_job.py", cwd=tmp_path)
    commands = re.findall(r"^  ([a-z]+)  ", run("env/bin/metabench", "--help", cwd=tmp_path), re.M)
    assert len(commands) > 10
    for words in [
        *([command, "--help"] for command in commands),
        ["list"],
        ["verify", "run.npz", "--tasks", "ml1.json"],
        ["collect", ROOT / "samplers" / "curriculum.yaml", "sampler.envs_per_task=1"],
        ["report", RUN],
    ]:
        assert run("env/bin/metabench", *words, cwd=tmp_path)


def test_following_the_advice_on_mujoco_3_makes_the_native_families_run(tmp_path):
    folder = install(tmp_path, WHEEL)
    pins = ("mujoco", "mujoco-core", "mujoco-studio", "mujoco-studio-wasm")
    run("env/bin/pip", "uninstall", "--quiet", "--yes", *pins, cwd=folder)
    run("env/bin/pip", "install", "--quiet", "--no-compile", "mujoco==3.3.0", cwd=folder)
    collect = ("env/bin/metabench", "collect", "ML1:push")
    commands = re.findall(r"`(pip [^`]+)`", run(*collect, cwd=folder, status=2))
    assert commands
    for command in commands:
        run(*shlex.split(f"env/bin/{command}"), cwd=folder)
    assert "OK: 20 unique tasks of 50 allowed" in run(*collect, cwd=folder)


@pytest.mark.parametrize(
    ("use", "named"),
    [
        ("mb.Sampler(mb.ML1('point-nav').train_tasks, workers=1, backend='ray')", "metabench[ray]"),
        ("mb.ML1('point-nav').train_tasks.to_frame()", "metabench[viz]"),
        ("mb.ML1('metaworld/reach-v3')", "metabench[metaworld]"),
        ("mb.verify('lab/push-v0')", "metabench[minari]"),
        ("mb.DatasetWriter('data', mb.ML1('point-nav').train_tasks)", "metabench[data]"),
        ("import metabench.learners", "metabench[learn]"),
        ("mb.testing.tasks('reach')", "pip install hypothesis"),
        ("import metabench.sb3", "pip install stable-baselines3"),
    ],
)
def test_a_call_that_lacks_its_extra_names_it(use, named, from_wheel):
    script = f"import metabench as mb\ntry: {use}\nexcept mb.DependencyError as error: print(error)"
    assert named in run("env/bin/python", "-c", script, cwd=from_wheel)


@pytest.mark.parametrize(
    ("words", "extra"),
    [
        (["render", "point-nav", "--out", "walk.gif"], "viz"),
        (["train", RUN / "config.yaml", "--out", "new-run"], "learn"),
        (["evaluate", RUN], "learn"),
    ],
)
def test_a_command_that_lacks_its_extra_names_it(words, extra, from_wheel):
    message = run("env/bin/metabench", *words, cwd=from_wheel, status=2)
    assert f"metabench[{extra}]" in message
    assert "Traceback" not in message
