"""A trial of the game in words. It is told observations alone, so it can reveal nothing else."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Array, Floats
from metabench._util.text import counted
from metabench.errors import ActionError, ConfigError
from metabench.families.lockbox import rules, scene
from metabench.families.lockbox.game import Game
from metabench.tasks.task_set import TaskSet

MAX_INVALID = 3
FILLER = 0
"""The action of a forfeited or finished episode. It is a part's, so it never opens the lid."""

_RULES = """\
You are opening a lockbox. It has a lid and {parts} parts: {names}. Each part is either at rest \
or thrown.

A try names one part, or the lid. A part that is free moves to its other position, and a lid \
that is free opens. One that is locked stays as it is. Either way, the try is spent.

The locks are hidden. A part has up to two, and the lid has one or two. Each lock depends on one \
other part. {locks} A part or the lid is free when all of its locks let go.

You have {episodes}. An episode has {tries} tries. It begins with all parts at rest, and \
ends when the lid opens or the tries are spent. The locks stay the same throughout, and the lid \
can always be opened within one episode's tries. Open it in as many episodes as you can.

Reply with one of these words: {words}. You may think aloud first, if the word stands alone on \
your last line.{limit}"""
_LOCKS = {
    False: "It lets go only while that part is thrown.",
    True: "Some locks let go only while that part is thrown, and others only while it is at rest.",
}
_BOXED = re.compile(r"\\boxed\{([^}]*)")


@dataclass
class Dialogue:
    """What is said to one player in one trial, and how the replies are read.

    Attributes:
        max_invalid: this many replies in a row that name no try forfeit the episode; None for no limit.
        solved: whether the lid opened, for each finished episode.
        invalid: how many replies in a row have named no try.
    """

    size: rules.Size
    trial: int
    max_invalid: int | None
    solved: tuple[bool, ...] = ()
    invalid: int = 0

    @classmethod
    def about(cls, tasks: object, trial: int | None, max_invalid: int | None) -> Dialogue:
        """A new dialogue, from a user's arguments."""
        if not isinstance(tasks, TaskSet):
            raise ConfigError(f"expected a set of the lockbox's tasks, got {tasks!r:.100}")
        if not isinstance(game := tasks.definitions[0], Game):
            raise ConfigError(
                f"only the tasks of mb.Lockbox(level='game') are played in words, got {game.name}'s"
            )
        if tasks.horizon < game.horizon:
            raise ConfigError(
                f"horizon={tasks.horizon} cuts short the tries that the text promises"
            )
        trial = game.size.trial if trial is None else arguments.integer("trial", trial)
        if max_invalid is not None:
            max_invalid = arguments.integer("max_invalid", max_invalid)
        return cls(game.size, trial, max_invalid)

    @property
    def words(self) -> tuple[str, ...]:
        """The reply that makes each action."""
        return (*scene.COLORS[: self.size.parts], "lid")

    @property
    def forfeited(self) -> bool:
        """Whether the player has lost the current episode by invalid replies."""
        return self.invalid == self.max_invalid

    @property
    def finished(self) -> bool:
        """Whether the trial's last episode has ended."""
        return len(self.solved) == self.trial

    def begin(self, obs: Floats) -> str:
        """An episode's start. The rules come before the first, and the wiring if it is shown."""
        if self.finished:
            raise ConfigError(
                f"the text promised {counted(self.trial, 'episode')}, but another begins: give "
                "TextAgent and mb.evaluate the same trial="
            )
        self.invalid, boards = 0, self._boards(obs)
        start = f"Episode {len(self.solved) + 1} of {self.trial}. {self._state(boards)}"
        first = [] if self.solved else [self._rules(), *self._shown_wiring(obs)]
        return "\n\n".join([*first, start])

    def read(self, reply: object) -> tuple[int | None, str]:
        """The action that a reply names, or else None and what to tell the player."""
        if not isinstance(reply, str):
            raise ActionError(f"a reply is a string, such as 'lid', got {reply!r:.100}")
        answer = (_BOXED.findall(reply) or reply.strip().splitlines() or [""])[-1]
        said = set(re.findall("[a-z]+", answer.lower()))
        named = [word for word in self.words if word in said]
        if len(named) == 1:
            self.invalid = 0
            return self.words.index(named[0]), ""
        self.invalid += 1
        fault = f"several tries ({', '.join(named)})" if named else "no part of this box"
        if self.forfeited:
            return None, f"Your answer names {fault}, so this episode is forfeited."
        return None, (
            f"Your answer names {fault}, and no try was spent. End your reply with a line that "
            f"holds one of these words: {', '.join(self.words)}."
        )

    def outcome(self, obs: Floats) -> str:
        """What the last try did, and the state that it left or the episode's end."""
        size, boards = self.size, self._boards(obs)
        row = int(boards[0, size.places["last_try"]].argmax())
        if rules.is_open(size, boards)[0]:
            return f"The lid opens! {self.end(solved=True)}"
        if boards[0, size.places["moved"]].all():
            place = "thrown" if boards[0, size.places["thrown"]][row] else "back at rest"
            told = f"The {scene.NAMES[row]} moves, and is {place}."
        else:
            told = f"The {self._name(row)} is locked, and does not move."
        if rules.is_over(size, boards)[0]:
            return f"{told} No tries are left. {self.end(solved=False)}"
        return f"{told} {self._state(boards)}"

    def end(self, solved: bool) -> str:
        """Count the episode, and say so."""
        self.solved += (solved,)
        text = f"Episode {len(self.solved)} is {'solved' if solved else 'lost'}."
        total = f"You solved {sum(self.solved)} of {counted(self.trial, 'episode')}."
        return f"{text}\n\n{total}" if self.finished else text

    def _boards(self, obs: Floats) -> Floats:
        """The observation's board `(1, width)`, if nothing has altered it."""
        size, obs = self.size, np.asarray(obs)
        if obs.shape == (size.width + size.rows * size.parts,):
            flags = np.delete(obs, size.places["tries_left"])
            if np.isin(flags, (-1, 0, 1)).all() and obs.any():
                return obs[None, : size.width]
        raise ConfigError(
            f"the text needs the {size.name} game's own observations, without wrappers or noise "
            f"that change them, got {obs!r:.200}"
        )

    def _name(self, row: int) -> str:
        return "lid" if row == self.size.parts else scene.NAMES[row]

    def _state(self, boards: Floats) -> str:
        thrown = np.flatnonzero(boards[0, self.size.places["thrown"]]).tolist()
        left = int(rules.tries_left(self.size, boards)[0])
        names = ", ".join(self.words[part] for part in thrown) or "nothing"
        return f"Thrown: {names}. {counted(left, 'try', 'tries')} left."

    def _rules(self) -> str:
        size, limit = self.size, ""
        if self.max_invalid:
            limit = (
                f" A reply that names no try spends none, but {self.max_invalid} in a row will "
                "forfeit the episode."
            )
        return _RULES.format(
            parts=size.parts,
            names=", ".join(f"the {name}" for name in scene.NAMES[: size.parts]),
            locks=_LOCKS[size.blockers],
            episodes=counted(self.trial, "episode"),
            tries=size.tries,
            words=", ".join(self.words),
            limit=limit,
        )

    def _shown_wiring(self, obs: Floats) -> list[str]:
        wiring = obs[self.size.width :].reshape(self.size.rows, self.size.parts)
        return [f"You are shown this box's locks.\n{describe(wiring)}"] if wiring.any() else []


def describe(wiring: Array) -> str:
    """A wiring `(parts + 1, parts)` as one sentence for each row."""
    names = [*scene.NAMES[: wiring.shape[1]], "lid"]
    lines = []
    for name, row in zip(names, wiring, strict=True):
        needs = [
            f"the {names[part]} is {'thrown' if row[part] > 0 else 'at rest'}"
            for part in np.flatnonzero(row).tolist()
        ]
        condition = f"free only while {' and '.join(needs)}" if needs else "always free"
        lines.append(f"The {name} is {condition}.")
    return "\n".join(lines)
