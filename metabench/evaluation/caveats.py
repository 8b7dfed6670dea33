"""What limits a score, in sentences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from metabench._util.text import counted
from metabench.verification.report import BROKEN

if TYPE_CHECKING:
    from metabench.evaluation.result import Result


def caveats(runs: Sequence[Result]) -> tuple[str, ...]:
    """What a reader of the scores of comparable runs must know, the gravest first."""
    first, protocol = runs[0], runs[0].protocol
    leaks = [
        f"a leak is proven: {leak['score']} solves {leak['rate']:.1%} of {leak['family']}, whose "
        f"floor is {leak['floor']:.1%}"
        for run in runs
        for leak in run.leaks
    ]
    shared, diverged = first.shared_families, sum(run.diverged for run in runs)
    where = "" if set(shared) == set(first.families) else f" in {', '.join(shared)}"
    seer = "adapt" if protocol["adaptation"] == "function" else "the policy"
    restored = {run.protocol.get("restore_memory", False) for run in runs}
    sampled = "trials" if first.trials and min(first.trials.counts) > 1 else "tasks"
    if first.structures:
        sampled = counted(len(set(first.structures)), "structure")
    repeat = protocol["action_repeat"]
    applies = {
        "the verifier objected": any(broke_rules(run) for run in runs),
        f"{seer} could see the tasks": not all(run.protocol["hide_tasks"] for run in runs),
        f"train and test are the same tasks{where}": shared,
        f"the training tasks include {first.trained_on} of the scored ones": first.trained_on,
        "the scored tasks are training tasks": first.split == "train" and (where or not shared),
        f"the user's own wrappers ran: {', '.join(first.own_wrappers)}": first.own_wrappers,
        f"{counted(diverged, 'episode')} diverged and scored as unsolved": diverged,
        "adapt was given the expert's demonstrations": protocol["demonstrations"],
        "the observations show the goal": protocol["goal_visible"],
        "a policy with memory may have adapted across the scored episodes": False in restored,
        "the agent must restore its own memory between scored episodes": None in restored,
        f"each action was held for {repeat} steps": repeat > 1,
        f"with one seed, the intervals cover {sampled} only": len(runs) == 1,
        "with one task, the intervals cover seeds only": len(first.task_ids) == 1 < len(runs),
    }
    return (*dict.fromkeys(leaks), *(text for text in applies if applies[text]), *repeats(runs))


def repeats(runs: Sequence[Result]) -> Iterator[str]:
    """A message for each result that has the seed and all the scores of an earlier one."""
    seen: dict[object, int] = {}
    for number, run in enumerate(runs):
        scores = (None if values is None else values.tobytes() for values in run.measured)
        if (first := seen.setdefault((run.fingerprint, run.seed, *scores), number)) != number:
            yield f"results {first} and {number} are the same, so that run counts twice"


def broke_rules(run: Result) -> bool:
    """Whether the verifier objected."""
    return BROKEN in run.report["rules"].values()
