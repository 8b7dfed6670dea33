"""The lockbox written out plainly, as the tests' second opinion."""

import functools
import itertools

import numpy as np

import metabench as mb


def is_free(wiring, thrown, row):
    return all(lock == 0 or (lock > 0) == (part in thrown) for part, lock in enumerate(wiring[row]))


def shortest(wiring, thrown=frozenset()):
    """The fewest tries that open the lid, or None."""
    lid, seen, frontier = len(wiring) - 1, {thrown}, {thrown}
    tries = 0
    while frontier:
        tries += 1
        if any(is_free(wiring, each, lid) for each in frontier):
            return tries
        moves = itertools.product(frontier, range(lid))
        frontier = {each ^ {row} for each, row in moves if is_free(wiring, each, row)} - seen
        seen |= frontier
    return None


def most_solved(wirings, tries, episodes):
    """The best policy's solved episodes over all the wirings, by trying everything everywhere."""
    wirings, lid = np.asarray(wirings).tolist(), len(wirings[0]) - 1

    @functools.cache
    def value(fitting, thrown, left, episodes):
        if not fitting or not episodes:
            return 0
        if not left:
            return value(fitting, frozenset(), tries, episodes - 1)
        values = []
        for row in range(lid + 1):
            moved = frozenset(k for k in fitting if is_free(wirings[k], thrown, row))
            stuck = value(fitting - moved, thrown, left - 1, episodes)
            if row == lid:
                values.append(stuck + len(moved) + value(moved, thrown, 0, episodes))
            else:
                values.append(stuck + value(moved, thrown ^ {row}, left - 1, episodes))
        return max(values)

    return value(frozenset(range(len(wirings))), frozenset(), tries, episodes)


def renamings(wirings):
    """The wirings `(n, rows, parts)` under every order of their parts."""
    parts = wirings.shape[2]
    for order in map(list, itertools.permutations(range(parts))):
        yield wirings[:, [*order, parts]][:, :, order]


def as_set(wirings):
    return {each.tobytes() for each in wirings}


@functools.cache
def all_of_small():
    small = mb.Lockbox("small")
    return small.train_tasks + small.validation_tasks + small.test_tasks


def box(rows, size="small"):
    return mb.Task("lockbox", {"wiring": rows}, {"size": size})


def by_episode(policy, tasks, episodes, **options):
    with mb.Sampler(tasks, len(tasks), 1, **options) as sampler:
        return sampler.collect(policy, tasks, episodes=episodes).final_success.mean(axis=0)
