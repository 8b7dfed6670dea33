"""The base of the tabletop families."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Hashable, Mapping
from types import MappingProxyType

from gymnasium import spaces

from metabench._util import arguments
from metabench._util.arrays import Array, Bools, Floats
from metabench.errors import ConfigError
from metabench.sim.physics import PHYSICS_PARAMETERS
from metabench.sim.tabletop import robot
from metabench.sim.tabletop.appearance import CAMERAS, VISUAL_PARAMETERS
from metabench.sim.tabletop.checks import check_family, goal_size
from metabench.sim.tabletop.scene import Scene, region
from metabench.sim.tabletop.simulator import TabletopSimulator
from metabench.sim.tabletop.state import POINT, Fit, Layout, Seen, State, shared_layout
from metabench.tasks.distributions import Uniform
from metabench.tasks.family import BaseFamily, Parameter, Params, PixelSupport, Settings, Simulator
from metabench.tasks.keyed import Draws

_SCALE = Parameter("multiplier of the free objects' size", 1.0, low=0.1, high=3.0)


class Tabletop(BaseFamily):
    """A gripper, a scene, and something to achieve in it.

    Declare `scene` and `task_space`, and write `reward`. Every method works on `n` slots at once.
    A mixed batch calls a static `reward` or `success` only once for all the families that share it.

    Attributes:
        scene: what stands on the table.
        tolerance: how near to the goal counts as there, in metres.
        hand_start: the hand starts in the middle of this region or, under `random_init`, anywhere
            in it.
        workspace: a region that the hand cannot leave; by default, nearly all of the table.
        start_opening: how far the fingers start open, from 0 to 1. Below 1, they start squeezing.
        substeps: the physics steps of 12.5 ms that one action lasts.
        signals: the arrays of the family's own state that are observed too, with the size of each.
            Their values lie between -1 and 1. "time_left" needs no state: it falls from 1 to 0.
        min_objects: the observation has room for at least this many objects, so that families with
            fewer can share a benchmark with others.
    """

    scene: Scene
    tolerance: float = 0.05
    fit: Fit = Fit()
    hand_start: Uniform = region(x=(-0.05, 0.05), y=(0.55, 0.65), z=(0.17, 0.23))
    workspace: Uniform | None = None
    start_opening: float = 1.0
    substeps: int = 1
    signals: Mapping[str, int] = MappingProxyType({})
    min_objects: int = 2

    horizon = 200
    physics_in_task_space = True
    action_space = spaces.Box(-1.0, 1.0, (4,))
    render_modes = ("rgb_array", "depth_array")
    cameras = tuple(CAMERAS)

    @staticmethod
    @abstractmethod
    def reward(s: State) -> Floats:
        """How near each slot is to success, from 0 to 1, `(n,)`.

        A step earns 8 times this, or 10 if it is a success.
        """

    @staticmethod
    def success(s: State) -> Bools:
        """Whether each slot is solved, `(n,)`. By default: the first object is at the goal."""
        return s.way_left < s.tolerance

    def start(self, task: Params, draws: Draws | None) -> Mapping[str, Array]:
        """The family's own state at an episode's start, as arrays `(n, ...)`; by default none.

        Each becomes an attribute of `State`. `draws` is None unless `random_init`. Four names act
        on the physics: "locks", shaped like `State.joints`, holds those joints where they are;
        "centers", shaped likewise, is where their springs return to, and moves their limits along;
        "forces" `(n, objects, 3)` pushes objects, in N; and "frictions" `(n, objects)` multiplies
        the `friction` of loose ones.
        """
        return {}

    def update(self, s: State) -> Mapping[str, Array]:
        """New values `(n, ...)` for some of the family's own state, after each physics step."""
        return {}

    def solve(self, s: Seen) -> Floats:
        """The expert's actions `(n, 4)`. A family need not have one."""
        raise ConfigError(f"the family {self.name} has no expert: it defines no `solve` method")

    def expert(self, obs: Array, task: Params) -> Array:
        """What `solve` makes of observations `(n, obs_dim)`, within the action space."""
        seen = self.seen(obs)
        vars(seen).update(task=task, goal=self.goal(task))
        return self.solve(seen).clip(-1.0, 1.0)

    def seen(self, obs: Array) -> Seen:
        """Observations `(n, obs_dim)` by name, as the skills take them. A hidden goal is zero."""
        seen = Seen(self.layout.views(obs.astype(float)))
        vars(seen).update(substeps=self.substeps)
        return seen

    @property
    def has_expert(self) -> bool:
        """Whether `solve` or `expert` is defined."""
        return (type(self).solve, type(self).expert) != (Tabletop.solve, Tabletop.expert)

    @property
    def has_update(self) -> bool:
        return type(self).update is not Tabletop.update

    @property
    def has_own_success(self) -> bool:
        """Whether the family defines `success` itself."""
        return type(self).success is not Tabletop.success

    @property
    def joint_count(self) -> int:
        """The width of `State.joints`."""
        return self.layout.objects + len(self.scene.unobserved)

    @functools.cached_property
    def layout(self) -> Layout:
        if not isinstance(scene := getattr(self, "scene", None), Scene):
            raise ConfigError(f"the family {self.name} must declare `scene = Scene(...)`")
        if not isinstance(self.signals, Mapping):
            raise ConfigError(f"the signals of {self.name} must map names to sizes")
        signals = tuple(
            (name, arguments.integer(f"the size of the signal {name!r} of {self.name}", size))
            for name, size in self.signals.items()
        )
        least = arguments.integer(f"min_objects of {self.name}", self.min_objects, minimum=2)
        goal = POINT if scene.goal_marker else goal_size(self)
        return shared_layout(max(len(scene.observed), least), signals, goal)

    @property
    def observation_space(self) -> spaces.Box:  # type: ignore[override]
        """The hand, the objects, both as they were one step ago, the goal, and the signals."""
        return self.layout.space

    @property
    def observation_parts(self) -> Mapping[str, slice]:  # type: ignore[override]
        """The slice of the observation in which each named part lies, such as "hand.position"."""
        return self.layout.parts

    @property
    def parameters(self) -> Mapping[str, Parameter]:  # type: ignore[override]
        """What `randomize=` and `physics=` may vary."""
        return {**PHYSICS_PARAMETERS, "scale": _SCALE} if self.scene.loose else PHYSICS_PARAMETERS

    @property
    def pixel_support(self) -> PixelSupport:  # type: ignore[override]
        """What `Pixels` keeps of the state, its default camera, and the visual parameters."""
        parts = ("hand", "previous.hand", "goal", *self.signals)
        return PixelSupport(parts, "close", ray_cast=True, parameters=VISUAL_PARAMETERS)

    @property
    def render_fps(self) -> float:  # type: ignore[override]
        """The actions in a second."""
        return 1 / (robot.TIMESTEP * self.substeps)

    @property
    def simulator_key(self) -> Hashable:
        return (self.layout, self.substeps)

    def simulator(self, settings: Settings) -> Simulator:
        return TabletopSimulator(self.layout, self.substeps, settings)

    def check(self) -> None:
        check_family(self)
