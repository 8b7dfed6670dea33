"""What an evaluation found, and its file."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from metabench._util import files, frames
from metabench._util.arrays import Floats, Ints
from metabench._util.notebook import HasCard
from metabench.errors import FormatError
from metabench.evaluation.caveats import broke_rules, caveats
from metabench.evaluation.intervals import Interval, mean

FORMAT = 2
"""The second adds the fields from `trials` on."""
MEASURES = ("success", "final_success", "mean_return")
HEADINGS = ("success", "final success", "mean return")


class Measured(NamedTuple):
    """Each task's means over its episodes, `(adaptation_steps + 1, tasks)`.

    The first two are None if a family has no notion of success.
    """

    success: Floats | None
    final_success: Floats | None
    mean_return: Floats

    def plain(self) -> dict[str, Any]:
        return {name: None if x is None else x.tolist() for name, x in self._asdict().items()}

    def task_means(self, counts: Sequence[int]) -> Measured:
        """From the scores of trials, of which each task has `counts` in a row."""
        starts = np.cumsum(counts) - counts
        means: Any = (x if x is None else np.add.reduceat(x, starts, axis=1) / counts for x in self)
        return Measured(*means)


class Trials(NamedTuple):
    """The scores of every trial, task by task, where some tasks had several.

    Attributes:
        counts: each task's number of trials.
        measured, control_measured: like a result's, with a column for each trial.
    """

    counts: tuple[int, ...]
    measured: Measured
    control_measured: Measured | None

    def plain(self) -> dict[str, Any]:
        control = self.control_measured and self.control_measured.plain()
        return {
            "counts": self.counts,
            "measured": self.measured.plain(),
            "control_measured": control,
        }


@dataclass(frozen=True)
class Scores:
    """Means over tasks, with 95% confidence intervals.

    Attributes:
        success: the share of episodes that were solved at any step; None if that is not defined.
        final_success: the share of episodes that were solved at their last step.
        mean_return: the mean of the episodes' returns, never normalised.
        success_interval, final_success_interval, mean_return_interval: the 95% confidence interval
            `(low, high)` of that score.
    """

    success: float | None
    success_interval: Interval | None
    final_success: float | None
    final_success_interval: Interval | None
    mean_return: float
    mean_return_interval: Interval

    def cells(self) -> list[str]:
        """The three measures as text, such as "62.0% [50.0%, 74.0%]"."""
        cells = dict.fromkeys(MEASURES, "not defined")
        for name, (value, low, high) in estimates(self).items():
            form = ".1%"
            if name == "mean_return":
                form = ".4g" if abs(value) < 1000 else ".0f"
            cells[name] = f"{value:{form}} [{low:{form}}, {high:{form}}]"
        return list(cells.values())

    def __str__(self) -> str:
        return ", ".join(map(" ".join, zip(MEASURES, self.cells(), strict=True)))


def plain(scores: Scores) -> dict[str, Any]:
    """The scores for JSON, which has no infinity: one task's return has the interval None."""
    unbounded = math.isinf(scores.mean_return_interval[0])
    return dataclasses.asdict(scores) | ({"mean_return_interval": None} if unbounded else {})


def estimates(scores: Scores) -> dict[str, tuple[float, float, float]]:
    """Each defined measure's value, and the low and high ends of its interval."""
    return {
        name: (getattr(scores, name), *getattr(scores, f"{name}_interval"))
        for name in MEASURES
        if getattr(scores, name) is not None
    }


def summarize(
    runs: Sequence[Result],
    step: int | None = -1,
    family: str | None = None,
    statistic: Callable[[Floats, Ints, bool, Ints | None], tuple[float, Interval]] = mean,
    part: str = "measured",
) -> Scores:
    """A statistic of the scores of comparable runs, after `step` adaptation steps or over all (None).

    Tasks are a sample of their family. But if they are all that there are, they are fixed, and their
    trials are the sample of a mean. (The middle half of the trials would be all 0 or all 1.)
    Lockboxes that were split off by structure are a sample of structures.
    """
    names = np.array(runs[0].families)
    chosen = np.full(len(names), True) if family is None else names == family
    trials = [run.trials for run in runs if run.trials and statistic is mean]
    sources: Sequence[Result | Trials] = runs
    if len(trials) == len(runs) and len({each.counts for each in trials}) == 1:
        counts = np.array(trials[0].counts)
        if counts[chosen].min() > 1:
            sources, names = trials, np.arange(len(names)).repeat(counts)
            chosen = chosen.repeat(counts)
    strata = np.unique(names[chosen], return_inverse=True)[1]
    clusters = None
    if any(run.structures for run in runs):
        labels = np.array([run.structures or run.task_ids for run in runs])
        clusters = np.unique(labels, return_inverse=True)[1].reshape(labels.shape)
    fields: dict[str, Any] = {}
    for name in MEASURES:
        fields[name] = fields[f"{name}_interval"] = None
        columns = [getattr(getattr(source, part), name) for source in sources]
        if columns[0] is not None:
            scores = np.array([x.mean(axis=0) if step is None else x[step] for x in columns])
            is_rate = name != "mean_return"
            fields[name], fields[f"{name}_interval"] = statistic(
                scores[:, chosen], strata, is_rate, clusters
            )
    return Scores(**fields)


def summarize_control(runs: Sequence[Result], family: str | None = None) -> Scores | None:
    """The mean scores of comparable runs' controls; None unless each has one."""
    if any(run.control_measured is None for run in runs):
        return None
    return summarize(runs, family=family, part="control_measured")


def control_name(protocol: dict[str, Any]) -> str:
    """What the control of this way of adapting is."""
    return "memory wiped" if protocol["adaptation"] == "trial" else "adapted on another task"


def adapt_sees_tasks(protocol: dict[str, Any]) -> bool:
    """Only a function `adapt` is ever given rollouts."""
    return protocol["adaptation"] == "function" and not protocol["hide_tasks"]


def _final_score(name: str) -> Any:
    return property(lambda result: getattr(result.curve[-1], name), doc=f"`curve[-1].{name}`.")


@dataclass(frozen=True, eq=False, repr=False)
class Result(HasCard):
    """The scores after the last adaptation step, with their parts and their provenance.

    Attributes:
        success: the share of the scored episodes that were solved at any step; None if the family
            has no notion of success.
        final_success: the share of the scored episodes that were solved at their last step. A blind
            sweep can achieve `success`, so base claims of adaptation on this.
        mean_return: the mean return of the scored episodes, never normalised.
        task_ids: the id of each evaluated task, `(tasks,)`.
        families: the family of each evaluated task, `(tasks,)`.
        measured: each task's `success`, `final_success` and `mean_return`, before adaptation and
            after each step of it, `(adaptation_steps + 1, tasks)`.
        fingerprint: the fingerprint of the evaluated task set.
        benchmark_fingerprint: the fingerprint of the benchmark that the set came from, or None.
        protocol: the settings on which the scores depend.
        seed: the seed of the evaluation, which picked its start states and noise.
        versions: the versions of Python and of the packages that ran the evaluation.
        report: the verifier's report on the evaluation, as `Report.to_dict` gives it.
        floor: for lockboxes, and puzzles under their standard physics, the success that no policy
            without memory of earlier episodes can exceed; otherwise None. The `rl2` wrapper is memory.
        explorer: beside a floor, the scripted explorer's final success at each point of `curve`,
            under this evaluation's noise and action repeat.
        control_measured: like `measured`, each `(1, tasks)`, if a control was scored.
        trials: each trial's scores, if the tasks of a whole space had several.
        floors: each family's own floor, by its name; empty without a floor.
        split: the split of the evaluated task set, such as "test".
        shared_families: the families in which train and test are the same tasks.
        trained_on: how many test tasks of the other families are training tasks too.
        own_wrappers: the class names of the wrappers that are not metabench's.
        diverged: how many episodes diverged, in adaptation, scoring and the control together.
        leaks: the scores that prove that the task leaked to the policy, each with its `family`,
            `score`, `rate` and `floor`.
        naive_explorer: like `explorer`, for the lockbox's explorer that knows nothing of wirings.
        optimum: for a trial on held-out small lockboxes, the best policy's `solved_episodes` over
            all of small. A sample's score can lie above it by chance.
        structures: for lockboxes that were split off by structure, a label of each task's. The
            intervals then treat the structures as the sample.
        success_interval, final_success_interval, mean_return_interval: the 95% confidence interval
            `(low, high)` of that score.
    """

    task_ids: tuple[int, ...]
    families: tuple[str, ...]
    measured: Measured
    fingerprint: str
    benchmark_fingerprint: str | None
    protocol: dict[str, Any]
    seed: int
    versions: dict[str, str]
    report: dict[str, Any]
    floor: float | None = None
    explorer: tuple[float, ...] | None = None
    control_measured: Measured | None = None
    trials: Trials | None = None
    floors: dict[str, float] = dataclasses.field(default_factory=dict)
    split: str | None = None
    shared_families: tuple[str, ...] = ()
    own_wrappers: tuple[str, ...] = ()
    diverged: int = 0
    trained_on: int = 0
    leaks: tuple[dict[str, Any], ...] = ()
    naive_explorer: tuple[float, ...] | None = None
    optimum: float | None = None
    structures: tuple[int, ...] | None = None

    success: ClassVar[float | None] = _final_score("success")
    success_interval: ClassVar[Interval | None] = _final_score("success_interval")
    final_success: ClassVar[float | None] = _final_score("final_success")
    final_success_interval: ClassVar[Interval | None] = _final_score("final_success_interval")
    mean_return: ClassVar[float] = _final_score("mean_return")
    mean_return_interval: ClassVar[Interval] = _final_score("mean_return_interval")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Leave out cached intervals, which an older method may have computed."""
        from metabench.evaluation.schema import upgraded

        state = state if "trials" in state else upgraded(state)
        names = {field.name for field in dataclasses.fields(self)} & state.keys()
        Result.__init__(self, **{name: state[name] for name in names})

    @property
    def ok(self) -> bool:
        """False if the verifier objected, or a leak is proven."""
        return not (broke_rules(self) or self.leaks)

    @property
    def caveats(self) -> tuple[str, ...]:
        """Everything that limits the score, in short sentences."""
        return caveats([self])

    @functools.cached_property
    def curve(self) -> list[Scores]:
        """The scores after 0, 1, ... adaptation steps."""
        return [summarize([self], step) for step in range(len(self.measured.mean_return))]

    @property
    def trial(self) -> int | None:
        """How many episodes each task had, if `curve` has a point for each one, as under `trial=`."""
        each = max(self.protocol["adaptation_episodes"], self.protocol["episodes"])
        return len(self.curve) if each == 1 and not self.protocol["demonstrations"] else None

    @functools.cached_property
    def whole_trial(self) -> Scores | None:
        """The means over all the episodes of a `trial`."""
        return summarize([self], step=None) if self.trial else None

    @property
    def solved_episodes(self) -> float | None:
        """How many episodes of a `trial` ended solved, on average."""
        share = self.whole_trial.final_success if self.whole_trial else None
        return None if share is None else share * len(self.curve)

    @functools.cached_property
    def control(self) -> Scores | None:
        """With `control=True`, the scores with the memory wiped, or after adapting on another task."""
        return summarize_control([self])

    @functools.cached_property
    def by_family(self) -> dict[str, Scores]:
        """The final scores of each family."""
        return {name: summarize([self], family=name) for name in dict.fromkeys(self.families)}

    @property
    def by_task(self) -> dict[int, dict[str, Any]]:
        """For each task id, its `family` and its final `success`, `final_success` and `mean_return`."""
        columns = self.measured._asdict().items()
        return {
            task: {"family": family}
            | {name: None if values is None else float(values[-1, at]) for name, values in columns}
            for at, (task, family) in enumerate(zip(self.task_ids, self.families, strict=True))
        }

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain data for JSON."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        if self.floor is None:
            del fields["floor"], fields["explorer"]
        for name in ("naive_explorer", "optimum", "structures"):
            if fields[name] is None:
                del fields[name]
        if (measured := fields.pop("control_measured")) and self.control:
            fields |= {"control": plain(self.control), "control_measured": measured.plain()}
        return {
            "format": FORMAT,
            **plain(self.curve[-1]),
            "ok": self.ok,
            "caveats": self.caveats,
            "curve": [plain(scores) for scores in self.curve],
            "by_family": {name: plain(scores) for name, scores in self.by_family.items()},
            "by_task": {str(task): scores for task, scores in self.by_task.items()},
            **fields,
            "measured": self.measured.plain(),
            "trials": self.trials and self.trials.plain(),
        }

    def to_frame(self, *, all_steps: bool = False) -> frames.DataFrame:
        """A pandas row for each task: `adaptation_step`, `task_id`, `family` and the three scores.

        Args:
            all_steps: add the rows of the earlier adaptation steps, from 0.
        """
        steps = np.arange(len(self.measured.mean_return))[0 if all_steps else -1 :]
        columns = {
            "adaptation_step": steps.repeat(len(self.task_ids)),
            "task_id": self.task_ids * len(steps),
            "family": self.families * len(steps),
        }
        measured = self.measured._asdict().items()
        scores = {name: np.nan if x is None else x[steps].ravel() for name, x in measured}
        return frames.frame(columns | scores)

    def save(self, path: files.PathLike) -> None:
        """Write `to_dict()` as JSON, atomically."""
        files.write_text(path, json.dumps(self.to_dict(), indent=2) + "\n")

    @classmethod
    def load(cls, path: files.PathLike) -> Result:
        """Read a file that `save` wrote, if its parts agree. Intervals are computed again."""
        from metabench.evaluation.schema import StoredResult, disagreements, upgraded

        document, source = files.read_document(path, "result", FORMAT), f"the result {path}"
        stored = files.validated(StoredResult, document, source)
        fields: dict[str, Any] = {
            name: tuple(v) if isinstance(v, list) else v for name, v in stored.model_dump().items()
        }
        fields |= {name: document[name] for name in ("protocol", "report")} | _arrays(fields)
        if trials := fields["trials"]:
            fields["trials"] = Trials(tuple(trials["counts"]), **_arrays(trials))
        result = cls(**(upgraded(fields) if document["format"] == 1 else fields))
        computed = result.to_dict()
        for name in (*MEASURES, "curve", "by_family", "by_task", "control"):
            for place in disagreements(document.get(name), computed.get(name), name):
                raise FormatError(f"{source} is damaged: {place} disagrees with the tasks' scores")
        return result

    def __repr__(self) -> str:
        verdict = [] if self.ok else ["NOT OK"]
        floor = [] if self.floor is None else [f"the floor is {self.floor:.1%}"]
        control = [f"{control_name(self.protocol)}: {self.control}"] if self.control else []
        trial = []
        if self.solved_episodes is not None and len(self.curve) > 1:
            best = "" if self.optimum is None else f", where the optimum is {self.optimum:.2f}"
            trial = [f"{self.solved_episodes:.2f} of {self.trial} episodes solved{best}"]
        text = "; ".join([*verdict, f"{self.curve[-1]}", *trial, *control, *floor, *self.caveats])
        return f"<Result on {len(self.task_ids)} tasks ({self.fingerprint}): {text}>"


def _arrays(stored: dict[str, Any]) -> dict[str, Any]:
    """The `measured` and `control_measured` of a file, or of its trials."""

    def measured(lists: dict[str, Any]) -> Measured:
        arrays: Any = (None if lists[name] is None else np.array(lists[name]) for name in MEASURES)
        return Measured(*arrays)

    return {
        part: stored[part] and measured(stored[part]) for part in ("measured", "control_measured")
    }
