"""Progress bars, workers and interrupts in a real kernel. nbmake runs the notebooks themselves."""

import json
import queue
import time
from pathlib import Path

import psutil
import pytest
from jupyter_client.manager import start_new_kernel

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
PATIENCE = 90  # s
SETUP = """
import threading
import numpy as np
import metabench as mb

tasks = mb.ML1("point-nav", tasks_per_family=4, horizon=5).train_tasks

def wander(obs, rng):
    return rng.uniform(-1, 1, (*obs.shape[:-1], 2))

def stuck(obs, rng):
    open("stuck", "w").close()
    threading.Event().wait()
"""


class Kernel:
    def __init__(self, folder):
        self.folder = folder
        self.manager, self.client = start_new_kernel(PATIENCE, cwd=str(folder))

    def run(self, code, interrupt=False):
        """The cell's outputs by kind. With `interrupt`, the cell is stopped once it is stuck."""
        request = self.client.execute(code, stop_on_error=False)
        outputs, deadline = {}, time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            if interrupt and (self.folder / "stuck").exists():
                (self.folder / "stuck").unlink()
                self.manager.interrupt_kernel()
            try:
                message = self.client.get_iopub_msg(timeout=0.05)
            except queue.Empty:
                continue
            if message["parent_header"].get("msg_id") == request:
                if message["content"].get("execution_state") == "idle":
                    return outputs
                outputs.setdefault(message["msg_type"], []).append(message["content"])
        raise TimeoutError(f"the kernel hangs in {code!r}")

    def value(self, code):
        outputs = self.run(code)
        assert "error" not in outputs, outputs["error"][0]["evalue"]
        return outputs["execute_result"][0]["data"]["text/plain"]

    def workers(self):
        return psutil.Process(int(self.value("import os; os.getpid()"))).children()


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("kernel"))
    try:
        assert "error" not in kernel.run(SETUP)
        yield kernel
    finally:
        kernel.client.stop_channels()
        kernel.manager.shutdown_kernel(now=True)


def test_an_evaluation_on_workers_shows_one_bar_and_then_its_card(kernel):
    outputs = kernel.run("mb.evaluate(wander, tasks, meta_batch_size=2, workers=2, progress=True)")
    (first,) = outputs["display_data"]
    assert "  0%" in first["data"]["text/html"]
    assert "100%" in outputs["update_display_data"][-1]["data"]["text/html"]
    assert "Result on 4 tasks" in outputs["execute_result"][0]["data"]["text/html"]
    assert "stream" not in outputs
    assert "display_data" not in kernel.run("mb.evaluate(wander, tasks)")


@pytest.mark.parametrize(
    "policy", ["stuck", "[stuck, wander]"], ids=["in the parent", "in a worker"]
)
def test_after_an_interrupted_cell_the_sampler_goes_on_as_if_it_never_ran(kernel, policy):
    kernel.run("sampler = mb.Sampler(tasks, 2, 1, workers=2)")
    outputs = kernel.run(f"sampler.collect({policy})", interrupt=True)
    assert outputs["error"][0]["ename"] == "KeyboardInterrupt"
    collects = (f"{s}.collect([wander] * 2).obs" for s in ("sampler", "mb.Sampler(tasks, 2, 1)"))
    assert kernel.value(f"np.array_equal({', '.join(collects)})") == "True"
    assert len(kernel.workers()) == 2
    kernel.run("sampler.close()")
    assert kernel.workers() == []


def test_an_interrupted_evaluation_leaves_no_worker(kernel):
    outputs = kernel.run("mb.evaluate(stuck, tasks, workers=2, progress=True)", interrupt=True)
    assert outputs["error"][0]["ename"] == "KeyboardInterrupt"
    assert kernel.workers() == []


def test_the_notebooks_are_stored_without_outputs():
    assert NOTEBOOKS
    for path in NOTEBOOKS:
        cells = json.loads(path.read_text("utf-8"))["cells"]
        assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells), path
