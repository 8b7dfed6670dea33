"""Intervals are tested on simulated experiments whose true scores are known."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from metabench.evaluation.intervals import interquartile_mean, mean

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "intervals.py"))
MODELS, coverage = SCRIPT["MODELS"], SCRIPT["coverage"]
ONE_FAMILY = np.zeros(50, int)


@pytest.mark.parametrize("measure", [*SCRIPT["RATES"], "normal"])
@pytest.mark.parametrize(
    "model", ["coin flips, 1 episode", "tasks all but decide", "seeds differ", "both, 5 families"]
)
def test_intervals_of_the_mean_cover_92_to_99_percent(model, measure):
    shares = [coverage(MODELS[model], n, measure, experiments=500) for n in SCRIPT["SEEDS"]]
    assert min(shares) >= 0.92
    assert np.mean(shares) <= 0.99  # Single figures of 500 experiments are too noisy for this.


@pytest.mark.parametrize("measure", [0.5, 0.98, "normal"])
@pytest.mark.parametrize("model", ["4 tasks, one evaluation seed", "4 tasks, seeds differ by task"])
def test_intervals_on_a_space_that_is_scored_whole_cover_too(model, measure):
    shares = [coverage(SCRIPT["WHOLE"][model], n, measure, experiments=400) for n in (1, 3, 10)]
    # A few seeds often miss those that cause most of the rare failures, as the manual says.
    is_skewed = (model, measure) == ("4 tasks, seeds differ by task", 0.98)
    assert min(shares) >= (0.84 if is_skewed else 0.91)
    assert np.mean(shares) <= 0.99


@pytest.mark.parametrize("measure", [0.3, "skewed"])
@pytest.mark.parametrize("seeds", SCRIPT["SEEDS"])
def test_intervals_of_the_interquartile_mean_cover_too(seeds, measure):
    assert 0.92 <= coverage(MODELS["both differ"], seeds, measure, interquartile_mean, 400) < 1


@pytest.mark.parametrize("seeds", [3, 10])
def test_a_learning_curves_band_covers_a_rare_success(seeds):
    (model,) = SCRIPT["TRAINING"].values()
    assert 0.92 <= coverage(model, seeds, 0.02, SCRIPT["learning_band"], 1000) <= 0.99


@pytest.mark.parametrize("seeds", [1, 10])
def test_fifty_of_fifty_is_no_certainty(seeds):
    exact = stats.binomtest(50, 50).proportion_ci()
    assert mean(np.ones((seeds, 50)), ONE_FAMILY, True)[1] == pytest.approx(exact)
    assert mean(np.zeros((seeds, 50)), ONE_FAMILY, True)[1] == pytest.approx((0, 1 - exact.low))


def test_one_seeds_returns_get_the_t_interval_and_the_trimmed_mean():
    returns = np.random.default_rng(0).exponential(size=50)
    wanted = stats.ttest_1samp(returns, 0).confidence_interval()
    assert mean(returns[None], ONE_FAMILY, False)[1] == pytest.approx(wanted)
    middle, interval = interquartile_mean(returns[None], ONE_FAMILY, False)
    assert middle == pytest.approx(stats.trim_mean(returns, 0.25))
    wanted = stats.mstats.trimmed_mean_ci(returns, (0.25, 0.25))
    assert np.ptp(interval) == pytest.approx(np.ptp(wanted), rel=0.1)


def test_differences_between_families_are_no_uncertainty():
    returns, families = np.random.default_rng(0).normal(size=(3, 50)), np.arange(50) % 5
    widths = [np.ptp(mean(returns + gap * families, families, False)[1]) for gap in (0, 1000)]
    assert widths[0] == pytest.approx(widths[1])


@pytest.mark.parametrize("statistic", [mean, interquartile_mean])
def test_any_layout_gives_rates_an_interval_around_their_value(statistic):
    rng = np.random.default_rng(0)
    for _ in range(500):
        seeds, tasks, episodes, count = rng.integers(1, [4, 8, 4, 4])
        rates = rng.binomial(episodes, rng.choice([0, 0.1, 0.5, 1]), (seeds, tasks)) / episodes
        value, (low, high) = statistic(rates, np.arange(tasks) % count, True)
        assert 0 <= low <= value <= high <= 1
