"""Evaluation is tested with scripted agents whose true scores are known."""

import json

import numpy as np
import pytest

import metabench as mb
from tests.runtime.test_action_repeat import blinking
from tests.runtime.test_divergence import fragile

BENCHMARK = mb.ML1("point-nav", horizon=12)
TASKS = BENCHMARK.test_tasks
SEEING = {"hide_tasks": False}


def still(obs, rng):
    return np.zeros((*obs.shape[:-1], 2))


def peek(policy, rollouts):
    """Adapts perfectly in one step."""
    return [mb.expert(task) for task in rollouts.tasks]


def solving(count, tasks=TASKS):
    return [mb.expert(task) if index < count else still for index, task in enumerate(tasks)]


class Agent:
    """Written for Meta-World's protocol. Once adapted it solves the goals far to the right."""

    def __init__(self):
        self.calls, self.episodes = [], 0

    def init(self):
        self.calls.append("init")
        self.adapted = False

    def adapt_action(self, observations):
        return np.zeros((len(observations), 2)), {"log_prob": np.zeros(len(observations))}

    def step(self, timestep):
        assert set(timestep.aux_policy_outputs) == {"log_prob"}
        self.episodes += timestep.truncated.sum()

    def adapt(self):
        self.calls.append("adapt")
        self.adapted = True

    def reset(self, env_mask):
        assert env_mask.dtype == bool

    def eval_action(self, observations):
        position, goal = observations[:, :2], observations[:, 2:4]
        return (10 * (goal - position)).clip(-1, 1) * (self.adapted & (goal[:, :1] > 0.3))


@pytest.mark.parametrize("meta_batch_size", [None, 7, 64])
def test_short_successful_episodes_count_no_more_than_long_failures(meta_batch_size):
    result = mb.evaluate(solving(5), TASKS, adaptation_steps=0, meta_batch_size=meta_batch_size)
    assert result.success == result.final_success == pytest.approx(0.1)
    assert [scores["success"] for scores in result.by_task.values()] == [1] * 5 + [0] * 45
    assert result.by_task[TASKS[9].id]["mean_return"] == pytest.approx(
        -12 * np.hypot(*TASKS[9].goal)
    )
    assert 0 < result.success_interval[0] < 0.1 < result.success_interval[1] < 0.22


def test_the_curve_shows_each_adaptation_step():
    shapes = []

    def adapt(policy, rollouts):
        shapes.append(rollouts.valid.shape)
        return still if len(shapes) == 1 else peek(policy, rollouts)

    result = mb.evaluate(
        still, TASKS, adapt, adaptation_steps=2, adaptation_episodes=4, **SEEING, workers=1
    )
    assert [scores.success for scores in result.curve] == [0, 0, 1]
    assert shapes == [(50, 4, 12)] * 2
    assert (result.report["ok"], result.report["unique_tasks"]) == (True, 50)


def test_success_at_any_step_and_at_the_last_are_told_apart_by_family():
    tasks = mb.ML1("reach", horizon=90).test_tasks[:3] + mb.ML1("push", horizon=90).test_tasks[:2]
    expert = mb.expert(tasks)

    class Leaves:
        steps = 0

        def __call__(self, obs, rng):
            self.steps += 1
            return (
                expert(obs) * (np.arange(5) < 3)[:, None, None]
                if self.steps < 60
                else obs[..., :4] * 0 + 1
            )

    result = mb.evaluate(Leaves(), tasks, adaptation_steps=0, episodes=1)
    assert (result.success, result.final_success) == (pytest.approx(0.6), 0)
    assert {name: s.success for name, s in result.by_family.items()} == {
        "reach-v1": 1,
        "push-v1": 0,
    }


def test_nothing_learned_reaches_other_tasks_or_the_caller():
    class Learner:
        lessons = 0
        __call__ = staticmethod(still)

    def adapt_in_place(policy, rollouts):
        found.append(policy.lessons)
        policy.lessons += 1
        return policy

    found, learner = [], Learner()
    mb.evaluate(learner, TASKS, adapt_in_place, adaptation_steps=2, meta_batch_size=20)
    assert (found, learner.lessons) == ([0, 1] * 3, 0)


def test_without_adapt_all_episodes_are_one_trial():
    class PullsWellAfterFourEpisodes:
        def reset(self):
            self.episodes = 0

        def __call__(self, obs, rng):
            self.episodes += obs[..., -1]
            return np.where(self.episodes >= 4, obs[..., :5].argmax(-1), obs[..., :5].argmin(-1))

    tasks = mb.MT1("bandit", pulls=3).train_tasks
    result = mb.evaluate(PullsWellAfterFourEpisodes(), tasks, None, 2, 2, wrappers=["rl2"])
    assert [scores.success for scores in result.curve] == [0, 0, 1]
    result = mb.evaluate(PullsWellAfterFourEpisodes(), tasks, wrappers=["rl2"])
    assert [scores.success for scores in result.curve] == [0, 1], "point 0 is before any adapting"


def test_an_agent_for_meta_worlds_protocol_gets_its_true_score():
    agent, tasks = Agent(), TASKS.replace(goal_visible=True)
    result = mb.evaluate(agent, tasks, meta_batch_size=25)
    solved = tasks.goals[:, 0] > 0.3
    same = [mb.expert(task) if easy else still for task, easy in zip(tasks, solved, strict=True)]
    assert 0 < result.success == result.final_success == pytest.approx(solved.mean())
    assert result.mean_return == pytest.approx(mb.evaluate(same, tasks).mean_return)
    assert result.curve[0].success == 0
    assert (agent.calls, agent.episodes) == (["init", "adapt"] * 2, 500)
    assert result.report["rules"]["assignment"] == "passed"


@pytest.mark.parametrize("policy", [still, Agent()])
def test_normalisers_and_lessons_are_frozen(policy):
    criteria = mb.CompletionCriteria("progress", 0.0)
    curriculum = mb.Curriculum([mb.Lesson("a", 0.0, criteria), mb.Lesson("b", 0.1)])
    normalizer = mb.wrappers.NormalizeObservation()
    mb.make_vec(BENCHMARK.train_tasks, 3, wrappers=[normalizer]).reset()
    result = mb.evaluate(
        policy, TASKS, wrappers=[normalizer], randomize={"action_noise": curriculum}
    )
    assert (normalizer.count, normalizer.frozen) == (3, False)
    assert result.mean_return == pytest.approx(-12 * np.hypot(*TASKS.goals.T).mean())
    assert result.protocol["randomize"] == {"action_noise": "Constant(value=0.0)"}


def test_a_family_without_success_has_none():
    tasks = mb.ML1("cheetah-vel", horizon=3).test_tasks[:2]
    result = mb.evaluate(lambda obs, rng: np.zeros((2, 1, 6)), tasks)
    assert (
        result.success
        is result.final_success_interval
        is mb.aggregate([result]).mean.success
        is None
    )
    assert "success not defined" in repr(result)


class RightInOneEpisode:
    """Pulls the best of five arms only after `after` whole episodes."""

    def __init__(self, after):
        self.after, self.episodes = after, 0

    def __call__(self, obs, rng):
        self.episodes += obs[..., -1]
        right = np.isin(self.episodes, self.after)
        return np.where(right, obs[..., :5].argmax(-1), obs[..., :5].argmin(-1))


def test_without_adaptation_steps_no_scored_episode_profits_from_another():
    tasks, policy = mb.MT1("bandit", pulls=3).train_tasks, RightInOneEpisode(after=[1, 2])
    trial, function = (mb.evaluate(policy, tasks, a, 0, wrappers=["rl2"]) for a in (None, peek))
    assert trial.success == function.success == 0
    assert trial.protocol == function.protocol


@pytest.mark.parametrize("workers", [0, 1])
def test_restore_memory_starts_each_scored_episode_where_adaptation_ended(workers):
    tasks, policy = mb.MT1("bandit", pulls=3).train_tasks, RightInOneEpisode(after=4)
    kept, restored = (
        mb.evaluate(policy, tasks, None, 2, 2, wrappers=["rl2"], workers=workers, restore_memory=r)
        for r in (False, True)
    )
    assert kept.success == pytest.approx(1 / 3)
    assert [scores.success for scores in restored.curve] == [0, 0, 1]
    with pytest.raises(mb.ConfigError, match="their restore_memory is False, True"):
        mb.aggregate([kept, restored])


def test_scored_episodes_from_restored_memory_are_not_copies_of_each_other():
    def guess(obs, rng):
        return rng.integers(5, size=obs.shape[:-1])

    result = mb.evaluate(guess, mb.ML1("bandit", pulls=1).test_tasks, restore_memory=True)
    assert len(np.unique(result.measured.success[-1])) > 2


def test_an_adapt_that_is_falsy_is_called():
    class EmptyBuffer(list):
        __call__ = staticmethod(peek)

    result = mb.evaluate(still, TASKS, EmptyBuffer(), **SEEING)
    assert (result.success, result.protocol["adaptation"]) == (1, "function")


def test_an_agent_sees_nothing_of_the_episodes_beyond_its_budget():
    class Counting(Agent):
        """Ends the episodes early whose goal is far to the right."""

        def init(self):
            self.adapted, self.ends, self.resets, self.steps, self.scored = True, 0, 0, [], []

        def adapt_action(self, observations):
            return Agent.eval_action(self, observations), {}

        def step(self, timestep):
            _, _, _, terminated, truncated, _ = timestep
            self.ends += terminated | truncated
            self.steps.append(timestep)

        def eval_action(self, observations):
            self.scored.append(observations)
            return super().eval_action(observations)

        def reset(self, env_mask):
            self.resets += env_mask

    agent, tasks = Counting(), TASKS.replace(goal_visible=True)
    mb.evaluate(agent, tasks, adaptation_episodes=4, episodes=2, wrappers=["rl2"])
    assert (set(agent.ends), set(agent.resets)) == ({4}, {1 + 2})
    last, early = agent.steps[-1], agent.steps[0].observation[:, 2] > 0.3
    assert early.any()
    assert (last.valid == ~early).all()
    assert not np.any([last.observation[early].any(), last.reward[early].any()])
    final = [max(at for at, t in enumerate(agent.steps) if t.valid[slot]) for slot in range(50)]
    rewards = [agent.steps[at].reward[slot] for slot, at in enumerate(final)]
    assert agent.scored[0][:, -2] == pytest.approx(rewards), "rl2 shows the last step that counted"


def test_an_agents_score_on_a_task_does_not_depend_on_how_long_the_other_tasks_take():
    class Quick(Agent):
        """Solves the first task, and all others unless it is `idle`."""

        def __init__(self, idle):
            super().__init__()
            self.idle = idle

        def eval_action(self, observations):
            actions = 10 * (observations[:, 2:4] - observations[:, :2])
            actions[1:] *= not self.idle
            return actions

        def adapt_action(self, observations):
            return self.eval_action(observations), {"log_prob": None}

    tasks = TASKS[:3].replace(goal_visible=True, random_init=True)
    quick, slow = (
        mb.evaluate(Quick(idle), tasks, **SEEING).measured.mean_return for idle in (False, True)
    )
    assert np.array_equal(quick[:, 0], slow[:, 0])
    assert (quick[:, 1:] > slow[:, 1:]).all()


def test_an_agent_learns_from_normalised_rewards_and_is_scored_on_true_ones():
    class Summing(Agent):
        total = 0

        def step(self, timestep):
            self.total += timestep.reward.sum()

    normalizer, plain, scaled = mb.wrappers.NormalizeReward(), Summing(), Summing()
    with mb.Sampler(BENCHMARK.train_tasks, wrappers=[normalizer]) as sampler:
        sampler.collect(still)
    result = mb.evaluate(scaled, TASKS, wrappers=[normalizer])
    assert result.mean_return == mb.evaluate(plain, TASKS).mean_return
    assert scaled.total != pytest.approx(plain.total, rel=0.1)


@pytest.mark.parametrize("way", ["trial", "function", "agent"])
def test_a_constant_policy_scores_the_same_under_any_action_repeat(way):
    def constant(obs, rng=None):
        seen.update(obs.ravel().tolist())
        return np.zeros((*obs.shape[:-1], 1))

    class Constant(Agent):
        eval_action = staticmethod(constant)

        def adapt_action(self, observations):
            return constant(observations), {"log_prob": None}

    def adapt(policy, rollouts):
        assert rollouts.success[:, 0].sum() == 3
        seen.update(rollouts.obs.ravel().tolist())
        return policy

    tasks, seen = blinking((2, 0), (8, 0), (4, 4), (5, 4)), set()
    policy, adapt = Constant() if way == "agent" else constant, adapt if way == "function" else None
    held = mb.evaluate(policy, tasks, adapt, hide_tasks=True, action_repeat=np.int64(3))
    assert seen == (set() if way == "trial" else {0, 3, 6})  # A trial runs a copy.
    plain = mb.evaluate(policy, tasks, adapt, hide_tasks=True)
    assert np.array_equal(held.measured, plain.measured)
    assert (held.success, held.final_success) == (0.75, 0.5)
    assert (held.protocol["action_repeat"], plain.protocol["action_repeat"]) == (3, 1)
    assert held.report["rules"] == plain.report["rules"]


@pytest.mark.parametrize("way", ["trial", "function", "agent"])
def test_a_diverged_episode_is_counted_and_unsolved(way, tmp_path):
    def breaks_the_first_row(obs, rng=None):
        """In its sixth step, after five that succeeded."""
        actions = np.zeros_like(obs)
        actions[0] = obs[0] == 5
        return actions

    class Breaking(Agent):
        eval_action = staticmethod(breaks_the_first_row)

        def adapt_action(self, observations):
            return breaks_the_first_row(observations), {"log_prob": None}

    def adapt(policy, rollouts):
        assert rollouts.success[:, 0].tolist() == [False] + [True] * 19
        return policy

    policy = Breaking() if way == "agent" else breaks_the_first_row
    result = mb.evaluate(policy, fragile(), adapt if way == "function" else None, 1, 1, 1)
    assert [(point.success, point.final_success) for point in result.curve] == [(0.95, 0.95)] * 2
    result.save(tmp_path / "result.json")
    assert mb.Result.load(tmp_path / "result.json").diverged == 2
    assert "2 episodes diverged and scored as unsolved" in repr(result)


def test_a_result_keeps_its_action_repeat_and_is_not_pooled_with_another(tmp_path):
    mb.evaluate(still, TASKS, action_repeat=np.int64(4)).save(tmp_path / "held.json")
    held, plain = mb.Result.load(tmp_path / "held.json"), mb.evaluate(still, TASKS)
    assert "each action was held for 4 steps" in repr(held)
    assert "held" not in repr(plain)
    document = json.loads(json.dumps(plain.to_dict())) | {"format": 1}
    del document["protocol"]["action_repeat"]  # As the first release saved it.
    (tmp_path / "older.json").write_text(json.dumps(document))
    assert mb.Result.load(tmp_path / "older.json").protocol == plain.protocol
    with pytest.raises(mb.ConfigError, match="their action_repeat is 1, 4"):
        mb.aggregate([tmp_path / "older.json", held])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"episodes": 0}, "episodes must be"),
        ({"worker": 2}, "Did you mean 'workers'"),
        ({"adapt": lambda policy, rollouts: None}, "must return the adapted policy"),
        ({"wrappers": ["normalize_observation"]}, "has no statistics"),
        ({"wrappers": ["end_on_success"]}, "whole episodes"),
        ({"policy": "expert"}, "a policy is a function"),
        ({"policy": type("Scored", (), {"eval_action": None})()}, "lacks 'reset', 'init'"),
        ({"policy": [still]}, "each of the 50 tasks"),
        ({"hide_task": True}, "Did you mean 'hide_tasks'"),
        ({"hide_tasks": "false"}, "True or False"),
        ({"restore_memory": 1}, "True or False"),
        ({"policy": Agent(), "restore_memory": True}, "not for agents"),
        ({"policy": mb.expert(TASKS), "hide_tasks": True}, "cannot hide them"),
        ({"policy": mb.expert(BENCHMARK.train_tasks)}, "made for other tasks"),
        ({"policy": mb.expert(TASKS[::-1])}, "another order"),
        ({"action_repeat": 0}, "action_repeat must be"),
        ({"action_repeat": 13, "policy": Agent()}, "longer than the horizon"),
        ({"adapt": False}, "adapt must be a function"),
        ({"adaptation_steps": 10**9}, "The limit is"),
        ({"adaptation_episodes": 10**9, "adapt": peek}, "The limit is"),
        ({"episodes": 10**30, "policy": Agent()}, "The limit is"),
        ({"meta_batch_size": 10**7}, "The limit is"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(mb.ConfigError, match=message):
        mb.evaluate(**{"policy": still, "tasks": TASKS, **settings})
