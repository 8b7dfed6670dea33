"""Driving Meta-World's Sawyer environments. No other file touches their private attributes.

Meta-World's own code places the objects, steps and rewards. It calls the numbers that place a
task's objects and goal a `rand_vec`.
"""

from __future__ import annotations

import copy
import functools
import itertools
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from metabench._util.arrays import Array, Floats
from metabench.errors import ConfigError, DependencyError
from metabench.families.adapters.blow_ups import blew_up
from metabench.sim.physics import stop_log_file

try:
    import metaworld
except ModuleNotFoundError as error:
    raise DependencyError(
        f"Meta-World's own environments need metabench[metaworld] ({error}). Run `pip install "
        '".[metaworld]"` in metabench\'s folder. That pins MuJoCo 3.3.0; to keep the native MuJoCo '
        "families too, run `pip install --no-deps metaworld` and `pip install scipy imageio` instead."
    ) from None

import mujoco

CLASSES: Mapping[str, Any] = metaworld.ALL_V3_ENVIRONMENTS

_STATE = mujoco.mjtState.mjSTATE_INTEGRATION
_NOISE = 1e-12  # m
_OPEN_GRIPPER = 0.1  # m
_scratch_lock = threading.Lock()


class Snapshot(NamedTuple):
    """What steps have changed since a reset."""

    physics: Floats
    attributes: dict[str, Any]


class Scene:
    """One family's compiled model. It takes 20 MB and 0.2 s to load, so episodes share it.

    A reset writes its task into the model's body and site positions. Each episode therefore keeps
    its own positions, and puts them back before it moves.
    """

    def __init__(self, name: str) -> None:
        stop_log_file()
        self.name = name
        self.model = copy.copy(_compiled(name))
        self._positions = (self.model.body_pos, self.model.site_pos)
        self.as_loaded = self.positions()

    def positions(self) -> list[Floats]:
        return [values.copy() for values in self._positions]

    def arrange(self, positions: list[Floats]) -> None:
        for live, kept in zip(self._positions, positions, strict=True):
            live[:] = kept


class Episode:
    """The first episode of a newly built environment, so that nothing earlier can leak into it.

    Attributes:
        first_obs: the observation of the reset, `(39,)`.
    """

    def __init__(self, scene: Scene, rand_vec: Floats, goal_visible: bool, horizon: int) -> None:
        self.scene, self.rand_vec = scene, rand_vec
        scene.arrange(scene.as_loaded)
        self.env = env = _driven(scene.name)(scene.model)
        env.max_path_length = horizon
        task = {
            "env_cls": CLASSES[scene.name],
            "rand_vec": rand_vec,
            "partially_observable": not goal_visible,
        }
        env.set_task(metaworld.Task(scene.name, pickle.dumps(task)))
        self.first_obs: Floats = env.reset()[0]
        self._positions = scene.positions()
        self._at_reset = dict(vars(env))

    @property
    def goal(self) -> Floats:
        """The position that the rewards are computed from."""
        goal: Floats = self.env._target_pos
        return goal

    def step(self, action: Array) -> tuple[Floats, float, bool]:
        """The observation, the reward (NaN after a blow-up) and whether the task is solved."""
        self.show()
        obs, reward, _, _, info = self.env.step(action)
        return obs, np.nan if blew_up(self.env.data) else reward, bool(info["success"])

    def show(self) -> None:
        """Make the shared model this episode's."""
        self.scene.arrange(self._positions)

    def snapshot(self) -> Snapshot | None:
        """None before the first step."""
        env = self.env
        if not env.curr_path_length:
            return None
        physics = np.empty(mujoco.mj_stateSize(env.model, _STATE))
        mujoco.mj_getState(env.model, env.data, physics, _STATE)
        changed = {
            name: value
            for name, value in vars(env).items()
            if value is not self._at_reset.get(name) and name != "sawyer_observation_space"
        }
        return Snapshot(physics, changed)

    def restore(self, snapshot: Snapshot) -> None:
        """Continue from a snapshot of an episode of the same task."""
        env = self.env
        self.show()
        mujoco.mj_setState(env.model, env.data, snapshot.physics, _STATE)
        mujoco.mj_forward(env.model, env.data)
        # The forward pass moved the solver's warm start, which the next step must find unchanged.
        mujoco.mj_setState(env.model, env.data, snapshot.physics, _STATE)
        vars(env).update(snapshot.attributes)


class PlacementRanges(NamedTuple):
    """Where a family's `rand_vec` lies, and how its goal follows from it."""

    low: Floats
    high: Floats
    weights: Floats
    """Zeros and ones `(len(rand_vec), 3)`: the goal is `rand_vec @ weights + offset`."""
    offset: Floats
    shown: tuple[Floats, Floats]
    """The bounds to which observations clip the goal."""


@functools.cache
def layout(name: str) -> PlacementRanges:
    """Measured on two episodes, because a reset for each task would take MT50 half a minute."""
    scene, rng = Scene(name), np.random.RandomState(0)
    vectors = [draw(name, rng.uniform) for _ in range(2)]
    episodes = [Episode(scene, vector, False, 1) for vector in vectors]
    moved, size = episodes[1].goal - episodes[0].goal, len(vectors[0])
    weights = np.zeros((size, 3))
    for axis in range(3):
        follows = np.abs(vectors[1] - vectors[0] - moved[axis])[axis::3] < _NOISE
        if follows.any():
            weights[axis + 3 * np.flatnonzero(follows)[-1], axis] = 1
        elif abs(moved[axis]) > _NOISE:
            raise DependencyError(
                f"this version of Meta-World places the goal of {name} in a way that metabench does "
                "not know. Run `pip install metaworld==3.1.2`."
            )
    env = episodes[0].env
    box, offset = env._random_reset_space, episodes[0].goal - vectors[0] @ weights
    return PlacementRanges(
        box.low, box.high, weights, offset, (env.goal_space.low, env.goal_space.high)
    )


def draw(name: str, uniform: Callable[[Floats, Floats], Floats]) -> Floats:
    """The first `uniform(low, high)` that Meta-World keeps. It redraws a goal near the object."""
    with _scratch_lock:
        env = _scratch(name)
        box = env._random_reset_space
        return np.array(env.place(uniform(box.low, box.high) for _ in itertools.count()))


def accepts(name: str, rand_vec: Floats) -> bool:
    """Whether Meta-World would keep `rand_vec`. Given one that it would not, its reset hangs."""
    with _scratch_lock:
        try:
            _scratch(name).place(iter([rand_vec.copy()]))
        except _Refused:
            return False
    return True


class _Refused(ConfigError):
    """Meta-World asked for another `rand_vec`, and there is none."""


@functools.lru_cache(maxsize=2)
def _compiled(name: str) -> Any:
    return CLASSES[name]().model


@functools.lru_cache(maxsize=2)
def _scratch(name: str) -> Any:
    return _driven(name)(Scene(name).model)


class _Shortcuts:
    """Two of Meta-World's helpers with the same results, which otherwise take a third of a step."""

    data: Any
    _get_pos_objects: Callable[[], Floats]
    _get_quat_objects: Callable[[], Floats]

    def _get_curr_obs_combined_no_goal(self) -> Floats:
        body, frame = self.data.body, np.zeros(18)
        gap = np.linalg.norm(body("rightclaw").xpos - body("leftclaw").xpos)
        frame[:3], frame[3] = body("hand").xpos, min(float(gap) / _OPEN_GRIPPER, 1.0)
        positions = self._get_pos_objects().reshape(-1, 3)
        objects = frame[4:].reshape(2, 7)[: len(positions)]
        objects[:, :3], objects[:, 3:] = positions, self._get_quat_objects().reshape(-1, 4)
        return frame

    def touching_object(self, object_geom_id: int) -> bool:
        data = self.data
        contacts = zip(data.contact.geom.tolist(), data.contact.efc_address.tolist(), strict=True)
        own = [(geoms, row) for geoms, row in contacts if object_geom_id in geoms]
        return all(
            sum(data.efc_force[row] for geoms, row in own if pad in geoms) > 0
            for pad in (data.geom("leftpad_geom").id, data.geom("rightpad_geom").id)
        )


@functools.cache
def _driven(name: str) -> Any:
    class Driven(_Shortcuts, CLASSES[name]):  # type: ignore[misc, valid-type]
        """Meta-World's class on a given model, with a `rand_vec` that never comes from NumPy."""

        _last_rand_vec: Floats

        def __init__(self, model: Any) -> None:
            self._given_model = model
            self._candidates: Iterator[Floats] = iter(())
            self._settles = False
            super().__init__()

        def _initialize_simulation(self) -> tuple[Any, Any]:
            return self._given_model, mujoco.MjData(self._given_model)

        def place(self, candidates: Iterator[Floats]) -> Any:
            """Place the objects by the first acceptable candidate, without moving the hand."""
            self._candidates = candidates
            super().reset_model()
            return self._last_rand_vec

        def reset_model(self) -> Any:
            # A reset places everything twice, and throws the first simulation away. Only what the
            # first pass writes into the model counts, so its 250 physics steps are left out.
            self._candidates = iter([self._last_rand_vec])
            obs = super().reset_model()
            self._settles = True
            return obs

        def _reset_hand(self, steps: int = 50) -> None:
            super()._reset_hand(steps if self._settles else 0)

        def _get_state_rand_vec(self) -> Floats:
            if (rand_vec := next(self._candidates, None)) is None:
                raise _Refused(f"Meta-World never uses {self._last_rand_vec} as a task of {name}")
            self._last_rand_vec = rand_vec
            return rand_vec

    return Driven
