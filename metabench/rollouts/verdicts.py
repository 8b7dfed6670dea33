"""Each rule's verdict on what a verifier has seen, and the words for it."""

from __future__ import annotations

from collections.abc import Mapping

from metabench.rollouts.infos import InfoStream
from metabench.rollouts.ledger import Ledger
from metabench.rollouts.report import BROKEN, NOT_CHECKED, PASSED, RULES

_HELD = {
    "assignment": "every slot reported the task that it was sent",
    "goal": "every task shows one goal",
    "episode": "no task changed inside an episode",
    "start": "every task shows one start state",
}


def verdicts(
    ledger: Ledger, count: int, infos: InfoStream, excuses: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Each rule's state and its explanation, given `count` distinct tasks.

    `excuses` say, for some rules, why the data could not be checked against them.
    """
    breaches, checked = _findings(ledger, count, infos)
    states, details = {}, {}
    for rule in RULES:
        if rule in breaches:
            states[rule], details[rule] = BROKEN, breaches[rule]
        elif rule in checked:
            states[rule], details[rule] = PASSED, _held(rule, ledger, count)
        else:
            states[rule], details[rule] = NOT_CHECKED, _lack(rule, ledger, count, infos, excuses)
    return states, details


def _findings(ledger: Ledger, count: int, infos: InfoStream) -> tuple[dict[str, str], set[str]]:
    """The breach of each broken rule, and the rules that were checked."""
    breaches, checked = dict(ledger.breaches), set(ledger.checked)
    if ledger.too_coarse:
        checked.discard("membership")
    if infos.followed and not infos.mixed:
        checked.add("episode")
        if infos.change:
            breaches.setdefault("episode", infos.change)
    if ledger.limit is not None and count:
        checked.add("budget")
        if count > ledger.limit:
            first = f"; the first too many is at {ledger.first_excess}"
            breaches["budget"] = (
                f"{'at least ' if ledger.lower_bound else ''}{count} unique tasks were seen, "
                f"but only {ledger.limit} are allowed{first if ledger.first_excess else ''}"
            )
    if len(ledger.outsiders) > 1 and ledger.reference:
        others = sum(ledger.outsiders.values())
        share = f", and {others} of those in the {ledger.reference.other_split} set"
        breaches["membership"] += (
            f". In all, {len(ledger.outsiders)} tasks are outside it{share if others else ''}"
        )
    return breaches, checked


def _held(rule: str, ledger: Ledger, count: int) -> str:
    if rule == "budget":
        least = "at least " if ledger.lower_bound else ""
        return f"{least}{count} seen, {ledger.limit} allowed"
    if rule == "membership" and ledger.reference:
        tasks, other = ledger.reference.tasks, ledger.reference.other_split
        if ledger.lookups:
            return f"every goal, at its printed precision, is in {tasks.describe()}"
        apart = other and ledger.reference.apart
        return f"every task is in {tasks.describe()}{f'; no {other} task' if apart else ''}"
    return _HELD[rule]


def _lack(
    rule: str, ledger: Ledger, count: int, infos: InfoStream, excuses: Mapping[str, str]
) -> str:
    if not count:
        return "the data has no task id and no goal"
    if rule == "episode" and infos.mixed:
        return "one slot's infos come from several environments: pass a list for each step"
    if rule == "membership" and ledger.too_coarse:
        return "the goals are printed too coarsely to tell the set's tasks from others"
    lacks = {
        "budget": "needs the task set or a maximum number of tasks",
        "membership": "needs goals, because the data's task ids are not metabench's"
        if ledger.reference
        else "needs the task set",
        "assignment": "the data does not say which task each slot was sent",
        "goal": "needs both task ids and goals",
        "episode": "the data does not show which steps belong to one episode",
        "start": "needs both task ids and start ids",
    }
    return excuses.get(rule, lacks[rule])
