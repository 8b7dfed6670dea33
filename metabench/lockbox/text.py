"""The game for language agents: as an environment of strings, and as an agent to evaluate."""

from __future__ import annotations

import string
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Bools, Floats, Ints
from metabench.envs.single import Env
from metabench.errors import ConfigError, ResetNeeded
from metabench.families.lockbox import rules
from metabench.lockbox.dialogue import FILLER, MAX_INVALID, Dialogue
from metabench.tasks.task_set import TaskSet

_LONGEST_TEXT = 8192  # characters


class Text(gymnasium.Wrapper[str, str, Any, Any], gymnasium.utils.RecordConstructorArgs):
    r"""The lockbox's game in words: `reset` and `step` take and give strings.

    One episode of this environment is a whole trial on one box. `reset` gives the rules, and each
    `step` the outcome of one try. The reward is 1 whenever the lid opens, and `terminated` follows the
    trial's last episode. The text is made from the game's observation alone.

    A reply names a part by its colour, or says "lid", on its last line or in its last `\boxed{}`. Any
    other reply spends no try, and is answered with what was wrong. `info` has `task_id`, `invalid` for
    such a reply, and `solved`, a tuple with a flag for each finished episode.

    Args:
        env: from `mb.make` or an id, on the game level's tasks, and without a `trial` of its own. If
            it draws tasks, it does so only between trials.
        trial: the episodes of a trial; by default the size's own, which is 5, 8 or 16.
        max_invalid: this many invalid replies in a row forfeit the episode. None sets no limit.

    Attributes:
        observation_space: the space of the texts that `reset` and `step` return.
        action_space: the space of the replies that `step` takes.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        trial: int | None = None,
        *,
        max_invalid: int | None = MAX_INVALID,
    ) -> None:
        if not isinstance(inner := getattr(env, "unwrapped", None), Env):
            raise ConfigError(
                f"Text needs one environment, as from mb.make(tasks), got {env!r:.100}"
            )
        if inner.trial is not None:
            raise ConfigError(
                "Text runs the trials itself, so make the environment without trial=, and call "
                f"Text(env, trial={inner.trial})"
            )
        gymnasium.utils.RecordConstructorArgs.__init__(self, trial=trial, max_invalid=max_invalid)
        super().__init__(env)
        self._game = env
        self._inner, self._blank = inner, Dialogue.about(inner.tasks, trial, max_invalid)
        self._dialogue: Dialogue | None = None
        self.observation_space = gymnasium.spaces.Text(_LONGEST_TEXT, charset=string.printable)
        self.action_space = gymnasium.spaces.Text(_LONGEST_TEXT, charset=string.printable)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        """Begin a trial, on the box that the environment's own `reset` picks. Returns the rules."""
        obs, _ = self._game.reset(seed=seed, options=options)
        self._dialogue = dialogue = replace(self._blank)
        return dialogue.begin(obs), self._info(dialogue, invalid=False)

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        """Make the try that the reply `action` names. Returns its outcome in words."""
        if (dialogue := self._dialogue) is None or dialogue.finished:
            raise ResetNeeded("no trial is running: call reset() first")
        ended = len(dialogue.solved)
        row, text = dialogue.read(action)
        if row is not None:
            text = dialogue.outcome(self._game.step(row)[0])
        elif dialogue.forfeited:
            text += f" {dialogue.end(solved=False)}"
        reward = float(sum(dialogue.solved[ended:]))
        if len(dialogue.solved) > ended:
            self._finish_episode()
            if not dialogue.finished:
                with self._inner._live_loop.keeping_tasks():
                    text += f"\n\n{dialogue.begin(self._game.reset()[0])}"
        return text, reward, dialogue.finished, False, self._info(dialogue, invalid=row is None)

    def _finish_episode(self) -> None:
        """Take the game's closing step, after any tries that were forfeited."""
        terminated = truncated = False
        while not (terminated or truncated):
            _, _, terminated, truncated, _ = self._game.step(FILLER)

    def _info(self, dialogue: Dialogue, invalid: bool) -> dict[str, Any]:
        return {"task_id": self._inner.task.id, "solved": dialogue.solved, "invalid": invalid}


@dataclass
class _Player:
    """One slot's dialogue, and all that has been said in it."""

    dialogue: Dialogue
    prompt: str = ""

    def copy(self) -> _Player:
        return _Player(replace(self.dialogue), self.prompt)

    def act(self, obs: Floats, reply: Callable[[str], str]) -> int:
        dialogue, size = self.dialogue, self.dialogue.size
        if not obs.any():  # The slot waits for others to finish their episodes.
            return FILLER
        if not obs[size.places["last_try"]].any():
            self._say(dialogue.begin(obs))
        elif not dialogue.forfeited:
            self._say(dialogue.outcome(obs))
        while not (dialogue.forfeited or rules.is_over(size, obs[None])[0]):
            row, text = dialogue.read(answer := reply(self.prompt))
            self._say(f"> {answer}")
            if row is not None:
                return row
            self._say(f"{text} {dialogue.end(solved=False)}" if dialogue.forfeited else text)
        return FILLER

    def _say(self, text: str) -> None:
        self.prompt += f"{text}\n\n"


class TextAgent:
    """Lets `mb.evaluate(agent, tasks, trial=n)` score a function from a prompt to a reply.

    The prompt is the trial so far: the texts of `Text`, with each earlier reply after a "> ". The
    function is never copied, so it may hold a client, a lock or a model. It must not remember one call
    in the next, since the calls of many trials alternate.

    Args:
        reply: `reply(prompt)` returns a string, which is read as by `Text`.
        tasks: the game level's tasks. Only their size is used.
        trial: as given to `mb.evaluate`, since the rules state it; by default the size's own.
        max_invalid: this many invalid replies in a row forfeit the episode.
        concurrency: how many threads call `reply` at once, each for another trial.
    """

    def __init__(
        self,
        reply: Callable[[str], str],
        tasks: TaskSet,
        trial: int | None = None,
        *,
        max_invalid: int = MAX_INVALID,
        concurrency: int = 1,
    ) -> None:
        if not callable(reply):
            raise ConfigError(
                f"reply must be a function from a prompt to a string, got {reply!r:.100}"
            )
        self._blank = Dialogue.about(tasks, trial, arguments.integer("max_invalid", max_invalid))
        self._reply, self._concurrency = reply, arguments.integer("concurrency", concurrency)
        self.init()

    def init(self) -> None:
        """Forget all trials. This and the other methods are Meta-World's protocol for agents."""
        self._players: dict[int, _Player] = {}
        self._adapted: dict[int, _Player] = {}

    def adapt_action(self, obs: Floats) -> tuple[Ints, dict[str, Any]]:
        """Each slot's next try `(slots,)`, in an episode before the last."""
        return self.eval_action(obs), {}

    def step(self, timestep: Any) -> None:
        """Nothing is left to note, since the next observation shows the outcome."""

    def adapt(self) -> None:
        """Keep the trials so far, for scored episodes to continue from."""
        self._adapted = {slot: player.copy() for slot, player in self._players.items()}

    def reset(self, env_mask: Bools) -> None:
        """Take the slots of the mask `(slots,)` back to where `adapt` left them."""
        for slot in np.flatnonzero(env_mask).tolist():
            self._players[slot] = self._adapted.get(slot, _Player(self._blank)).copy()

    def eval_action(self, obs: Floats) -> Ints:
        """Each slot's next try `(slots,)`."""
        if not isinstance(obs, np.ndarray):
            raise ConfigError("the text needs the game's own observations: leave Pixels out")
        for slot in range(len(self._players), len(obs)):
            self._players[slot] = _Player(replace(self._blank))

        def act(slot: int) -> int:
            return self._players[slot].act(obs[slot], self._reply)

        if self._concurrency == 1:  # Some clients work only in the thread that made them.
            return np.array([act(slot) for slot in range(len(obs))])
        with ThreadPoolExecutor(self._concurrency) as pool:
            return np.array(list(pool.map(act, range(len(obs)))))
