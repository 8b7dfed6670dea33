"""The adaptation loop, and the three ways in which a learner can adapt in it.

Scores of episodes are arrays `(3, rows, episodes)`: success at any step, at the last, and the return.
"""

from __future__ import annotations

import contextlib
import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from metabench._util.arrays import Bools, Floats, Ints
from metabench.envs.vector import make_vec
from metabench.errors import ConfigError, ProtocolError
from metabench.evaluation.hiding import without_tasks
from metabench.evaluation.options import Options
from metabench.evaluation.players import AgentPlayer
from metabench.evaluation.trials import MetaBatch, Schedule
from metabench.runtime.loop import EpisodeLoop
from metabench.runtime.policies import LoopAware, expert, pack
from metabench.runtime.replay import replay
from metabench.runtime.rollouts import Rollouts
from metabench.runtime.wrapping import EpisodeEnd, Memory
from metabench.samplers.sampler import Sampler
from metabench.tasks.keyed import key_of
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet
from metabench.verification.verifier import Verifier


def adapt_and_score(learner: Adaptation, schedule: Schedule) -> Iterator[Floats]:
    """For each meta-batch, the episodes after 0, 1, ... adaptation steps, and then the control's."""
    for batch in schedule:
        yield from learner.adapt_to(batch)
        yield learner.score()
        if learner.options.control:
            yield learner.control()


class Adaptation(contextlib.ExitStack, ABC):
    """A way of adapting. On exit, it closes the Samplers or environments that it opened.

    Attributes:
        name: what a result's protocol calls it.
        verified: whatever has a verifier's `report()` on the episodes that were run.
        diverged: how many of those episodes diverged.
    """

    name: str

    def __init__(
        self, tasks: TaskSet, rows: int, options: Options, sampling: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self.options = options
        self.verified: list[Sampler | Verifier] = []
        self.diverged = 0
        self._tasks, self._rows, self._sampling = tasks, rows, sampling
        self._samplers: dict[tuple[str, ...], Sampler] = {}

    def adapt_to(self, batch: MetaBatch) -> Iterator[Floats]:
        """Take all adaptation steps on a meta-batch, and yield the scores from before each."""
        self.start(batch)
        for step in range(self.options.adaptation_steps):
            yield self.adapt(step)

    def start(self, batch: MetaBatch) -> None:
        """Forget the last meta-batch, and take up this one."""
        self._batch = batch

    @abstractmethod
    def adapt(self, step: int) -> Floats:
        """Take an adaptation step, and return the scores of episodes from before it."""

    @abstractmethod
    def score(self) -> Floats:
        """The scores of the scored episodes."""

    @abstractmethod
    def control(self) -> Floats:
        """The scores without what the policy found out about the task."""

    def _sampler(self, purpose: str, envs_per_task: int, **changes: Any) -> Sampler:
        """Each purpose has its own random streams, so a control changes no other score."""
        if (name := (purpose, *changes)) not in self._samplers:
            seed = key_of("evaluation", purpose, self.options.seed)
            options = {**self._sampling, **changes}
            sampler = Sampler(self._tasks, self._rows, envs_per_task, seed=seed, **options)
            self._samplers[name] = self.enter_context(sampler)
            self.verified.append(sampler)
        return self._samplers[name]

    def _scores(self, rollouts: Rollouts) -> Floats:
        self.diverged += int(rollouts.diverged.sum())
        each = (rollouts.success, rollouts.final_success, rollouts.returns)
        return np.array([np.zeros_like(rollouts.returns) if x is None else x for x in each], float)


class ByFunction(Adaptation):
    """A function turns a policy and its rollouts into the next policy.

    Attributes:
        policy: that of the current meta-batch, as far as it has adapted.
    """

    name = "function"

    def __init__(self, adapt: Callable[[Any, Rollouts], Any], *settings: Any) -> None:
        super().__init__(*settings)
        self._function = adapt

    def start(self, batch: MetaBatch) -> None:
        super().start(batch)
        self.policy = _copy(batch.policy)

    def adapt(self, step: int) -> Floats:
        options = self.options
        episodes = options.episodes if options.demonstrations else options.adaptation_episodes
        rollouts = self._collect("adaptation", episodes, self._batch.tasks)
        before = self._scores(rollouts)
        if options.demonstrations:
            rollouts = self._demonstrations()
        given = without_tasks(rollouts) if options.hide_tasks else rollouts
        self.policy = self._function(self.policy, given)
        if self.policy is None:
            raise ConfigError("adapt(policy, rollouts) must return the adapted policy, got None")
        return before

    def score(self) -> Floats:
        return self._scores(self._collect("scoring", self.options.episodes, self._batch.tasks))

    def control(self) -> Floats:
        others = self._batch.other_tasks
        return self._scores(self._collect("control", self.options.episodes, others))

    def _collect(self, purpose: str, episodes: int, tasks: Sequence[Task]) -> Rollouts:
        return self._sampler(purpose, episodes).collect(self.policy, tasks, training=False)

    def _demonstrations(self) -> Rollouts:
        """An expert needs unwrapped observations, so its actions are replayed through the wrappers."""
        tasks, count = self._batch.tasks, self.options.demonstrations
        wrapped = self._sampler("demonstrations", count)
        if not wrapped.wrappers:
            return wrapped.collect(expert(tasks), tasks, training=False)
        physical = self._tasks.definitions[0].parameters
        randomize = {name: v for name, v in wrapped.lessons.items() if name in physical}
        bare = self._sampler("demonstrations", count, wrappers=[], randomize=randomize)
        return replay(bare.collect(expert(tasks), tasks, training=False), wrapped.collect)


class ByMemory(Adaptation):
    """A task's episodes are one trial in one environment, as recurrent policies need.

    Each scored episode continues from a copy of the adapted policy. That needs rows which end their
    adaptation together: a row that waits for others is still shown observations, which its memory
    takes in. Otherwise, and for policies that run in workers, each scored episode ends its own trial.
    """

    name = "trial"
    _can_branch = True

    def start(self, batch: MetaBatch) -> None:
        """Play the whole trials, since a policy must not wait between its adaptation steps."""
        super().start(batch)
        adapting, scored = self.options.adapting_episodes, self.options.episodes
        if not self.options.restore_memory:
            trials = [self._play("trial", adapting + scored)]
        else:
            may_branch = self._can_branch and adapting and scored > 1 and callable(batch.policy)
            branches = self._branch() if may_branch else None
            trials = branches or [self._play("trial", adapting + 1) for _ in range(scored)]
        self._trials = np.stack(trials, axis=-1)

    def adapt(self, step: int) -> Floats:
        # Only a step's first episode has not yet profited from that step.
        return self._trials[:, :, step * self.options.adaptation_episodes]

    def score(self) -> Floats:
        return self._trials[:, :, self.options.adapting_episodes :].reshape(3, self._rows, -1)

    def control(self) -> Floats:
        return np.dstack([self._play("control", 1) for _ in range(self.options.episodes)])

    def _play(self, purpose: str, episodes: int) -> Floats:
        return self._scores(self._collect(purpose, _copy(self._batch.policy), episodes))

    def _collect(self, purpose: str, policy: Any, episodes: int) -> Rollouts:
        sampler = self._sampler(purpose, 1)
        return sampler.collect(policy, self._batch.tasks, episodes, training=False)

    def _branch(self) -> list[Floats] | None:
        """Trials that share their adaptation, or None if the adapted policy cannot be copied."""
        sampler = self._sampler("trial", 1)
        before, adapting = sampler.state_dict(), _Resumable(_copy(self._batch.policy))
        rollouts = self._collect("trial", adapting, self.options.adapting_episodes)
        copies = []
        if np.ptp(rollouts.valid.sum(axis=(1, 2))) == 0 and adapting.copies_hold_memory():
            with contextlib.suppress(
                ConfigError
            ):  # It has taken up something that does not pickle.
                copies = [adapting.resumed() for _ in range(self.options.episodes)]
        if not copies:
            # The same adaptation must run again. A new one would favour some of its outcomes.
            sampler.load_state_dict(before)
            self._can_branch = False
            return None
        shared = self._scores(rollouts)
        return [np.dstack([shared, self._scores(self._collect("trial", c, 1))]) for c in copies]


class _Resumable(LoopAware):
    """A policy that a later collect can continue, together with its wrappers' memory."""

    def __init__(self, policy: Any, memories: list[Memory] | None = None) -> None:
        self._policy, self._is_resumed, self._memories = (
            policy,
            memories is not None,
            memories or [],
        )

    def resumed(self) -> _Resumable:
        return _Resumable(_copy(self._policy), copy.deepcopy(self._memories))

    def copies_hold_memory(self) -> bool:
        """False if the policy has a `reset`, and yet a copy is the same before and after it."""
        if not callable(getattr(self._policy, "reset", None)):
            return True
        try:
            probe = _copy(self._policy)
            adapted = pack(probe, "the policy", travels=False).data
            probe.reset()
            return pack(probe, "the policy", travels=False).data != adapted
        except ConfigError:
            return False

    def attach(self, loop: EpisodeLoop, slots: Ints) -> None:
        if self._is_resumed:
            for memory, saved in zip(loop.stack.memories, self._memories, strict=True):
                for name, values in saved.items():
                    memory[name][:] = values
        elif isinstance(self._policy, LoopAware):
            self._policy.attach(loop, slots)
        self._memories = loop.stack.memories

    def reset(self) -> None:
        if not self._is_resumed and callable(reset := getattr(self._policy, "reset", None)):
            reset()

    def on_episode_start(self, mask: Bools) -> None:
        if callable(notify := getattr(self._policy, "on_episode_start", None)):
            notify(mask)

    def __call__(self, obs: Any, rng: np.random.Generator) -> Any:
        return self._policy(obs, rng)


class ByAgent(Adaptation):
    """Calls an agent as Meta-World does, with one environment for each task.

    Unlike there, episodes do not end at success, and a slot that has finished its episodes shows
    the agent only zeros until the others have too.
    """

    name = "agent"

    def __init__(self, *settings: Any) -> None:
        super().__init__(*settings)
        options = dict(self._sampling)
        if options.pop("backend", "local") != "local" or options.pop("address", None):
            raise ConfigError("an agent for Meta-World's protocol runs here, so it cannot use Ray")
        if any(isinstance(wrapper, EpisodeEnd) for wrapper in options["wrappers"]):
            raise ConfigError(
                "Meta-World's protocol has no call that shows an agent an episode's last observation, "
                "as EpisodeEnd asks: leave that wrapper out, or pass a function policy(obs, rng)"
            )
        self._envs = self.enter_context(make_vec(self._tasks, self._rows, **options))
        self._verifier = Verifier(self._tasks)
        self.verified.append(self._verifier)
        self._started = 0

    def start(self, batch: MetaBatch) -> None:
        super().start(batch)
        self._seed: int | None = key_of("evaluation", "agent", self.options.seed, self._started)
        self._started += 1
        self._envs.set_task(batch.tasks)
        if hasattr(batch.policy, "init"):
            batch.policy.init()

    def adapt(self, step: int) -> Floats:
        before = self._play(self.options.adaptation_episodes, adapting=True)
        self._batch.policy.adapt()
        return before

    def score(self) -> Floats:
        return self._play(self.options.episodes, adapting=False)

    def control(self) -> Floats:
        self._envs.set_task(self._batch.other_tasks)
        return self.score()

    def _play(self, episodes: int, adapting: bool) -> Floats:
        restore = not adapting and self.options.restore_memory is not False
        agent = self._batch.policy
        player = AgentPlayer(self._envs, agent, episodes, self._verifier, adapting, restore)
        self._envs._play(player, episodes, self._seed)
        self._seed = None
        if (report := self._verifier.report()).violations:
            raise ProtocolError(str(report))
        self.diverged += player.diverged
        return player.scores


def _copy(policy: Any) -> Any:
    """So that whatever one meta-batch teaches a policy reaches neither the next nor the caller."""
    if isinstance(policy, Sequence):
        return [_copy(each) for each in policy]
    return pack(policy, "the policy", travels=False).unpack()
