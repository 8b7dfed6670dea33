"""Workers that start together on a new installation share Numba's cache."""

import os
import re
import subprocess
import sys

LOOPS = """
from metabench._util.kernels import kernel, threaded_kernel, ufunc

@ufunc("()->()")
def double(x, out):
    out[0] = 2 * x

@kernel("f8(f8)")
def triple(x):
    return 3 * x

@threaded_kernel
def halve(x):
    return x / 2
"""
WORKER = """
import numba, loops
print(flush=True)
input()
print(loops.double(1.0), loops.triple(1.0), loops.halve(1.0))
"""


def test_of_processes_that_start_together_only_one_writes_each_compiled_function(tmp_path):
    (tmp_path / "loops.py").write_text(LOOPS)
    settings = os.environ | {"NUMBA_DEBUG_CACHE": "1", "NUMBA_CACHE_DIR": f"{tmp_path / 'cache'}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", WORKER]
    workers = [subprocess.Popen(command, cwd=tmp_path, env=settings, **pipes) for _ in range(3)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        print(file=worker.stdin, flush=True)
    printed = [worker.communicate()[0] for worker in workers]
    assert all(text.endswith("2.0 3.0 0.5\n") for text in printed)
    saved = re.findall(r"data saved to (.*)", "".join(printed))
    assert len(saved) == len(set(saved)) == 4
