"""docs/results.md shows what the stored results hold, and those follow the shipped settings."""

import importlib

import pytest

from tests.manual import ROOT


@pytest.fixture
def page(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("results_page")


def test_every_stored_result_is_of_a_rows_present_settings_and_was_verified(page):
    runs = [(row, seed) for row in page.ROWS.values() for seed in range(row.seeds)]
    current = [(row, seed) for row, seed in runs if row.is_stored(seed)]
    stored = set((ROOT / "results").glob("*-seed?.json"))
    assert stored == {row.path(seed) for row, seed in current}
    assert {row.training(seed)["verifier"] for row, seed in current} == {"OK"}


def test_the_tables_are_those_of_the_stored_results(page):
    assert page.text() == page.PAGE.read_text("utf-8"), "run benchmarks/results.py --page"
