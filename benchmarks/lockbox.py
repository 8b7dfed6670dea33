"""Measures the lockbox's game, and prints the tables of docs/lockbox.md. It takes under two minutes.

    python benchmarks/lockbox.py                       # everything
    python benchmarks/lockbox.py counts references     # some sections

Run `speed` with nothing else running, once `make bench` has installed the peers. XLAND_VENV names a
virtual environment with xminigrid and gymnasium; without it, that row is left out.
"""

import functools
import itertools
import math
import os
import sys
from pathlib import Path

import numpy as np
import workloads
from speed import beside_peer, medians, row

import metabench as mb
from metabench.families.lockbox import prior, rules, search
from metabench.families.lockbox.generator import structure_hashes
from metabench.runtime.policies import RandomPolicy
from metabench.tasks.keyed import derive

DRAWS = 1_000_000
SLOTS = 4096


def table(headings, rows):
    for cells in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(cells)} |", flush=True)
    print()


@functools.cache
def orders(parts):
    return np.array([(*order, parts) for order in itertools.permutations(range(parts))])


def count_renamings(wiring, other):
    """How many orders of its parts turn `wiring` into `other`."""
    order = orders(wiring.shape[1])
    for row_number in reversed(range(len(other))):
        renamed = wiring[order[:, [row_number]], order[:, :-1]]
        order = order[(renamed == other[row_number]).all(axis=1)]
    return len(order)


def solutions(size, wiring):
    """The distinct sequences of tries by which the expert opens the wirings, padded with the lid."""
    boards, tries = rules.new_boards(size, len(wiring)), []
    for _ in range(size.lengths[-1]):
        tries.append(search.best_tries(wiring, boards[:, size.places["thrown"]], size.tries))
        rules.make_tries(size, boards, wiring, tries[-1])
    return set(zip(*(each.tolist() for each in tries), strict=True))


def count_solutions(size, wiring):
    """Each pattern that the expert uses is a shortest solution under every naming of its parts."""
    patterns = set()
    for tries in solutions(size, wiring):
        moved = [each for each in tries if each != size.parts]
        patterns.add(tuple(map(moved.index, moved)))
    return sum(math.perm(size.parts, len(set(pattern))) for pattern in patterns)


def count_wirings(size):
    """The wirings and the structures, from a uniform sample of all combinations of rows.

    A wiring with `s` symmetries is one of `parts! / s` that have its structure.
    """
    if size == prior.LISTED:
        valid = prior.all_wirings()
        total = len(valid)
    else:
        urns, rng = prior.urns_of(size), np.random.default_rng(0)
        rows = [np.unique(each[:count], axis=0) for each, count in zip(*urns[::2], strict=True)]
        drawn = np.stack([rng.choice(each, DRAWS) for each in rows], axis=1)
        allowed = np.isin(search.solution_lengths(drawn, size.tries), size.lengths)
        valid, total = drawn[allowed][:1000], allowed.mean() * math.prod(map(len, rows))
    symmetries = np.mean([count_renamings(each, each) for each in valid])
    return total, total * symmetries / math.factorial(size.parts)


def share_renamed(train, test):
    hashes = structure_hashes(train)
    alike = (train[hashes == own] for own in structure_hashes(test))
    pairs = zip(test, alike, strict=True)
    return np.mean([any(count_renamings(each, o) for o in others) for each, others in pairs])


def share_opened(size, sequences, test):
    closed = test
    for sequence in sequences:
        boards = rules.new_boards(size, len(closed))
        for each in sequence:
            rules.make_tries(size, boards, closed, np.full(len(closed), each))
        if not len(closed := closed[~rules.is_open(size, boards)]):
            break
    return 1 - len(closed) / len(test)


def counts():
    spaces, splits = [], []
    for name, size in rules.SIZES.items():
        wirings, structures = count_wirings(size)
        if size == prior.LISTED:
            drawn, form, agree = prior.all_wirings(), ",.0f", wirings
        else:
            drawn, form = prior.draw_wirings(size, derive(0, np.arange(DRAWS))), ".2g"
            times = np.unique(
                drawn.reshape(DRAWS, -1).view(f"V{drawn[0].size}"), return_counts=True
            )
            agree = DRAWS * (DRAWS - 1) / (times[1] * (times[1] - 1)).sum()
        cells = (f"{count:{form}}" for count in (wirings, structures, agree))
        spaces.append([name, *cells, f"{count_solutions(size, drawn[:300_000]):,}"])
        for shift in (None, *mb.ML1("lockbox", size=name).train_tasks.definitions[0].shifts):
            benchmark = mb.Lockbox(name, shift=shift)
            train, test = map(mb.lockbox.wiring, (benchmark.train_tasks, benchmark.test_tasks))
            known = sorted(solutions(size, train))
            numbers = len(train), len(test), len(set(structure_hashes(test))), len(known)
            shares = share_renamed(train, test), share_opened(size, known, test)
            cells = *(f"{n:,}" for n in numbers), *(f"{share:.1%}" for share in shares)
            splits.append([name, shift or "none", *cells])
    table(
        ["size", "wirings", "structures", "two draws agree once in", "shortest solutions"], spaces
    )
    headings = ["size", "shift", "training tasks", "test tasks", "test structures"]
    headings += ["training solutions", "renamed training tasks", "opened by a training solution"]
    table(headings, splits)


def references():
    small = mb.Lockbox("small")
    sets = {"all of small": small.train_tasks + small.validation_tasks + small.test_tasks}
    sets |= {f"{name}, test tasks": mb.Lockbox(name).test_tasks for name in rules.SIZES}
    rows = []
    for name, tasks in sets.items():
        trial = tasks.definitions[0].trial_episodes
        result = mb.evaluate(mb.explorer(tasks), tasks, trial=trial, threads=1)
        cells = [name, f"{len(tasks):,}", f"{result.floor:.1%}"]
        for curve in (result.explorer, result.naive_explorer):
            cells.append(f"{', '.join(f'{100 * share:.0f}' for share in curve)} ({sum(curve):.2f})")
        rows.append([*cells, "" if result.optimum is None else f"{result.optimum:.3f}"])
    curves = [f"{name}, % by episode (solved)" for name in ("explorer", "naive explorer")]
    table(["set", "tasks", "floor", *curves, "optimum"], rows)


def stepping(tasks, steps=100):
    """Random actions in `make_vec`. A call in which a slot is reset is no step of that slot."""
    envs = mb.make_vec(tasks, SLOTS, resample=True)
    envs.reset(seed=0)
    actions = [envs.action_space.sample() for _ in range(steps)]
    return workloads.timed(
        lambda: sum(np.count_nonzero(envs.step(each)[-1]["step"]) for each in actions)
    )


def collecting(tasks):
    """Trials of random actions on 1,000 tasks each, which the Sampler has not run before."""
    sampler, policy = mb.Sampler(tasks, 1000, 1), RandomPolicy(tasks)
    return workloads.timed(lambda: sampler.collect(policy, episodes=8).valid.sum())


def speed():
    tasks = mb.Lockbox("medium").train_tasks
    game = stepping(tasks)
    print("| measure | metabench | against | ratio | target |\n|---|--:|--:|--:|--:|")
    rates = medians(15, game, stepping(mb.ML1("point-nav").train_tasks))
    row("the game in `make_vec`, against point-nav", rates, "50%")
    row("`Sampler.collect`, against `make_vec`", medians(15, collecting(tasks), game), "50%")
    ours = workloads.timed(lambda: bool(mb.Lockbox("medium").fingerprint))
    built, theirs = beside_peer(ours, 3, "metaworld_build", "ML1", "pick-place-v3")
    row("building medium, against Meta-World's ML1 twice", (built, theirs / 2), "1×", unit="ms")
    if venv := os.environ.get("XLAND_VENV"):
        with workloads.peer("xland", SLOTS, venv=Path(venv)) as (theirs, _):
            row("the game in `make_vec`, against XLand-MiniGrid", medians(3, game, theirs), "none")


SECTIONS = {"counts": counts, "references": references, "speed": speed}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
