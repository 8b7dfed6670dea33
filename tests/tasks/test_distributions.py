"""The distributions' shapes, their fixed values, and what they refuse."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats

import metabench as mb
from metabench.tasks.keyed import Draws, derive

DRAWS = Draws(derive(0, np.arange(20_000)))
EDGES = np.array([2.0**-53, 0.5, 1 - 2.0**-53])


def two_ranges(x):
    return (np.clip(x - 7, 0, 3) + np.clip(x - 15, 0, 5)) / 8


@pytest.mark.parametrize(
    ("distribution", "right", "nearly"),
    [
        (mb.Uniform(0.5, 2), stats.uniform(0.5, 1.5).cdf, stats.uniform(0.5, 1.55).cdf),
        (mb.LogUniform(0.5, 2), stats.loguniform(0.5, 2).cdf, stats.uniform(0.5, 1.5).cdf),
        (mb.Gaussian(1, 0.1), stats.norm(1, 0.1).cdf, stats.norm(1, 0.11).cdf),
        (mb.MultiRangeUniform([[15, 20], [7, 10]]), two_ranges, stats.uniform(7, 13).cdf),
    ],
    ids=lambda value: type(value).__name__,
)
def test_kolmogorov_smirnov_accepts_the_right_shape_and_rejects_a_near_one(
    distribution, right, nearly
):
    values = distribution.sample(DRAWS, "x")
    assert stats.kstest(values, right).pvalue > 0.01
    assert stats.kstest(values, nearly).pvalue < 1e-6


def test_intervals_are_weighted_by_their_width():
    values = mb.MultiRangeUniform([[0, 1], [5, 5], [10, 19]]).sample(DRAWS, "x")
    assert stats.binomtest(int((values <= 1).sum()), len(values), 0.1).pvalue > 0.01
    assert not ((values > 1) & (values < 10)).any()


@pytest.mark.parametrize(
    "distribution", [mb.Choice([1, 2, 4]), mb.MultiRangeUniform([[1, 1], [2, 2], [4, 4]])]
)
def test_listed_values_are_equally_likely(distribution):
    values, counts = np.unique(distribution.sample(DRAWS, "x"), return_counts=True)
    assert values.tolist() == distribution.support().tolist() == [1, 2, 4]
    assert stats.chisquare(counts).pvalue > 0.01


@pytest.mark.parametrize(
    "distribution", [mb.Constant(3), mb.Uniform(3, 3), mb.LogUniform(3, 3), mb.Gaussian(3, 0)]
)
def test_zero_width_is_one_value(distribution):
    assert set(distribution.quantile(EDGES)) == set(distribution.support()) == {3}


def test_a_vectors_components_are_independent_but_a_choice_keeps_its_vectors_whole():
    for distribution in (mb.Uniform([0, 5], [1, 7]), mb.Gaussian([0, 5], [1, 2])):
        assert stats.spearmanr(*distribution.sample(DRAWS, "x").T).pvalue > 0.01
    assert set(map(tuple, mb.Choice([(0, 1), (2, 3)]).sample(DRAWS, "x"))) == {(0, 1), (2, 3)}


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        (mb.Uniform(2, 6), [3, 4, 5.6]),
        (mb.LogUniform(1, 16), [2, 4, 16**0.9]),
        (mb.Gaussian(1, 2), stats.norm(1, 2).ppf([0.25, 0.5, 0.9])),
        (mb.MultiRangeUniform([[15, 20], [7, 10]]), [9, 16, 19.2]),
        (mb.Choice([5, 3, 8]), [5, 3, 8]),
    ],
)
def test_quantiles_are_fixed_because_task_sets_are_drawn_through_them(distribution, expected):
    np.testing.assert_allclose(distribution.quantile(np.array([0.25, 0.5, 0.9])), expected, 1e-12)


RANGES = st.lists(st.floats(1e-3, 1e3), min_size=2, max_size=2).map(sorted)


@given(st.lists(RANGES, min_size=1, max_size=4))
def test_even_the_most_extreme_draws_lie_inside_and_copies_are_equal(ranges):
    first = ranges[0]
    for each in (
        mb.Uniform(*first),
        mb.LogUniform(*first),
        mb.MultiRangeUniform(ranges),
        mb.Choice(first),
    ):
        assert each.contains(each.quantile(EDGES)).all()
        assert not each.contains(np.array([-1.0, 1001.0, math.nan])).any()
        assert {pickle.loads(pickle.dumps(each))} == {each}


@pytest.mark.parametrize(
    ("kind", "arguments", "cause"),
    [
        (mb.Uniform, (2, 1), "min_value is above max_value"),
        (mb.Uniform, (0, [1, 2]), "same shape"),
        (mb.Uniform, (math.nan, 1), "min_value must be finite"),
        (mb.Uniform, (-1e308, 1e308), "min_value must be finite"),
        (mb.Uniform, ("0", 1), "min_value must be finite"),
        (mb.Uniform, ([0, True], [1, 2]), "min_value must be finite"),
        (mb.LogUniform, (0, 1), "above 0"),
        (mb.Gaussian, (0, -1), "must not be negative"),
        (mb.Gaussian, (0, [1, 1]), "the shape of mean"),
        (mb.MultiRangeUniform, ([],), "intervals must be"),
        (mb.MultiRangeUniform, ([[1]],), "exactly two numbers"),
        (mb.MultiRangeUniform, ([[2, 1]],), "above its maximum"),
        (mb.Choice, ([],), "values must be"),
        (mb.Choice, (3,), "must be a list"),
        (mb.Choice, ([[1], [1, 2]],), "values must be"),
        (mb.Constant, (None,), "value must be"),
    ],
)
def test_impossible_arguments_are_refused(kind, arguments, cause):
    with pytest.raises(mb.ConfigError, match=f"{kind.__name__}.*{cause}"):
        kind(*arguments)
