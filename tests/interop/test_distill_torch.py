"""The PyTorch example of distillation learns in context, and refuses a data set that leaks."""

import re
import runpy
import sys

import pytest
import torch

from tests.manual import ROOT

torch.set_num_threads(1)


def example(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["distill_torch.py", *arguments])
    runpy.run_path(str(ROOT / "examples" / "distill_torch.py"), run_name="__main__")


def test_it_opens_more_test_boxes_than_any_policy_without_memory(run, monkeypatch, capsys):
    assert run("collect Lockbox:small --dataset data --policy explorer --trials 4000")[0] == 0
    example(monkeypatch, "data")
    *curve, wiped, floor = map(int, re.findall(r"(\d+)%", capsys.readouterr().out))
    assert max(curve[0], wiped) <= floor < 25
    assert curve[-1] > 60


@pytest.mark.filterwarnings("ignore:data holds test tasks")
def test_it_refuses_trials_of_test_tasks(run, monkeypatch):
    assert run("collect Lockbox:small --dataset data --split test --trials 4")[0] == 0
    with pytest.raises(SystemExit, match=r"BROKEN \(membership\)"):
        example(monkeypatch, "data")
