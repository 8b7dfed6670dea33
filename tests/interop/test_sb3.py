"""Stable-Baselines3 and PyTorch. These run on MuJoCo 4, apart from the Meta-World tests."""

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

import metabench as mb
from metabench.sb3 import VecEnv
from tests.families.test_gymnasium_resets import recall
from tests.manual import blocks
from tests.runtime.test_action_repeat import blinking

torch.set_num_threads(1)


def test_the_manuals_ppo_learns_mt1_reach():
    (code,) = blocks("python sb3")
    exec(code, names := {})
    untrained = PPO(
        "MlpPolicy", envs := VecMonitor(VecEnv(mb.make_vec(names["tasks"], 50))), seed=0
    )
    before, _ = evaluate_policy(untrained, envs, 50)
    envs.close()
    model = names["model"]
    assert np.mean([episode["r"] for episode in model.ep_info_buffer]) > 1.5 * before
    assert np.mean(model.ep_success_buffer) > 0.5


@pytest.mark.parametrize("mode", ["next_step", "same_step", "disabled"])
def test_it_behaves_as_sb3s_own_vector_of_single_environments(mode):
    tasks = mb.MT1("point-nav", horizon=5, random_init=True).train_tasks
    ours = VecEnv(mb.make_vec(tasks, 6, autoreset_mode=mode))
    theirs = DummyVecEnv([lambda: mb.make(tasks)] * 6)
    for envs in (ours, theirs):
        envs.seed(4)
        envs.set_options([{"task": task} for task in tasks[:6]])
    np.testing.assert_array_equal(obs := ours.reset(), theirs.reset())
    expert, endings = mb.expert(list(tasks[:6])), set()
    for _ in range(16):
        actions = expert(obs) * np.array([[1], [1], [1], [1], [0], [0]], np.float32)
        obs, rewards, ended, infos = outcome = ours.step(actions)
        for info, done in zip(infos, ended, strict=True):
            if done:
                endings.add((info.pop("is_success"), info["TimeLimit.truncated"]))
        np.testing.assert_equal(outcome, theirs.step(actions))
        np.testing.assert_equal(ours.reset_infos, theirs.reset_infos)
    assert rewards.flags.writeable
    assert endings == {(True, False), (False, True)}


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_is_success_counts_the_steps_inside_a_held_action(mode):
    tasks = blinking((2, 0), (7, 0), (9, 0))
    envs = VecEnv(mb.make_vec(tasks, 3, action_repeat=3, autoreset_mode=mode))
    envs.reset()
    *_, (_, rewards, ended, infos) = (envs.step(np.zeros((3, 1))) for _ in range(3))
    assert (rewards.tolist(), ended.all()) == ([15] * 3, True)
    assert [info["is_success"] for info in infos] == [True, True, False]


def test_is_success_means_at_any_step():
    tasks = mb.MT1("reach", horizon=80).train_tasks
    envs, expert = VecEnv(mb.make_vec(tasks, 1)), mb.expert(tasks[0])
    obs = envs.reset()
    for step in range(160):
        obs, _, ended, (info,) = envs.step(expert(obs) if step < 60 else -np.ones((1, 4)))
        if ended[0]:
            assert (info["success"], info["is_success"]) == (False, step == 79)


def test_tasks_are_read_and_set_for_each_slot():
    benchmark = mb.ML1("point-nav")
    tasks = benchmark.train_tasks
    envs = VecEnv(mb.make_vec(tasks, 3))
    envs.env_method("set_task", tasks[7], indices=[0])
    envs.set_attr("task", tasks[8], indices=2)
    envs.reset()
    assert envs.get_attr("task") == [tasks[7], tasks[1], tasks[8]]
    assert [info["task_index"] for info in envs.reset_infos] == [7, 1, 8]
    with pytest.raises(mb.ForeignTaskError, match="test task"):
        envs.env_method("set_task", benchmark.test_tasks[0])
    with pytest.raises(mb.ConfigError, match=r"mb\.make_vec"):
        VecEnv(tasks)


def test_ppo_takes_dict_observations_from_workers():
    def make_env():
        return gymnasium.wrappers.TimeAwareObservation(gymnasium.make("CartPole-v1"), flatten=False)

    name = mb.from_gymnasium(
        "timed-pole",
        make_env,
        {"gravity": mb.Uniform(5, 15)},
        lambda env, task: setattr(env.unwrapped, "gravity", task["gravity"]),
    )
    envs = VecEnv(mb.make_vec(mb.MT1(name, horizon=5).train_tasks, 2, workers=2))
    model = PPO("MultiInputPolicy", envs, n_steps=8, batch_size=16, seed=0).learn(16)
    envs.close()
    assert (
        model.rollout_buffer.observations["time"].ravel().tolist() == [0, 1, 2, 3, 4, 0, 1, 2] * 2
    )


def test_workers_start_beside_pytorchs_threads_and_run_a_shipped_policy():
    class Policy(torch.nn.Linear):
        @torch.no_grad()
        def __call__(self, obs, rng):
            return self.forward(torch.from_numpy(obs)).tanh().numpy()

    torch.set_num_threads(2)
    torch.ones(500, 500) @ torch.ones(500, 500)  # Starts the thread pool, which a fork would break.
    torch.set_num_threads(1)
    tasks = mb.MT1("reach", horizon=10).train_tasks
    policies = [Policy(39, 4), Policy(39, 4)]
    with mb.Sampler(tasks, meta_batch_size=2, envs_per_task=3, workers=2) as sampler:
        rollouts = sampler.collect(policies, list(tasks[:2]))
    for policy, obs, actions in zip(policies, rollouts.obs, rollouts.actions, strict=True):
        np.testing.assert_allclose(actions, policy(obs, None), atol=1e-6)


def test_ppo_trains_on_pixels_and_an_episodes_last_picture_is_kept():
    tasks, pixels = mb.MT1("reach", horizon=4).train_tasks, mb.wrappers.Pixels(48, frames=2)
    ours = VecEnv(mb.make_vec(tasks[:1], 2, wrappers=[pixels, "rl2"]))
    theirs = DummyVecEnv([lambda: mb.make(tasks[:1], wrappers=[pixels, "rl2"])] * 2)
    np.testing.assert_equal(ours.reset(), dict(theirs.reset()))
    for _ in range(4):
        (obs, *_, infos), (their_obs, *_, their_infos) = (
            envs.step(np.ones((2, 4))) for envs in (ours, theirs)
        )
        np.testing.assert_equal(obs, dict(their_obs))
    np.testing.assert_equal(*(each[1]["terminal_observation"] for each in (infos, their_infos)))
    model = PPO("MultiInputPolicy", ours, n_steps=8, batch_size=16, n_epochs=1, seed=0)
    convolution = model.policy.features_extractor.extractors["pixels"].cnn[0]
    before = convolution.weight.clone()
    model.learn(16)
    assert convolution.in_channels == 6
    assert not torch.equal(convolution.weight, before)


@pytest.mark.parametrize("vectorize", ["theirs", "ours"])
def test_an_ids_slots_draw_from_all_families_until_each_is_given_a_task(vectorize):
    name, small = "metabench/MT10-train", {"tasks_per_family": 1, "horizon": 1}
    if vectorize == "theirs":
        envs = make_vec_env(name, 3, env_kwargs=small)
    else:
        envs = VecEnv(gymnasium.make_vec(name, 3, **small))
    tasks = envs.get_attr("tasks")[0]
    envs.seed(0)
    envs.env_method("set_task", tasks[7], indices=0)
    envs.set_options([{}, {"task": 2}, {}])
    envs.reset()
    ran = [[info["task_index"] for info in envs.step(np.zeros((3, 4)))[3]] for _ in range(60)]
    assert [set(slot) for slot in zip(*ran, strict=True)] == [{7}, {2}, set(range(10))]
    assert envs.get_attr("task")[:2] == [tasks[7], tasks[2]]


def test_its_own_vector_of_an_id_logs_success():
    envs = make_vec_env("metabench/MT1-point-nav-train", 2, env_kwargs={"horizon": 2})
    model = PPO("MlpPolicy", envs, n_steps=8, batch_size=16, n_epochs=1, seed=0).learn(16)
    assert len(model.ep_success_buffer) == 8


def test_neither_vector_draws_a_hidden_goal():
    name = "metabench/ML1-point-nav-train"
    ours = VecEnv(gymnasium.make_vec(name, 2, render_mode="rgb_array"))
    for envs in (ours, make_vec_env(name, 2)):
        envs.set_options([{"task": 0}, {"task": 1}])
        envs.reset()
        np.testing.assert_array_equal(*envs.get_images())


def test_an_adapted_environment_needs_no_keyword_and_keeps_its_own_info():
    recall(success="right")
    ours = VecEnv(gymnasium.make_vec("metabench/ML1-recall-train", 2))
    for envs in (ours, make_vec_env("metabench/ML1-recall-train", 2)):
        envs.set_options([{"task": 0}, {"task": 5}])
        envs.reset()
        envs.step(np.zeros(2, int))
        ended, waiting = envs.step(np.zeros(2, int))[3]
        assert (ended["said"], ended["left"], waiting["left"]) == ("done", 0, 5)
        assert "said" not in waiting


def test_evaluate_policy_scores_the_last_slots_unless_each_gets_an_episode():
    tasks, seen = mb.MT1("point-nav", horizon=2).train_tasks, set()
    envs = VecMonitor(VecEnv(mb.make_vec(tasks, 4)))
    model = PPO("MlpPolicy", envs, n_steps=16)
    for episodes, slots in ((2, {2, 3}), (4, {0, 1, 2, 3})):
        evaluate_policy(model, envs, episodes, callback=lambda at, _: seen.add(at["i"]))
        assert seen == slots
