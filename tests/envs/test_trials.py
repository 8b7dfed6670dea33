"""`trial=n`: several episodes of one task that look like one."""

import copy
import functools
import itertools
import json
import os
import pickle
import signal

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

import metabench as mb
from tests.envs.test_vector import plain
from tests.runtime.test_divergence import fragile

POINTS = mb.ML1("point-nav", horizon=5).train_tasks[:7]
BUTTONS = mb.ML1("which-button").train_tasks
STILL = np.zeros(2)


def play(env, policy=lambda obs: STILL, **reset):
    """The outcomes of a trial's reset and steps, as `step` gives them."""
    obs, info = env.reset(**reset)
    outcomes = [(obs, 0.0, False, False, info)]
    while not any(outcomes[-1][2:4]):
        outcomes.append(env.step(policy(outcomes[-1][0])))
    return outcomes


@pytest.mark.parametrize("options", [{}, {"action_repeat": 2}, {"wrappers": ["rl2"]}])
def test_a_trial_is_the_plain_episodes_with_their_first_and_last_observations(options):
    tasks = BUTTONS.replace(random_init=True)
    episodic, env = mb.make(tasks, **options), mb.make(tasks, trial=3, **options)
    policy = mb.expert(tasks[0])
    expected = [*play(episodic, policy, seed=3), *play(episodic, policy), *play(episodic, policy)]
    outcomes = play(env, policy, seed=3)
    assert len(outcomes) - 1 == env.spec.max_episode_steps == env.max_path_length
    episode = -1
    for (obs, reward, _, _, info), theirs in zip(outcomes, expected, strict=True):
        episode, ended = episode + (info["step"] == 0), any(theirs[2:4])
        assert obs in env.observation_space
        assert (obs.tolist(), reward) == ([*theirs[0].tolist(), ended], theirs[1])
        assert obs[env.observation_parts["episode_end"]] == ended
        np.testing.assert_equal(info, theirs[4] | {"trial_episode": episode, "episode_end": ended})
    assert [each[2:4] for each in outcomes] == [(False, False)] * (len(outcomes) - 1) + [
        (True, False)
    ]
    with pytest.raises(mb.ResetNeeded, match="has ended"):
        env.step(np.zeros(4))


def test_the_action_between_two_episodes_is_ignored():
    def run(between):
        env = mb.make(POINTS, trial=2, wrappers=["rl2"])
        return play(env, lambda obs: np.full(2, between * obs[-1]), seed=0)

    np.testing.assert_equal(run(1.0), run(0.0))


@pytest.mark.parametrize(
    "tasks",
    [BUTTONS, mb.ML1("sorting").train_tasks[:3], mb.Lockbox("small").train_tasks[:3]],
    ids=["which-button", "sorting", "lockbox"],
)
def test_an_explorer_finds_the_task_out(tasks):
    env = mb.make(tasks, trial=8 if "lockbox-v1" in tasks.families else tasks.trial_episodes)
    first = []
    for task in tasks:
        explorer = functools.partial(mb.explorer(tasks), rng=np.random.default_rng(0))
        infos = [each[4] for each in play(env, explorer, options={"task": task})]
        solved = [info["success"] for info in infos if info["episode_end"]]
        assert len(solved) == env.trial
        assert solved[-1]
        first.append(solved[0])
    assert not all(first)


@pytest.mark.parametrize("resample", [True, "within_family", "until_set"])
def test_tasks_are_drawn_only_between_trials(resample):
    env = mb.make(POINTS, trial=3, resample=resample)
    env.reset(seed=0)
    trials = [{each[4]["task_id"] for each in play(env)} for _ in range(6)]
    assert {len(ids) for ids in trials} == {1}
    assert len(set.union(*trials)) > 2
    assert {each[4]["task_index"] for each in play(env, options={"task": 4})} == {4}
    later = {play(env)[0][4]["task_index"] for _ in range(6)}
    assert (later == {4}) == (resample == "until_set")


@pytest.mark.parametrize("steps", [3, 5, 8, 11], ids=["within", "between", "later", "done"])
def test_a_reset_begins_a_new_trial_whose_wrappers_remember_nothing(steps):
    env = mb.make(POINTS, trial=2, wrappers=["rl2"])
    expected = play(env)
    for set_task in (False, True):
        env.reset()
        for _ in range(steps):
            env.step(np.full(2, 0.01))
        if set_task:
            env.set_task(env.task)
            with pytest.raises(mb.ResetNeeded, match="set_task"):
                env.step(STILL)
        np.testing.assert_equal(play(env), expected)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_equals_gymnasiums_own_vector_of_single_environments(mode, workers):
    tasks = POINTS.replace(random_init=True)
    options = {"trial": 3, "resample": True, "wrappers": ["rl2"]}
    makers = [functools.partial(mb.make, tasks, **options)] * 7
    theirs = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)
    with mb.make_vec(tasks, 7, workers, autoreset_mode=mode, **options) as ours:
        outcome, endings = ours.reset(seed=11), []
        assert plain(outcome) == plain(theirs.reset(seed=11))
        for _ in range(40):
            actions = mb.expert(list(ours.task))(outcome[0])
            outcome = ours.step(actions)
            assert plain(outcome) == plain(theirs.step(actions))
            endings.append(outcome[2].sum())
            if mode is AutoresetMode.DISABLED and outcome[2].any():
                mask = outcome[2]
                outcome = ours.reset(options={"reset_mask": mask})
                assert plain(outcome) == plain(theirs.reset(options={"reset_mask": mask}))
    assert sum(endings) >= 14 > 2 * max(endings)  # The slots are out of step.


def test_a_refused_action_moves_no_slot():
    envs = mb.make_vec(POINTS, 2, trial=2, autoreset_mode="disabled")
    envs.reset()
    envs.step(np.zeros((2, 2)))
    envs.reset(options={"reset_mask": np.array([False, True])})
    for _ in range(4):
        envs.step(np.zeros((2, 2)))
    with pytest.raises(mb.ActionError, match="slot 1"):
        envs.step(np.full((2, 2), np.nan))
    info = envs.step(np.zeros((2, 2)))[4]
    assert (info["step"].tolist(), info["trial_episode"].tolist()) == ([0, 5], [1, 0])


@pytest.mark.parametrize("steps", [5, 7], ids=["between", "within"])
def test_copies_continue_a_trial(steps):
    tasks, options = POINTS.replace(random_init=True), {"resample": True, "wrappers": ["rl2"]}
    with mb.make_vec(tasks, 2, 1, trial=3, **options) as envs:
        for env in (mb.make(tasks, trial=3, **options), envs):
            action = np.full(env.action_space.shape, 0.01)
            env.reset(seed=1)
            for _ in range(steps):
                env.step(action)
            twins = copy.deepcopy(env), pickle.loads(pickle.dumps(env))
            expected = [plain(env.step(action)[:4]) for _ in range(17 - steps)]
            assert np.all(expected[-1][2])
            for twin in twins:
                assert [plain(twin.step(action)[:4]) for _ in expected] == expected
                twin.close()


def test_a_lost_worker_ends_the_trial_unless_it_was_between_episodes():
    still = np.zeros((2, 2))
    with mb.make_vec(POINTS, 2, 1, trial=2) as envs:
        envs.reset()
        for _ in range(5):
            envs.step(still)
        os.kill(envs.worker_pids[0], signal.SIGKILL)
        with pytest.warns(RuntimeWarning, match="A new worker"):
            assert envs.step(still)[4]["trial_episode"].tolist() == [1, 1]
        os.kill(envs.worker_pids[0], signal.SIGKILL)
        with pytest.raises(mb.WorkerError):
            envs.step(still)
        with pytest.raises(mb.ResetNeeded, match="an error ended"):
            envs.step(still)
        envs.reset()
        assert [envs.step(still)[2].all() for _ in range(11)] == [False] * 10 + [True]


def test_divergence_and_success_end_an_episode_but_not_the_trial():
    tasks = fragile()
    diverging = play(mb.make(tasks, trial=2), lambda obs: [1.0])
    assert [each[4]["diverged"] for each in diverging] == [False, True, False, True]
    succeeding = play(mb.make(tasks, trial=2, wrappers=["end_on_success"]), lambda _: [0])
    for outcomes in (diverging, succeeding):
        assert [each[0][-1] for each in outcomes] == [0, 1, 0, 1]
        assert outcomes[-1][2:4] == (True, False)


def test_pictures_show_each_episodes_end_and_the_flag_is_not_normalised():
    wrappers = [mb.wrappers.Pixels(16, frames=2), "normalize_observation"]
    view = {"render_mode": "rgb_array", "renderer": "raycast", "width": 16, "height": 16}
    env = mb.make(BUTTONS, trial=2, wrappers=wrappers, **view)
    episodic, down = mb.make(BUTTONS, wrappers=wrappers[:1], **view), np.array([0.5, 0, -1, 0])
    last = play(episodic, lambda _: down)[-1][0]
    first, _ = env.reset()
    obs = [env.step(down)[0] for _ in range(10)][-1]
    np.testing.assert_array_equal(obs["pixels"], last["pixels"])
    np.testing.assert_array_equal(env.render(), episodic.render())
    assert (obs["state"][-1], first["state"][-1]) == (1, 0)
    assert (obs["pixels"] != first["pixels"]).any()
    np.testing.assert_array_equal(env.step(down)[0]["pixels"], first["pixels"])


@pytest.mark.parametrize(
    ("space", "obs", "entries"),
    [
        (spaces.Discrete(5), 3, {"observation": 3}),
        (spaces.Box(0, 9, (2,), np.uint8), [1, 2], {"observation": [1, 2]}),
        (spaces.Dict(z=spaces.Discrete(5), a=spaces.Box(0, 1)), {"z": 3, "a": [0.5]}, None),
    ],
)
def test_other_observations_gain_an_entry(space, obs, entries):
    class Constant(gymnasium.Env):
        observation_space, action_space = space, spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return obs, {}

        def step(self, action):
            return obs, 0.0, True, False, {"episode_end": 7}

    mb.from_gymnasium("constant", Constant, {"x": mb.Uniform(0, 1)}, lambda *_: None, horizon=3)
    env = mb.make(mb.ML1("constant").train_tasks, trial=2)
    outcomes = play(env, lambda _: 0)
    for (seen, *_), flag in zip(outcomes, [0, 1, 0, 1], strict=True):
        assert seen in env.observation_space
        np.testing.assert_equal(seen, (entries or obs) | {"episode_end": [flag]})
    assert (outcomes[1][4]["episode_end"], outcomes[1][4]["env_episode_end"]) == (True, 7)


@pytest.mark.parametrize("info", ["full", "numeric"])
def test_it_passes_gymnasiums_checker_and_can_be_made_again(info):
    env = mb.make(POINTS, trial=2, info=info)
    check_env(env, skip_render_check=True)
    for again in (gymnasium.make(env.spec), mb.make(POINTS, trial=2, wrappers=env.wrappers)):
        assert again.observation_space == env.observation_space
        assert len(play(again)) == 12


def test_the_verifier_sees_each_episode(tmp_path):
    tasks = POINTS.replace(random_init=True)
    env = mb.make(tasks, trial=3, resample=True)
    env.reset(seed=0)
    rows = [
        {**info, "goal": info["goal"].tolist(), "episode": trial, "done": done}
        for trial in range(4)
        for _, _, done, _, info in play(env)
    ]
    other = next(task for task in tasks if task.id != rows[0]["task_id"])
    swapped = {"task_id": other.id, "goal": list(other.params["goal"])}
    broken = [row | swapped if 8 <= at < 12 else row for at, row in enumerate(rows)]
    for infos, verdict in ((rows, "passed"), (broken, "broken")):
        (log := tmp_path / "log.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in infos))
        for report in (mb.verify(infos, tasks), mb.verify(log, tasks)):
            assert (report.rules["episode"], report.ok) == (verdict, verdict == "passed")


def test_dynamic_action_repeat_skips_no_end_and_no_start():
    env = mb.wrappers.ActionRepeat(mb.make(POINTS, trial=2), max_repeat=3)
    assert [each[4]["step"] for each in play(env, lambda _: (STILL, 3))] == [0, 3, 5, 0, 3, 5]
    envs = mb.wrappers.VectorActionRepeat(mb.make_vec(POINTS, 1, trial=2), max_repeat=3)
    envs.reset()
    infos = [envs.step((STILL[None], [3]))[4] for _ in range(11)]
    assert [info["step"][0] for info in infos if info["repeat_steps"][0]] == [3, 5, 0, 3, 5]


class Watcher:
    """Acts on all that it has seen, and leaves a record of that where its copies can write."""

    seen = []

    def __init__(self, tasks, name=None):
        self.expert, self.name, self.calls = mb.expert(tasks), name, 0

    def __call__(self, obs, rng=None):
        Watcher.seen.append((self.name, copy.deepcopy(obs)))
        self.calls += 1
        actions = self.expert(obs)
        return actions * (1 - 0.1 * (self.calls % 3)) if actions.dtype.kind == "f" else actions


@pytest.mark.parametrize("form", ["one", "list"])
@pytest.mark.parametrize(
    ("tasks", "wrappers"),
    [
        (POINTS.replace(horizon=20), ["rl2"]),
        (mb.Lockbox("small").train_tasks[:6], []),
        (BUTTONS[:3], ["rl2", "normalize_reward"]),
        (BUTTONS[:2], [mb.wrappers.Pixels(8, frames=2, full_state=True)]),
    ],
    ids=["uneven", "lockbox", "normalised", "pixels"],
)
def test_an_evaluation_shows_the_observations_of_the_environment(tasks, wrappers, form):
    def flat(obs):
        return (
            np.concatenate([*map(np.ravel, obs.values())]) if isinstance(obs, dict) else obs.ravel()
        )

    env, streams = mb.make(tasks, trial=3, wrappers=wrappers), []
    for task in tasks:
        streams.append([flat(o[0]) for o in play(env, Watcher(task), options={"task": task})])
    Watcher.seen.clear()
    rows = range(len(tasks))
    policy = Watcher(tasks) if form == "one" else [Watcher(tasks[row], row) for row in rows]
    result = mb.evaluate(policy, tasks, trial=3, wrappers=env.wrappers, hide_tasks=False)
    assert (result.trial, result.final_success, result.ok) == (3, 1, True)
    for row, stream in enumerate(streams):
        if form == "list":
            shown = [flat(obs) for name, obs in Watcher.seen if name == row]
        else:  # A row that has finished waits for the others.
            shown = [
                flat(row_of(obs, row)) for _, obs in itertools.islice(Watcher.seen, len(stream))
            ]
        np.testing.assert_array_equal(shown, stream)


def row_of(obs, row):
    return {name: part[row] for name, part in obs.items()} if isinstance(obs, dict) else obs[row]


def test_rollouts_count_no_step_between_episodes():
    tasks = POINTS.replace(horizon=20)

    def collect(wrappers):
        with mb.Sampler(tasks, 7, 2, wrappers=wrappers) as sampler:
            return sampler.collect(mb.expert(tasks), tasks, episodes=3)

    ours, theirs = collect([mb.wrappers.EpisodeEnd()]), collect([])
    assert len(set(theirs.valid.sum(axis=2).ravel())) > 1
    for name in ("actions", "rewards", "valid"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
    np.testing.assert_array_equal(ours.obs[..., :-1], theirs.obs)
    assert ours.last_obs[..., -1].all()


def test_what_cannot_work_is_refused():
    for trial in (0, 2.5, True, "4"):
        with pytest.raises(mb.ConfigError, match="trial must be"):
            mb.make(POINTS, trial=trial)
    with pytest.raises(mb.ConfigError, match="list end_on_success before EpisodeEnd"):
        mb.make(POINTS, trial=2, wrappers=[mb.wrappers.EpisodeEnd(), "end_on_success"])
    boxes = mb.Lockbox("small").train_tasks[:2]
    env = mb.make(boxes, trial=2)
    with pytest.raises(mb.ConfigError, match=r"Text\(env, trial=2\)"):
        mb.lockbox.Text(env)
    agent = mb.lockbox.TextAgent(lambda prompt: "lid", boxes, trial=2)
    with pytest.raises(mb.ConfigError, match="Meta-World's protocol has no call"):
        mb.evaluate(agent, boxes, trial=2, wrappers=env.wrappers)
