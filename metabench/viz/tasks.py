"""Plots of tasks: where their goals lie, where episodes went, and how often each was sampled."""

from __future__ import annotations

import itertools
import math
import numbers
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from metabench._util import arguments
from metabench._util.arrays import Floats
from metabench._util.text import counted
from metabench.benchmarks.benchmark import Benchmark
from metabench.errors import ConfigError
from metabench.runtime.rollouts import Rollouts
from metabench.tabletop import Puzzle, Tabletop
from metabench.tasks.family import BaseFamily
from metabench.tasks.kind import TaskKind
from metabench.tasks.registry import find_family
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet
from metabench.viz import plotting
from metabench.viz.cards import BAD
from metabench.wrappers.names import WrapperLike, as_wrappers
from metabench.wrappers.normalizers import NormalizeObservation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = {"train": "o", "test": "^"}
_DASHES = ("-", "--", ":", "-.")
_ROUNDING = 1e-3
"""How far outside its space an observation may lie after it was normalised in float32."""
_SQUARE = (4.4, 4.0)  # inches
_XYZ = ("x", "y", "z")
_MOST_ROW_LABELS = 16


def plot_goals(
    tasks: Benchmark | TaskSet,
    *,
    family: str | None = None,
    coordinates: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a benchmark's train and test goals, or those of one task set.

    Goals that are places are seen from above. Other goals are shown whole: one number along a line,
    two in a plane, and more as a heat map with a column for each task. For a puzzle whose goal is
    not a place, the numbers are its hidden parameters, such as each press of a code.

    Args:
        family: show only this family's goals.
        coordinates: show these two columns of `tasks.goals` instead. Physical parameters come last.
    """
    if not isinstance(tasks, Benchmark | TaskSet):
        raise ConfigError(f"expected a benchmark or a TaskSet, got a {type(tasks).__name__}")
    sides = [tasks.train_tasks, tasks.test_tasks] if isinstance(tasks, Benchmark) else [tasks]
    if family is not None:
        known = dict.fromkeys(name for side in sides for name in side.families)
        name = arguments.one_of("family", find_family(family).name, known)
        sides = [side[name] for side in sides if name in side.families]
    if not (sides := [side for side in sides if side]):
        raise ConfigError("the task set is empty, so there are no goals to plot")
    names, values = _goal_numbers(sides, coordinates)
    labels = [f"{side.split or 'goals'} ({len(side):,})" for side in sides]
    if len(names) > 2:
        return _heat_map(plotting.axes(ax), names, values, labels)

    ax = plotting.axes(ax, _SQUARE if len(names) == 2 else (5.0, 1.8))
    for side, goals, label in zip(sides, values, labels, strict=True):
        y = goals[:, 1] if len(names) == 2 else [label] * len(side)
        marker = _MARKERS.get(side.split or "", "o")
        ax.plot(goals[:, 0], y, linestyle="", marker=marker, markersize=5, alpha=0.8, label=label)
    if len(names) == 1:
        ax.set_xlabel(plotting.as_label(names[0]))
        ax.margins(y=0.5)
    else:
        _label_axes(ax, names)
        plotting.legend(ax, columns_above=2)
    return ax


def _goal_numbers(
    sides: list[TaskSet], coordinates: Sequence[int] | None
) -> tuple[list[str], list[Floats]]:
    """The names of the numbers to show, and each side's values `(tasks, numbers)`."""
    kinds = [kind for side in sides for kind in side.kinds]
    families = [kind.family for kind in kinds]
    if coordinates is None and all(map(_goal_is_place, families)) and families[0].goal_size > 1:
        coordinates = (0, 1)
    if coordinates is not None:
        columns = _columns(coordinates, min(kind.goal_size for kind in kinds))
        names = []
        for column in columns:
            first, *others = {_goal_names(kind)[column] for kind in kinds}
            names.append(f"goal[{column}]" if others else first)
        return names, [side.goals[:, columns] for side in sides]
    if len({kind.identity for kind in kinds}) == 1 and isinstance(families[0], Puzzle):
        names = [n for name, d in kinds[0].space.items() for n in _numbered(name, d.shape)]
        params = [side.params_at(np.arange(len(side))) for side in sides]
        return names, [
            np.hstack([own[n].reshape(len(own[n]), -1) for n in kinds[0].space]) for own in params
        ]
    if len({tuple(_goal_names(kind)) for kind in kinds}) > 1:
        choices = arguments.quoted(dict.fromkeys(family.name for family in families))
        raise ConfigError(f"these goals are of different kinds: choose family= from {choices}")
    return _goal_names(kinds[0]), [side.goals for side in sides]


def _goal_is_place(family: BaseFamily) -> bool:
    """Whether the goal is a point where the hand or the agent could be, and not a wind or a code."""
    part = _followed_part(family)
    if part is None or _size(family.observation_parts[part]) != family.goal_size:
        return False
    if isinstance(family, Tabletop):
        return family.scene.goal_marker
    return part == "hand.position" or "goal" in family.task_space


def _goal_names(kind: TaskKind) -> list[str]:
    """A name for each number of `task.goal`."""
    size = kind.family.goal_size
    own = _XYZ[:size] if _goal_is_place(kind.family) else _numbered("goal", (size,))
    return [*own, *kind.physics]


def _numbered(name: str, shape: tuple[int, ...]) -> list[str]:
    size = math.prod(shape)
    return [name] if size == 1 else [f"{name}[{number}]" for number in range(size)]


def _heat_map(ax: Axes, names: list[str], values: list[Floats], labels: list[str]) -> Axes:
    """A row for each number, on its own scale. Each side's tasks are sorted by their numbers."""
    table = np.vstack([own[np.lexsort(own.T[::-1])] for own in values])
    low, high = table.min(axis=0), table.max(axis=0)
    shares = (table - low) / np.where(high > low, high - low, 1)
    image = ax.imshow(shares.T, aspect="auto", interpolation="nearest", vmin=0, vmax=1)
    ax.figure.colorbar(image, ax=ax).set_ticks([0, 1], labels=["lowest", "highest"])
    rows = range(0, len(names), math.ceil(len(names) / _MOST_ROW_LABELS))
    ranges = [f"{names[row]}: {low[row]:.3g} to {high[row]:.3g}" for row in rows]
    ax.set_yticks(rows, map(plotting.as_label, ranges))
    edges = np.cumsum([0, *map(len, values)]) - 0.5
    ax.set_xticks((edges[:-1] + edges[1:]) / 2, labels)
    for edge in edges[1:-1]:
        ax.axvline(edge, color="white", linewidth=3)
    return ax


def plot_paths(
    rollouts: Rollouts | Mapping[str, Rollouts],
    *,
    wrappers: Sequence[WrapperLike] | None = None,
    part: str | None = None,
    coordinates: Sequence[int] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """Draw the hand's path in every episode, with a dot at its end.

    A star marks each goal that is a place.

    Args:
        rollouts: with `obs` `(tasks, episodes, horizon, obs_dim)`, or one task's part. Each task
            has a colour. In a mapping such as `{"before": before, "after": after}` each label has a
            line style or, if all show one task, a colour.
        wrappers: `sampler.wrappers`, to undo its normaliser. Its statistics must be those that the
            rollouts saw, so collect them with `training=False`.
        part: follow this named part of the observation, such as "object.position". By default it
            is the hand's position or, without a hand, a "position" of up to three numbers.
        coordinates: which two of its numbers to show. A part of one number is drawn against time.
    """
    normalizers = [w for w in as_wrappers(wrappers) if isinstance(w, NormalizeObservation)]
    groups = []
    for label, given in plotting.labelled(rollouts, "rollouts"):
        definition = _family_of(given)
        name = _chosen_part(definition, part)
        paths = _paths(given, definition, name, normalizers)
        groups.append((label, paths, _columns(coordinates, paths.shape[2]), given))
    if len({paths.shape[2] for _, paths, _, _ in groups}) > 1:
        raise ConfigError("these rollouts are of families whose paths differ in their dimensions")

    ax = plotting.axes(ax, _SQUARE)
    tasks = list(dict.fromkeys(task for *_, given in groups for task in given.tasks))
    ink = ax.xaxis.label.get_color()
    colours = dict(zip(tasks, plotting.colours(len(tasks)), strict=True)) if tasks[1:] else {}
    goals = {}
    for (label, paths, columns, given), dashes in zip(
        groups, itertools.cycle(_DASHES), strict=False
    ):
        count, length, size = paths.shape
        steps = np.broadcast_to(np.arange(length), (count, length))
        x, y = (steps, paths[..., 0]) if size == 1 else paths[..., columns].transpose(2, 0, 1)
        ends = given.valid.sum(axis=-1).ravel()
        style: dict[str, Any] = {
            "linewidth": 1,
            "alpha": 0.6,
            "linestyle": dashes if colours else "-",
        }
        colour = None  # With one task, each label takes the axes' next colour.
        for task, rows in zip(given.tasks, np.split(np.arange(count), len(given)), strict=True):
            for row in rows:
                (line,) = ax.plot(x[row], y[row], color=colours.get(task, colour), **style)
                colour = line.get_color()
            last = rows, ends[rows]
            ax.plot(x[last], y[last], "o", markersize=4, color=colour, zorder=3)
            family = task.definition
            if name.endswith("position") and size == family.goal_size and _goal_is_place(family):
                goals[tuple(task.goal[columns])] = colours.get(task, ink)
        if label is not None and colours:
            ax.plot([], [], color=ink, label=label, **style)
        elif label is not None:
            line.set_label(label)
    _mark_goals(ax, goals)
    if size == 1:
        ax.set(xlabel="step", ylabel=plotting.as_label(name))
    else:
        is_place = name.endswith("position") and size <= len(_XYZ)
        _label_axes(ax, [_XYZ[n] if is_place else f"{name}[{n}]" for n in columns])
    plotting.legend(ax, columns_above=3)
    return ax


def _mark_goals(ax: Axes, goals: Mapping[tuple[float, ...], Any]) -> None:
    """Each goal in its task's colour, under one entry of the legend."""
    ink, colours = ax.xaxis.label.get_color(), list(goals.values())
    if goals and len(next(iter(goals))) == 2:
        star: dict[str, Any] = {"marker": "*", "linestyle": "", "markersize": 13, "zorder": 4}
        x, y = np.transpose(list(goals))
        ax.plot(x, y, color=ink, label="goal", **star)
        if len(goals) > 1:
            ax.scatter(x, y, s=70, c=colours, marker="*", linewidths=0, zorder=5)
        return
    for number, ((goal,), colour) in enumerate(goals.items()):
        ax.axhline(goal, linestyle=":", color=colour, label=None if number else "goal")


def _family_of(rollouts: object) -> BaseFamily:
    if not isinstance(rollouts, Rollouts):
        raise ConfigError(
            'expected Rollouts, or a mapping such as {"before": before[0], "after": after[0]}, '
            f"got a {type(rollouts).__name__}"
        )
    if not rollouts.tasks:
        raise ConfigError("these rollouts have no tasks, so there are no paths to plot")
    for task in rollouts.tasks:
        if not isinstance(task, Task):
            raise ConfigError(f"register the family {task.family}, then load its rollouts again")
    return rollouts.tasks[0].definition


def _followed_part(family: BaseFamily) -> str | None:
    """The part of the observation that is a point in space. A cheetah's joints are not."""
    for name in ("hand.position", "position"):
        if name in family.observation_parts and _size(family.observation_parts[name]) <= len(_XYZ):
            return name
    return None


def _size(part: slice) -> int:
    return int(part.stop - part.start)


def _chosen_part(family: BaseFamily, part: str | None) -> str:
    if not family.observation_parts or not isinstance(family.observation_space, spaces.Box):
        raise ConfigError(f"{family.name} has no flat observation with `observation_parts`")
    if part is None and (part := _followed_part(family)) is None:
        raise ConfigError(
            f"{family.name} has no hand or position to follow: choose part= from "
            f"{arguments.quoted(family.observation_parts)}"
        )
    return arguments.one_of("part", part, family.observation_parts)


def _paths(
    rollouts: Rollouts, family: BaseFamily, part: str, normalizers: list[NormalizeObservation]
) -> Floats:
    """`(all episodes, horizon + 1, size)`, with NaN after each episode's end."""
    space, numbers = family.observation_space, family.observation_parts[part]
    assert isinstance(space, spaces.Box)
    valid = rollouts.valid.reshape(-1, rollouts.valid.shape[-1])
    seen = np.where(valid[..., None], rollouts.obs.reshape(*valid.shape, -1), np.nan)
    obs = np.pad(seen, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan)
    obs[np.arange(len(valid)), valid.sum(axis=1)] = rollouts.last_obs.reshape(len(valid), -1)
    for normalizer in reversed(normalizers):
        if (np.abs(obs[..., numbers]) >= normalizer.clip).any():
            raise ConfigError(f"{normalizer!r} has clipped {part}, so the paths cannot be restored")
        if normalizer.mean.size > obs.shape[2]:
            raise ConfigError(f"{normalizer!r} was not made for observations of {family.name}")
        obs = normalizer._restored(obs)
    obs = obs[..., : len(space.low)]  # Wrappers only append.
    if ((obs < space.low - _ROUNDING) | (obs > space.high + _ROUNDING)).any():
        raise ConfigError(
            f"these observations lie outside the space of {family.name}, so they are normalised. "
            "Collect them with training=False, and pass wrappers=sampler.wrappers."
        )
    return obs[..., numbers]


def _columns(coordinates: Sequence[int], size: int) -> list[int]:
    if size == 1:
        return [0]
    if np.shape(coordinates) != (2,) or not all(n in range(size) for n in coordinates):
        raise ConfigError(
            f"coordinates must be two numbers from 0 to {size - 1}, such as (0, 1), "
            f"got {coordinates!r}"
        )
    return [int(number) for number in coordinates]


def _label_axes(ax: Axes, names: list[str]) -> None:
    ax.set(xlabel=plotting.as_label(names[0]), ylabel=plotting.as_label(names[1]))
    if set(names) <= set(_XYZ):
        ax.set_aspect("equal", adjustable="datalim")


def plot_task_counts(sampled: Any, tasks: TaskSet | None = None, *, ax: Axes | None = None) -> Axes:
    """Show how often each task was sampled, with those outside the set in red after its own.

    Args:
        sampled: `Rollouts`, tasks or task ids, or lists of these. A row of rollouts counts once
            for each task that its environments reported.
        tasks: the set that they should come from, whose order the bars follow. Without it, the most
            frequent task comes first.
    """
    if tasks is not None and not isinstance(tasks, TaskSet):
        raise ConfigError(
            f"tasks must be a TaskSet, such as benchmark.train_tasks, got a {type(tasks).__name__}"
        )
    if not (counts := Counter(_ids(sampled))):
        raise ConfigError("there is nothing to plot: no task was sampled")
    ax = plotting.axes(ax, (6.0, 2.8))
    inside = [] if tasks is None else [counts.pop(each, 0) for each in tasks.ids.tolist()]
    others = sorted(counts.values(), reverse=True)
    if tasks is None:
        _bars(ax, 0, others, "C0", f"{counted(len(others), 'task')} seen")
    else:
        _bars(ax, 0, inside, "C0", f"{np.count_nonzero(inside):,} of the set's {len(tasks):,}")
        _bars(ax, len(inside), others, BAD, f"{len(others):,} outside the set")
    ax.set(xlabel="task", ylabel="times sampled")
    plotting.use_integer_ticks(ax.xaxis)
    plotting.use_integer_ticks(ax.yaxis)
    plotting.legend(ax, columns_above=2)
    return ax


def _bars(ax: Axes, first: int, counts: list[int], colour: str, label: str) -> None:
    if counts:  # One outline, because thousands of rectangles take seconds.
        edges = first - 0.5 + np.arange(len(counts) + 1)
        ax.stairs(counts, edges, fill=True, color=colour, label=label)


def _ids(sampled: Any) -> Iterator[int]:
    if isinstance(sampled, Rollouts):
        reported = sampled.env_info["task_id"][..., 0]
        for row in np.atleast_2d(reported):
            yield from set(row.tolist())
    elif isinstance(sampled, Task):
        yield sampled.id
    elif isinstance(sampled, numbers.Integral):
        yield int(sampled)
    elif isinstance(sampled, Iterable) and not isinstance(sampled, str | bytes | Mapping):
        for part in sampled:
            yield from _ids(part)
    else:
        raise ConfigError(f"expected Rollouts, tasks or task ids, but found {sampled!r:.100}")
