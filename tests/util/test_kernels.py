"""Whatever state the cache is in, compiled code gives what its source says."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import metabench
from metabench._util import kernel_cache
from metabench._util.kernel_cache import content_key

SOURCES = {
    "constants.py": "FACTOR = 2.0\nUNUSED = 0\n",
    "helpers.py": """
import constants
from metabench._util.kernels import inlined

@inlined
def scaled(x, offset=0.0):
    return constants.FACTOR * x + offset
""",
    "loops.py": """
from helpers import scaled
from metabench._util.kernels import c_function, kernel, threaded_kernel, ufunc

@ufunc("()->()")
def each(x, out):
    out[0] = scaled(x)

@kernel("f8(f8)")
def plain(x):
    return scaled(x) + 1

@threaded_kernel
def threaded(x):
    return scaled(x) + 2

def alone():
    return 7.0

def results():
    return float(each(1.0)), plain(1.0), threaded(1.0), c_function("f8()", alone).ctypes()
""",
}
RIGHT = "2.0 3.0 4.0 7.0\n"
PROGRAM = "import loops; print(*loops.results())"


class Project:
    """Kernels of each kind, with a helper in a second file and its constant in a third."""

    def __init__(self, root):
        self.root, self.cache = root, root / "cache" / f"metabench-kernels-{os.geteuid()}"

    def start(self, program=PROGRAM, **variables):
        path = os.pathsep.join([f"{self.root}", f"{Path(metabench.__file__).parents[1]}"])
        settings = {"NUMBA_CACHE_DIR": f"{self.cache.parent}", "PYTHONPATH": path} | variables
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [sys.executable, "-c", f"import sys; sys.dont_write_bytecode = True\n{program}"]
        return subprocess.Popen(command, env=os.environ | settings, text=True, **pipes)

    def run(self, program=PROGRAM, **variables):
        with self.start(program, **variables) as process:
            printed, self.errors = process.communicate()
        assert process.returncode == 0, self.errors
        return printed

    def edit(self, name, old, new):
        (self.root / name).write_text((self.root / name).read_text().replace(old, new))

    def files(self):
        """The cache's files, each with a number that changes when it is written again."""
        return {path: path.stat().st_ino for path in sorted(self.cache.iterdir())}


@pytest.fixture(scope="module")
def compiled_once(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("compiled"))
    for name, source in SOURCES.items():
        (project.root / name).write_text(source)
    assert project.run() == RIGHT
    assert len(project.files()) == 4
    return project.root


@pytest.fixture
def project(compiled_once, tmp_path):
    return Project(shutil.copytree(compiled_once, tmp_path / "copy"))


def test_an_edit_that_no_kernel_can_reach_compiles_nothing(project):
    before = project.files()
    project.edit("constants.py", "UNUSED = 0", "UNUSED = 1")
    project.edit("loops.py", "@ufunc", "def other():\n    pass\n\n# A comment.\n@ufunc")
    assert project.run() == RIGHT
    assert project.files() == before


@pytest.mark.parametrize(
    "edit",
    [
        ("constants.py", "2.0", "1.0"),
        ("helpers.py", "* x", "- x"),
        ("helpers.py", "offset=0.0", "offset=-1.0"),
    ],
)
def test_an_edit_in_another_file_recompiles_the_kernels_that_reach_it(project, edit):
    project.edit(*edit)
    assert project.run() == "1.0 2.0 3.0 7.0\n"
    assert len(project.files()) == 4 + 3


def test_an_edit_while_a_process_runs_does_not_give_the_new_source_its_old_code(project):
    shutil.rmtree(project.cache)
    with project.start(f"import loops; print(flush=True); input(); {PROGRAM}") as process:
        process.stdout.readline()
        project.edit("helpers.py", "* x", "- x")
        assert process.communicate("\n")[0] == RIGHT
    assert project.run() == "1.0 2.0 3.0 7.0\n"


def test_code_for_another_cpu_is_kept_apart(project):
    assert project.run(NUMBA_CPU_NAME="generic") == RIGHT
    assert len(project.files()) == 8


def test_damaged_files_are_replaced(project):
    empty, truncated, flipped, swapped = project.files()
    swapped.write_bytes(empty.read_bytes())
    empty.write_bytes(b"")
    truncated.write_bytes(truncated.read_bytes()[:-100])
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    damaged = project.files()
    assert project.run() == RIGHT
    mended = project.files()
    assert mended.keys() == damaged.keys()
    assert all(mended[path] != damaged[path] for path in mended)
    assert project.run() == RIGHT
    assert project.files() == mended


def test_writes_that_fail_halfway_leave_nothing_behind(project):
    shutil.rmtree(project.cache)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert project.run(f"{limit}; {PROGRAM}") == RIGHT
    assert project.errors.count("File too large") == 1
    assert not project.files()


def test_a_folder_that_cannot_be_made_is_reported_once(project):
    assert project.run(NUMBA_CACHE_DIR=f"{project.root / 'loops.py'}") == RIGHT
    assert project.errors.count("Set NUMBA_CACHE_DIR") == 1


def test_processes_that_start_together_need_no_locks(project):
    shutil.rmtree(project.cache)
    no_locks = "import fcntl; del fcntl.flock, fcntl.lockf"
    program = f"{no_locks}; import numba, loops; print(flush=True); input(); {PROGRAM}"
    workers = [project.start(program) for _ in range(3)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        print(file=worker.stdin, flush=True)
    assert [worker.communicate() for worker in workers] == [(RIGHT, "")] * 3
    written = project.files()
    assert project.run() == RIGHT
    assert project.files() == written
    assert len(written) == 4


@pytest.mark.parametrize("kernel", ["each", "threaded"])
def test_a_child_that_is_forked_during_a_compile_can_compile(project, kernel):
    shutil.rmtree(project.cache)
    program = f"""
import os, signal, threading, loops
from numba.core import event

class Listener(event.Listener):
    def on_start(self, _): compiling.set()
    def on_end(self, _): pass

compiling = threading.Event()
event.register("numba:run_pass", Listener())
threading.Thread(target=loops.{kernel}, args=[1.0]).start()
compiling.wait()
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(200)
{PROGRAM}
"""
    assert project.run(program) == RIGHT


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A cache of this process, which holds b"code" under "key"."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", f"{tmp_path}")
    kernel_cache.write("key", b"code")
    assert kernel_cache.read("key") == b"code"
    return tmp_path / f"metabench-kernels-{os.geteuid()}"


@pytest.mark.parametrize("mode", [0o720, 0o702])
@pytest.mark.parametrize("name", [".", "key"])
def test_nothing_is_read_that_others_can_write(folder, name, mode):
    (folder / name).chmod(mode)
    assert kernel_cache.read("key") is None


def test_another_users_folder_is_neither_read_nor_written(folder, monkeypatch):
    other = os.geteuid() + 1
    theirs = folder.rename(folder.with_name(f"metabench-kernels-{other}"))
    monkeypatch.setattr(os, "geteuid", lambda: other)
    kernel_cache.write("new", b"code")
    assert kernel_cache.read("key") is None
    assert [path.name for path in theirs.iterdir()] == ["key"]


def test_a_read_only_folder_is_still_read(folder):
    folder.chmod(0o500)
    kernel_cache.write("new", b"code")
    assert kernel_cache.read("key") == b"code"


def test_the_files_that_were_unused_for_longest_make_room(folder):
    for age in range(kernel_cache.MAX_FILES - 1):
        (folder / f"old{age}").touch()
        os.utime(folder / f"old{age}", (1000 + age, 1000 + age))
    os.utime(folder / "key", (0, 0))
    kernel_cache.read("key")
    kernel_cache.write("new", b"code")
    names = {path.name for path in folder.iterdir()}
    assert len(names) == kernel_cache.MAX_FILES
    assert names & {"key", "new", "old0", "old1"} == {"key", "new", "old1"}


def reading(value):
    return eval("lambda: [VALUE for _ in range(2)]", {"VALUE": value})


def test_every_kind_of_constant_is_part_of_the_key():
    large = np.zeros(5000)
    values = [1, 1.0, True, -0.0, 0.0, np.float32(1), (1, 2), (1, (2,)), "a", np.sin, np.cos, min]
    values += [np.float32, large, large.reshape(2, -1), np.where(np.arange(5000) == 2500, 1, large)]
    assert len({content_key(reading(value)) for value in values}) == len(values)
    with pytest.raises(TypeError, match="would not notice"):
        content_key(reading(object()))


def test_the_ray_casters_key_covers_its_vector_instructions(monkeypatch):
    from metabench.sim.raycasting import lanes

    before = content_key(reading(lanes.where))
    monkeypatch.setattr(lanes, "SOURCE", lanes.SOURCE.replace('"add"', '"sub"'))
    assert content_key(reading(lanes.where)) != before
