"""PyTorch's `DataLoader` batches a data set with its default collate function."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import metabench as mb
from metabench._util.trees import map_tree
from tests.datasets.trials import GAME, assert_same, collect, write
from tests.manual import ROOT, blocks


@pytest.mark.parametrize("start", [None, "fork", "spawn"])
def test_workers_give_the_batches_that_indexing_does(tmp_path, start):
    appended = collect(GAME, 3, wrappers=[mb.wrappers.Pixels(8, frames=2)])
    data = mb.Dataset(write(tmp_path, GAME, appended))
    order = torch.randperm(len(data), generator=torch.Generator().manual_seed(0))
    workers = {"num_workers": 2, "multiprocessing_context": start} if start else {}
    batches = list(DataLoader(data, 4, sampler=order.tolist(), **workers))
    assert_same(map_tree(lambda *parts: np.concatenate(parts), *batches), data[order])


def test_the_manuals_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = [ROOT / "docs" / "datasets.md"]
    exec("\n".join([*blocks("python", page), *blocks("python torch", page)]), {})
