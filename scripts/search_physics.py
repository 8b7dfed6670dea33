"""Search for actions that break the physics: that make it diverge, fling an object or cross a wall.

Rough actions alone find next to nothing. So the expert plays a part of an episode, and many copies go
on with full-force actions. The most extreme of them is then perturbed, again and again.
"""

from __future__ import annotations

import argparse
import itertools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import mujoco
import numba
import numpy as np

from metabench._util.arrays import ALL
from metabench.sim.locomotion.family import Locomotion
from metabench.sim.physics import Physics
from metabench.sim.tabletop.family import Tabletop
from metabench.tasks.family import NOISE_PARAMETERS, BaseFamily, Settings
from metabench.tasks.keyed import Draws
from metabench.tasks.registry import family_names, find_family

COPIES, EXPERT_STEPS, ROUGH_STEPS = 64, 100, 60
RETRIES, REWIND = 10, 12
"""So many times, the search goes back up to so many steps from the most extreme moment so far."""
FLIP = 0.08
"""The chance in each step that an action changes sign."""
THICKEST_WALL, EDGE, PROBE_SPACING = 0.045, 0.005, 0.01  # m


class Speed:
    """How fast the fastest loose object moves, in m/s; without any, the fastest joint."""

    selects_by = 0

    def __init__(self, physics: Physics, family: BaseFamily) -> None:
        model, self._qvel = physics.model, physics.bind("qvel")
        loose = model.body_dofadr[model.body_dofnum == 6] if isinstance(family, Tabletop) else []
        self._loose = np.add.outer(loose, np.arange(6).reshape(2, 3)).astype(int)
        self.memory: dict[str, np.ndarray] = {}

    def __call__(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """What to select the first `count` copies by, and what to report of them."""
        qvel = self._qvel[:count]
        if not len(self._loose):
            return (fastest := np.abs(qvel).max(axis=1)), fastest
        speed_and_spin = np.linalg.norm(qvel[:, self._loose], axis=-1).max(axis=1).T
        return speed_and_spin[self.selects_by], speed_and_spin[0]


class Spin(Speed):
    """Selects by how fast an object turns, which is how a divergence begins."""

    selects_by = 1


class Walls:
    """How far the core of one shape has got through a thin box, as a share of its thickness.

    Above 1 it has come out on the other side. The hand's grip on loose objects is left out.
    """

    watches_hand = True

    def __init__(self, physics: Physics, family: BaseFamily) -> None:
        model = physics.model
        self._places, self._axes = physics.bind("geom_xpos"), physics.bind("geom_xmat")
        on_hand = model.body_rootid[model.geom_bodyid] == model.body("hand").id
        fixed = model.geom_contype == 0
        pairs, probes = [], []
        for geom, wall in itertools.permutations(range(1, model.ngeom), 2):
            if model.geom_type[wall] != mujoco.mjtGeom.mjGEOM_BOX or on_hand[wall]:
                continue
            if fixed[geom] == fixed[wall] or (on_hand[geom] and not self.watches_hand):
                continue
            for axis in np.flatnonzero(2 * model.geom_size[wall] < THICKEST_WALL):
                for probe in _core(model, geom):
                    pairs.append((geom, wall, axis))
                    probes.append((*probe, *model.geom_size[wall]))
        self.pairs = np.array(pairs, np.intp).reshape(-1, 3)
        self._probes = np.array(probes).reshape(-1, 7)
        self.memory = {"sides": np.zeros((COPIES, len(pairs), 3))}

    def __call__(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        return _progress(
            self._places[:count], self._axes, self.pairs, self._probes, self.memory["sides"]
        )


class ObjectWalls(Walls):
    """Leaves the hand out, so that a finger in a wall does not distract the search."""

    watches_hand = False


def _core(model: Any, geom: int) -> list[tuple[float, ...]]:
    """Spheres along a shape's longest axis, each as its centre and its radius."""
    half = model.geom_aabb[geom, 3:]
    reach = half.max() - half.min()
    count = min(int(2 * reach / PROBE_SPACING) + 1, 9)
    along = np.linspace(-reach, reach, count) if count > 1 else [0.0]
    return [(*np.eye(3)[half.argmax()] * at, half.min()) for at in along]


@numba.njit
def _progress(places, axes, pairs, probes, sides):
    """`sides` keeps the normal of the face that each probe came from, while it is in line with it."""
    nearest, through = np.full(len(places), -np.inf), np.zeros(len(places))
    offset, local = np.empty(3), np.empty(3)
    for slot in range(len(places)):
        for pair in range(len(pairs)):
            geom, wall, axis = pairs[pair, 0], pairs[pair, 1], pairs[pair, 2]
            for i in range(3):
                offset[i] = places[slot, geom, i] - places[slot, wall, i]
                for j in range(3):
                    offset[i] += axes[slot, geom, 3 * i + j] * probes[pair, j]
            aside = 0.0
            for i in range(3):
                local[i] = 0.0
                for j in range(3):
                    local[i] += axes[slot, wall, 3 * j + i] * offset[j]
                if i != axis:
                    aside += max(abs(local[i]) - probes[pair, 4 + i] + EDGE, 0.0)
            half, depth = probes[pair, 4 + axis], -abs(local[axis])
            facing = 0.0
            for i in range(3):
                facing += sides[slot, pair, i] * axes[slot, wall, 3 * i + axis]
            if aside > 0:
                side = 0.0
            elif abs(facing) > 0.7:  # A wall that has spun round has other faces.
                side = np.sign(facing)
                depth = -side * local[axis]
                through[slot] = max(through[slot], (half + depth) / (2 * half))
            else:
                side = np.sign(local[axis]) * (abs(local[axis]) > half)
            for i in range(3):
                sides[slot, pair, i] = side * axes[slot, wall, 3 * i + axis]
            nearest[slot] = max(nearest[slot], min(probes[pair, 3] + half + depth, 1.0) - 3 * aside)
    return nearest, through


@dataclass
class Found:
    """The most extreme episode of a search. `value` is infinite if it diverged."""

    score: float
    value: float
    actions: list[np.ndarray]
    task: Mapping[str, np.ndarray]
    parameters: Mapping[str, float]


def begin(
    family: BaseFamily, task: Mapping, parameters: Mapping, copies: int
) -> tuple[Any, Physics]:
    """A simulator in which all `copies` start the same episode of a task, given as a batch of one."""
    simulator = family.simulator(Settings(copies, 1, 1, 10**6, False, True))
    tasks = {name: values.repeat(copies, axis=0) for name, values in task.items()}
    values = {name: np.full(copies, value) for name, value in parameters.items()}
    simulator.start(family, np.arange(copies), tasks, Draws(np.zeros(copies, np.uint64)), values)
    return simulator, (simulator.batch_of[0] if isinstance(family, Tabletop) else simulator).physics


def search(
    name: str, aim: Callable, seed: int, parameters: Mapping[str, float] | None = None
) -> Found:
    """Make one episode of a family as extreme as possible, by one of the measures above."""
    family, rng, parameters = find_family(name), np.random.default_rng(seed), parameters or {}
    draws, substeps = Draws(np.array([seed], np.uint64)), getattr(family, "substeps", 1)
    task = {key: values.sample(draws, key) for key, values in family.task_space.items()}
    simulator, _ = begin(family, task, parameters, 1)
    opening = []
    for _ in range(rng.integers(EXPERT_STEPS // substeps) if family.has_expert else 0):
        opening.append(family.expert(simulator.observe(ALL), task)[0].astype(np.float32))
        simulator.step(ALL, opening[-1][None], draws)

    best = Found(-np.inf, 0.0, opening, task, parameters)
    best = _continue(family, aim, best, len(opening), ROUGH_STEPS // substeps, rng)
    for _ in range(RETRIES):
        if best.value < np.inf:
            kept = max(len(best.actions) - rng.integers(1, REWIND), 0)
            best = _continue(family, aim, best, kept, REWIND + 4, rng)
    return best


def _continue(
    family: BaseFamily, aim: Callable, best: Found, kept: int, steps: int, rng: np.random.Generator
) -> Found:
    """Replay the first actions of `best`, and try to beat it with copies that go on in other ways."""
    simulator, physics = begin(family, best.task, best.parameters, COPIES)
    measure, draws = aim(physics, family), Draws(np.zeros(COPIES, np.uint64))
    opening = list(best.actions[:kept])
    for action in opening:
        simulator.step(np.array([0]), action[None], draws[:1])
        measure(1)
    simulator.load_state_dict(_like_the_first(simulator.state_dict()))
    measure.memory = _like_the_first(measure.memory)

    bound, played = family.action_space.high, []
    signs = rng.choice([-1.0, 1.0], (COPIES, len(bound)))
    over = np.zeros(COPIES, bool)
    for step in range(kept, kept + steps):
        signs[rng.random(signs.shape) < FLIP] *= -1
        actions = signs.copy()
        if step < len(best.actions):  # Half of the copies stay near the best episode.
            noise = rng.normal(size=signs.shape) * 10 ** rng.uniform(-2, 0, (COPIES, 1))
            actions[::2] = (best.actions[step] / bound + noise).clip(-1, 1)[::2]
        played.append((actions * bound).astype(np.float32))
        outcome = simulator.step(ALL, played[-1], draws)
        score, values = measure(COPIES)
        diverged = np.isnan(outcome.reward)
        score = np.where(over, -np.inf, np.where(diverged, np.inf, score))
        if score[top := score.argmax()] > best.score:
            episode = opening + [each[top] for each in played]
            value = np.inf if diverged[top] else float(values[top])
            best = replace(best, score=score[top], value=value, actions=episode)
        over |= outcome.terminated | diverged
        if over.all() or best.value == np.inf:
            break
    return best


def _like_the_first(state: Any) -> Any:
    """A simulator's state, with every slot where the first one is."""
    if isinstance(state, dict):
        return {k: v if k == "slots" else _like_the_first(v) for k, v in state.items()}
    if isinstance(state, list):
        return [_like_the_first(each) for each in state]
    return state[np.zeros(COPIES, int)] if isinstance(state, np.ndarray) else state


def deepest_contact(name: str, found: Found) -> float:
    """The greatest overlap of two shapes in an episode, in metres, as MuJoCo measures it."""
    simulator, physics = begin(find_family(name), found.task, found.parameters, 1)
    data, deepest = mujoco.MjData(physics.model), 0.0
    for action in found.actions:
        simulator.step(ALL, action[None], Draws(np.zeros(1, np.uint64)))
        data.qpos, data.mocap_pos = physics.bind("qpos")[0], physics.bind("mocap_pos")[0]
        mujoco.mj_kinematics(physics.model, data)
        mujoco.mj_collision(physics.model, data)
        deepest = max(deepest, -data.contact.dist.min(initial=0.0))
    return deepest


def limits(family: BaseFamily) -> list[dict[str, float]]:
    """Each physical parameter alone, at each of its limits."""
    own = {name: each for name, each in family.parameters.items() if name not in NOISE_PARAMETERS}
    return [{name: end} for name, each in own.items() for end in (each.low, each.high)]


def survey(name: str, seconds: float) -> str:
    """One line on a family, from a search at each limit, and `seconds` of CPU time at the defaults."""
    family = find_family(name)
    tabletop, seeds = isinstance(family, Tabletop), itertools.count()
    aims = [Spin, Speed] if tabletop and family.scene.loose else [Speed]
    extreme = [search(name, aim, next(seeds), each) for each in limits(family) for aim in aims]
    usual, walls, objects, end = [], [], [], time.process_time() + seconds
    while not usual or time.process_time() < end:
        usual += [search(name, aim, next(seeds)) for aim in aims]
        if tabletop and family.scene.fixtures:
            walls.append(search(name, Walls, next(seeds)))
            if family.scene.loose:
                objects.append(search(name, ObjectWalls, next(seeds)))
    line = f"{name:29} {_summary(usual)}; at the limits {_summary(extreme)}"
    if tabletop:
        sound = [each for each in usual + walls + objects if each.value < np.inf]
        line += f"; contacts {100 * max(deepest_contact(name, e) for e in sound):.1f} cm deep"
    for what, episodes in (("anything", walls), ("an object", objects)):
        if episodes:
            crossed = sum(each.value > 1 for each in episodes)
            line += f"; {what} through a wall in {crossed} of {len(episodes)}"
    return line


def _summary(episodes: list[Found]) -> str:
    diverged = [each.parameters for each in episodes if each.value == np.inf]
    fastest = max(episodes, key=lambda each: each.value if each.value < np.inf else 0.0)
    under = f" under {fastest.parameters}" if fastest.parameters else ""
    causes = f" under {sorted({str(each) for each in diverged})}" if any(diverged) else ""
    return f"speed {fastest.value:.1f}{under}, {len(diverged)} of {len(episodes)} diverged{causes}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help="by default, all that run on MuJoCo")
    parser.add_argument(
        "--seconds", type=float, default=4.0, help="CPU time at each family's defaults"
    )
    options = parser.parse_args()
    native = (n for n in family_names() if isinstance(find_family(n), Tabletop | Locomotion))
    for name in options.families or native:
        print(survey(name, options.seconds), flush=True)


if __name__ == "__main__":
    main()
