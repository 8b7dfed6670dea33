"""Plots of tasks: where their goals lie, where episodes went, and how often each was sampled."""

from __future__ import annotations

import itertools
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
from metabench.tasks.family import BaseFamily
from metabench.tasks.registry import find_family
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet
from metabench.viz import drawing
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


def plot_goals(
    tasks: Benchmark | TaskSet,
    *,
    family: str | None = None,
    coordinates: Sequence[int] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """Scatter a benchmark's train and test goals, or those of one task set.

    Args:
        family: show only this family's goals.
        coordinates: which two of the goals' `(tasks, goal_size)` columns to show. Goals that are one
            number lie along a line. Physical parameters are the last columns.
    """
    if not isinstance(tasks, Benchmark | TaskSet):
        raise ConfigError(f"expected a benchmark or a TaskSet, got a {type(tasks).__name__}")
    sides = [tasks.train_tasks, tasks.test_tasks] if isinstance(tasks, Benchmark) else [tasks]
    if family is not None:
        known = dict.fromkeys(name for side in sides for name in side.families)
        name = arguments.one_of("family", find_family(family).name, known)
        sides = [side.replace(task for task in side if task.family == name) for side in sides]
    if not (sides := [side for side in sides if side]):
        raise ConfigError("the task set is empty, so there are no goals to plot")
    definition = sides[0].definitions[0]
    size = min(family.full_goal_size for side in sides for family in side.definitions)
    columns = _columns(coordinates, size)

    ax = drawing.axes(ax, _SQUARE if size > 1 else (5.0, 1.8))
    labels = [f"{side.split or 'goals'} ({len(side):,})" for side in sides]
    for side, label in zip(sides, labels, strict=True):
        x = side.goals[:, columns[0]]
        y = side.goals[:, columns[1]] if size > 1 else [label] * len(side)
        marker = _MARKERS.get(side.split or "", "o")
        ax.plot(x, y, linestyle="", marker=marker, markersize=5, alpha=0.8, label=label)
    if size == 1:
        ax.set_xlabel("goal" if definition.goal_size else definition.task_physics[0])
        ax.margins(y=0.5)
        return ax
    physics = dict(enumerate(definition.task_physics, definition.goal_size))
    is_place = _place(definition) is not None and physics.keys().isdisjoint(columns)
    _label_axes(ax, columns, "goal", is_place)
    if len({family.task_physics for side in sides for family in side.definitions}) == 1:
        for axis, column in zip((ax.xaxis, ax.yaxis), columns, strict=True):
            axis.set_label_text(drawing.plain(physics.get(column, axis.get_label_text())))
    drawing.legend(ax, columns_above=2)
    return ax


def plot_paths(
    rollouts: Rollouts | Mapping[str, Rollouts],
    *,
    wrappers: Sequence[WrapperLike] | None = None,
    part: str | None = None,
    coordinates: Sequence[int] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """Draw the hand's path in every episode, with a dot at its end and a star at its goal.

    Args:
        rollouts: with `obs` `(tasks, episodes, horizon, obs_dim)`, or one task's part. Each task
            has a colour. In a mapping such as `{"before": before, "after": after}` each label has a
            line style or, if all show one task, a colour.
        wrappers: `sampler.wrappers`, to undo its normaliser. Its statistics must be those that the
            rollouts saw, so collect them with `training=False`.
        part: follow this named part of the observation, such as "object.position". By default it
            is the hand's position or, without a hand, the "position" that the goal is a place for.
        coordinates: which two of its numbers to show. A part of one number is drawn against time.
    """
    normalizers = [w for w in as_wrappers(wrappers) if isinstance(w, NormalizeObservation)]
    groups = []
    for label, given in drawing.labelled(rollouts, "rollouts"):
        definition = _family_of(given)
        name = _chosen_part(definition, part)
        paths = _paths(given, definition, name, normalizers)
        groups.append((label, paths, _columns(coordinates, paths.shape[2]), given))
    if len({paths.shape[2] for _, paths, _, _ in groups}) > 1:
        raise ConfigError("these rollouts are of families whose paths differ in their dimensions")

    ax = drawing.axes(ax, _SQUARE)
    tasks = list(dict.fromkeys(task for *_, given in groups for task in given.tasks))
    ink = ax.xaxis.label.get_color()
    colours = dict(zip(tasks, drawing.colours(len(tasks)), strict=True)) if tasks[1:] else {}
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
            if name.endswith("position") and size == definition.goal_size:
                goals[tuple(task.goal[columns])] = colours.get(task, ink)
        if label is not None and colours:
            ax.plot([], [], color=ink, label=label, **style)
        elif label is not None:
            line.set_label(label)
    _mark_goals(ax, goals)
    if size == 1:
        ax.set(xlabel="step", ylabel=drawing.plain(name))
    else:
        _label_axes(ax, columns, name, is_place=name.endswith("position") and size <= 3)
    drawing.legend(ax, columns_above=3)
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


def _place(family: BaseFamily) -> str | None:
    """The part of the observation that lies in the goal's space. A cheetah's joints do not."""
    for name in ("hand.position", "position"):
        if (part := family.observation_parts.get(name)) is not None:
            return name if part.stop - part.start == family.goal_size <= 3 else None
    return None


def _chosen_part(family: BaseFamily, part: str | None) -> str:
    if not family.observation_parts or not isinstance(family.observation_space, spaces.Box):
        raise ConfigError(f"{family.name} has no flat observation with `observation_parts`")
    if part is None and (part := _place(family)) is None:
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


def _label_axes(ax: Axes, columns: list[int], name: str, is_place: bool) -> None:
    x, y = ("xyz"[column] if is_place else drawing.plain(f"{name}[{column}]") for column in columns)
    ax.set(xlabel=x, ylabel=y)
    if is_place:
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
    ax = drawing.axes(ax, (6.0, 2.8))
    inside = [] if tasks is None else [counts.pop(task.id, 0) for task in tasks]
    others = sorted(counts.values(), reverse=True)
    if tasks is None:
        _bars(ax, 0, others, "C0", f"{counted(len(others), 'task')} seen")
    else:
        _bars(ax, 0, inside, "C0", f"{np.count_nonzero(inside):,} of the set's {len(tasks):,}")
        _bars(ax, len(inside), others, BAD, f"{len(others):,} outside the set")
    ax.set(xlabel="task", ylabel="times sampled")
    drawing.use_integer_ticks(ax.xaxis)
    drawing.use_integer_ticks(ax.yaxis)
    drawing.legend(ax, columns_above=2)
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
