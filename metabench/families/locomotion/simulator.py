"""Steps one locomotion family."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from metabench.arrays import Array, Floats, Ints, Rows
from metabench.draws.keyed import Draws
from metabench.families.base import BaseFamily, Outcome, Params, Settings, Simulator, View
from metabench.families.locomotion.contacts import ContactGauge
from metabench.families.locomotion.family import Locomotion, Stride
from metabench.families.locomotion.robots import TORSO, physical_model
from metabench.families.physics import Physics, randomized_factors


class LocomotionSimulator(Simulator):
    """MuJoCo's derived fields do not survive pickling, so what is needed of them is kept here."""

    def __init__(self, family: Locomotion, settings: Settings) -> None:
        size, robot = settings.size, family.robot
        self.family = family
        self.physics = Physics(functools.partial(physical_model, robot), size, settings.threads)
        self._random_init = settings.random_init
        self._goal = np.zeros((size, family.goal_size))
        self._place = np.zeros((size, 2 if robot.tracked else 1))
        self._obs = np.zeros((size, family.observation_parts["goal"].stop), np.float32)
        self._bind()

    def _bind(self) -> None:
        self._live = _Live(self.family, self.physics)

    def start(
        self, family: BaseFamily, slots: Ints, task: Params, draws: Draws, parameters: Params
    ) -> Floats:
        physics, live = self.physics, self._live
        self._goal[slots] = family.goal(task)
        factors = randomized_factors(parameters, heavy=np.ones(physics.model.nbody, bool))
        for field, factor in self.family.model_factors(self._goal[slots]).items():
            factors[field] = factor * factors.get(field, 1.0)
        if self.family.robot.floor_pairs and "geom_friction" in factors:
            factors["pair_friction"] = factors.pop("geom_friction")
        physics.scale(slots, factors)
        physics.reset(slots)
        if self._random_init:
            self._disturb(slots, draws)
        start = np.concatenate([live.qpos[slots], live.qvel[slots]], axis=1)
        if self.family.robot.tracked:
            physics.forward(slots)
        self._place[slots] = live.place[slots]
        self._obs[slots, self.family.observation_parts["goal"]] = self._goal[slots]
        self._read(slots)
        if forces := self.family.observation_parts.get("contact_force"):
            self._obs[slots, forces] = 0  # As in Gymnasium, which sums them only after a step.
        return start

    def step(self, slots: Rows, actions: Array, draws: Draws) -> Outcome:
        family, live, controls = self.family, self._live, actions.astype(float)
        live.ctrl[slots] = controls
        live.step(slots, family.robot.substeps)
        place = live.place[slots]
        stride = Stride(
            live.qpos[slots],
            live.qvel[slots],
            place,
            (place - self._place[slots]) / family.robot.period,
            np.square(controls).sum(axis=1),
            live.contact_forces[slots],
            self._goal[slots],
        )
        self._place[slots] = place
        self._read(slots)
        return Outcome(family.reward(stride), terminated=family.fallen(stride))

    def observe(self, slots: Rows) -> Array:
        return self._obs[slots]

    def goal(self, slots: Rows) -> Floats:
        return self._goal[slots]

    def render(self, slot: int, view: View) -> Array:
        from metabench.families.locomotion.camera import photograph

        return photograph(self.family, self._live.qpos[slot], self._goal[slot], view)

    def _disturb(self, slots: Ints, draws: Draws) -> None:
        """Add Gymnasium's reset noise."""
        robot, model = self.family.robot, self.physics.model
        if robot.gaussian_velocities:
            velocities = draws.normal("velocity", (model.nv,))
        else:
            velocities = 2 * draws.uniform("velocity", (model.nv,)) - 1
        positions = 2 * draws.uniform("position", (model.nq,)) - 1
        self._live.qpos[slots] += robot.start_noise * positions
        self._live.qvel[slots] += robot.start_noise * velocities

    def _read(self, slots: Rows) -> None:
        for values, part, bound in self._live.readings:
            self._obs[slots, part] = np.minimum(np.maximum(values[slots], -bound), bound)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_live"}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        self._bind()


class _Live:
    """Views `(size, ...)` of a batch's arrays. A field must be bound before it is computed."""

    def __init__(self, family: Locomotion, physics: Physics) -> None:
        def flat(field: str) -> Floats:
            return physics.bind(field).reshape(physics.size, -1)

        robot = family.robot
        self.qpos, self.qvel, self.ctrl = flat("qpos"), flat("qvel"), flat("ctrl")
        self.place = (
            physics.bind(robot.tracked)[:, TORSO, :2] if robot.tracked else self.qpos[:, :1]
        )
        self.readings = [
            (flat(field)[:, start:stop], family.observation_parts[name], bound)
            for name, field, start, stop, bound in robot.readings
        ]
        if robot.feels_contacts:
            self.contact_forces, self.step = flat("cfrc_ext"), ContactGauge(physics).step
        else:
            self.contact_forces, self.step = np.zeros((physics.size, 0)), physics.step
