"""The manual's code runs, and its links lead somewhere."""

import ast
import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer
import yaml

import metabench as mb
from metabench import cli
from tests.graphics import require_opengl
from tests.manual import PAGES, ROOT, all_blocks, blocks

IN_THE_INTEROP_TESTS = {
    f"python {name}" for name in ("metaworld", "minari", "sb3", "torch", "torchrl")
}
LANGUAGES = {
    "python",
    "python cluster",
    "sh",
    "bash",
    "yaml",
    "json",
    "text",
    *IN_THE_INTEROP_TESTS,
}
CANNOT_RUN = {
    r"(make|pip) ": "builds an environment",
    r"python benchmarks/": "measures for minutes",
    r"metabench check( ML\d+.*)?$": "checks many families, for minutes",
    r"tensorboard ": "serves a page until it is stopped",
}
ONE_SMALL_ITERATION = " learner.total_steps=1 sampler.meta_batch_size=2 sampler.envs_per_task=2"
FEW_EPISODES = " evaluation.adaptation_episodes=1 evaluation.episodes=1"


def commands(page):
    """(command, expected status) for each line of the page's shell blocks."""
    for line in "".join(blocks("sh", [page])).replace("\\\n", " ").splitlines():
        command, _, comment = f" {line}".partition(" #")
        if command.strip():
            status = re.match(r" status (\d+)", comment)
            yield command.strip(), int(status[1]) if status else 0


def can_run(command):
    return not any(re.match(pattern, command) for pattern in CANNOT_RUN)


def runnable(page):
    if blocks("python torch", [page]):  # Its commands need what that code writes.
        return []
    return [(command, status) for command, status in commands(page) if can_run(command)]


NOT_RUN = {command for page in PAGES for command, _ in commands(page) if not can_run(command)}
OURS = re.compile(r"(make|pip|python|metabench) ")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in ("examples", "samplers", "tasks"):
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return tmp_path


def cut_down(command):
    """A `metabench train` with one small iteration, and for a sweep at most three sizes."""
    settings = yaml.safe_load(Path(command.split()[2]).read_text("utf-8"))
    command = re.sub(r"(--train-sizes \d+,\d+,\d+)\S*", r"\1", command) + ONE_SMALL_ITERATION
    if isinstance(settings.get("dataset"), dict):
        command += " dataset.trials=256"
    # A trial has as few episodes, and takes no others.
    return command if "trial" in settings.get("evaluation", {}) else command + FEW_EPISODES


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks("python", [p]) or runnable(p)], ids=lambda p: p.name
)
def test_a_pages_python_and_then_its_commands_run(page, folder):
    if page.name == "rendering.md":
        require_opengl()
    (folder / "page.py").write_text("\n".join(blocks("python", [page])), "utf-8")
    for code in blocks("yaml", [page]):
        if named := re.match(r"# (\S+\.yaml)\n", code):
            (folder / named[1]).write_text(code, "utf-8")
    for command, status in [("python page.py", 0), *runnable(page)]:
        if command.startswith("metabench train "):
            command = cut_down(command)
        done = subprocess.run(command, shell=True, input="", capture_output=True, text=True)
        assert done.returncode == status, f"{command}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("command", sorted(filter(OURS.match, NOT_RUN)))
def test_a_command_that_cannot_run_here_names_only_what_exists(command, folder):
    program, *words = shlex.split(command)
    if program == "make":
        subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)
    elif program == "pip":
        project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
        extras = ",".join(re.findall(r"\[(.*?)\]", command))
        assert set(re.findall(r"\w+", extras)) <= set(project["optional-dependencies"])
    elif program == "python":
        source = (ROOT / words[0]).read_text("utf-8")
        assert [flag for flag in words if flag[:2] == "--" and f'"{flag}"' not in source] == []
    else:
        subcommand = typer.main.get_command(cli.app).commands[words[0]]
        subcommand.make_context(words[0], words[1:])  # Parses the arguments, and runs nothing.


def test_the_guides_sweep_is_the_one_behind_its_figure():
    shown = blocks("yaml", [ROOT / "docs" / "in-context-rl.md"])[-1]
    stored = (ROOT / "samplers" / "distillation-sweep.yaml").read_text("utf-8")
    assert yaml.safe_load(shown) == yaml.safe_load(stored)


def test_batch_scripts_are_valid_shell():
    for code in blocks("bash"):
        subprocess.run(["bash", "-n"], input=code, text=True, check=True)


def test_code_for_a_cluster_compiles_and_fits_the_signatures():
    nodes = [node for code in blocks("python cluster") for node in ast.walk(ast.parse(code))]
    calls = [n for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func).startswith("mb.")]
    assert calls
    for call in calls:
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        inspect.signature(getattr(mb, call.func.attr)).bind(*call.args, **keywords)


@pytest.mark.parametrize(
    ("language", "code"),
    [
        pytest.param(language, code, id=f"{page.name}-{language}")
        for page in PAGES
        for language, code in all_blocks(page)
        if language in ("yaml", "json")
    ],
)
def test_a_file_that_is_shown_opens(language, code, folder):
    path = folder / f"shown.{language}"
    path.write_text(code, "utf-8")
    keys = yaml.safe_load(code)
    read = mb.parse_config if "benchmark" in keys else mb.load if "train" in keys else None
    assert (read or mb.load_parameters)(path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_block_escapes_these_tests(page):
    assert {language for language, _ in all_blocks(page)} <= LANGUAGES
    code = r"^(?:\$ |(?:metabench|make|pip|python|import|from|with) |\w+ = mb\.).*"
    assert re.findall(code, "".join(blocks("text", [page])), re.M) == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings_and_the_readme_lists_every_page():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
            file, _, anchor = target.partition("#")
            linked = page.parent / (file or page.name)
            assert linked.exists(), f"{page.name} links to {target}"
            assert not anchor or anchor in anchors(linked), f"{page.name} links to {target}"
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_index_of_experiment_files_lists_each():
    listed = re.findall(r"\(([\w-]+\.yaml)\)", (ROOT / "samplers" / "README.md").read_text("utf-8"))
    assert sorted(listed) == sorted(path.name for path in (ROOT / "samplers").glob("*.yaml"))
