import numpy as np
from hypothesis import given, strategies as st
from scipy import stats

from metabench.tasks.keyed import Draws, derive, hash_rows, key_of


def test_derive_is_splitmix64():
    # The generator's published first outputs for the seed 0, which its finaliser leaves at 0.
    assert derive(0, np.arange(2)).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_neighbouring_seeds_purposes_and_steps_give_independent_uniform_numbers():
    keys = np.arange(20_000, dtype=np.uint64)
    samples = [
        Draws(keys).uniform("a"),
        Draws(keys + np.uint64(1)).uniform("a"),
        Draws(keys).uniform("b"),
        Draws(keys).uniform("a", (2,))[:, 1],
        Draws(keys, np.ones(20_000, int)).uniform("a"),
    ]
    assert all(stats.kstest(sample, "uniform").pvalue > 0.001 for sample in samples)
    assert np.abs(np.corrcoef(samples) - np.eye(5)).max() < 0.03


def test_normal_and_integer_draws_have_their_distributions():
    draws = Draws(derive(key_of("test"), np.arange(20_000)))
    assert stats.kstest(draws.normal("x"), "norm").pvalue > 0.001
    assert stats.chisquare(np.bincount(draws.integers("x", 7), minlength=7)).pvalue > 0.001


def test_noise_is_normal_independent_and_the_same_in_any_batch():
    draws = Draws(derive(key_of("test"), np.arange(20_001)))
    noise = draws.noise("x", 5)
    assert all(stats.kstest(row, "norm").pvalue > 0.001 for row in noise)
    assert np.abs(np.corrcoef([*noise, *noise**2]) - np.eye(10)).max() < 0.03
    steps = [Draws(draws.keys, np.full(20_001, step)).noise("x", 2) for step in (1, 2, 3)]
    assert np.abs(np.corrcoef(np.concatenate(steps)) - np.eye(6)).max() < 0.03
    for row in range(40):
        assert np.array_equal(draws[np.array([row])].noise("x", 5)[:, 0], noise[:, row])


@given(st.lists(st.integers(0, 9), min_size=1, unique=True))
def test_a_rows_numbers_do_not_depend_on_the_other_rows(rows):
    draws = Draws(derive(5, np.arange(10)), np.arange(10))
    assert np.array_equal(draws[np.array(rows)].normal("x", (3,)), draws.normal("x", (3,))[rows])


def test_row_hashes_see_order_but_not_the_sign_of_zero():
    ids = hash_rows(np.array([[0.0, 1.0], [-0.0, 1.0], [1.0, 0.0]]))
    assert ids[0] == ids[1] != ids[2]
    assert ids.max() < 2**48
