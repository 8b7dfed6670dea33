import threading

import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import metabench as mb

PICK = mb.ML1("pick-place", horizon=6).train_tasks
POINT = mb.ML1("point-nav", horizon=8).train_tasks


def noise(obs, rng):
    return rng.uniform(-2, 2, (*obs.shape[:-1], 4 if obs.shape[-1] == 39 else 2))


class Counter:
    """Walks a little further at each call, so that any sharing between tasks would show."""

    def __init__(self):
        self.calls = self.resets = 0

    def reset(self):
        self.resets += 1

    def __call__(self, obs, rng):
        self.calls += 1
        shape = obs.shape[:-1]
        extras = {"calls": np.full(shape, self.calls), "resets": np.full(shape, self.resets)}
        return np.full((*shape, 2), self.calls / 100), extras


def test_twenty_workers_of_ten_environments_see_fifty_tasks_and_equal_no_workers():
    def run(workers):
        with mb.Sampler(PICK, meta_batch_size=20, envs_per_task=10, workers=workers) as sampler:
            assert len(set(sampler.worker_pids)) == workers
            batches = [vars(sampler.collect(policy)) for policy in (noise, [noise] * 20, noise)]
            return batches, sampler.report()

    batches, report = run(20)
    assert (report.ok, report.unique_tasks) == (True, 50)
    assert {i for batch in batches for i in np.unique(batch["env_info"]["task_id"])} == set(
        PICK.ids
    )
    assert data_equivalence(batches, run(0)[0], exact=True)


def test_rollouts_have_the_documented_shapes():
    with mb.Sampler(PICK, 3, 2) as sampler:
        tasks = sampler.sample_tasks()
        rollouts = sampler.collect(
            lambda obs, rng: (noise(obs, rng), {"mean": obs[..., :4]}), tasks, 2
        )
    assert rollouts.tasks == tasks
    assert (rollouts.obs.shape, rollouts.obs.dtype) == ((3, 4, 6, 39), np.float32)
    assert rollouts.actions.shape == rollouts.agent_info["mean"].shape == (3, 4, 6, 4)
    assert rollouts.last_obs.shape == (3, 4, 39)
    assert rollouts.returns.shape == rollouts.success.shape == (3, 4)
    assert np.array_equal(rollouts.agent_info["mean"], rollouts.obs[..., :4])
    assert {name: values.shape[3:] for name, values in rollouts.env_info.items()} == {
        **dict.fromkeys(["task_id", "task_index", "family", "success", "step", "start_id"], ()),
        "diverged": (),
        "goal": (3,),
    }
    assert (rollouts.env_info["family"] == "pick-place-v1").all()


def test_rollouts_are_what_a_single_environment_gives_for_their_unclipped_actions():
    with mb.Sampler(PICK, 2, 2) as sampler:
        part = sampler.collect(noise)[1]
    assert np.abs(part.actions).max() > 1
    env = mb.make(PICK)
    obs, _ = env.reset(options={"task": part.tasks[0]})
    for step in range(6):
        assert np.array_equal(obs, part.obs[1, step])
        obs, reward, _, truncated, _ = env.step(part.actions[1, step])
        assert (reward, truncated) == (part.rewards[1, step], part.truncated[1, step])
    assert np.array_equal(obs, part.last_obs[1])
    assert part.returns[1] == pytest.approx(part.rewards[1].sum())


def test_early_endings_are_padded_in_storage_but_never_for_the_policy():
    far, near = (mb.Task("point-nav", {"goal": (x, 0)}) for x in (0.45, 0.15))
    expert, seen = mb.expert([far, near]), []

    def policy(obs, rng):
        seen.append(obs[1, 0, 0])
        return expert(obs)

    with mb.Sampler(mb.TaskSet([far, near], horizon=8), 2, 2) as sampler:
        rollouts = sampler.collect(policy, [far, near], episodes=3)
    assert seen[:6] == pytest.approx([0, 0.1] * 3)
    assert rollouts.valid.sum(axis=2).tolist() == [[5] * 6, [2] * 6]
    assert rollouts.terminated.sum() == 12
    assert rollouts.final_success.all()
    assert rollouts.last_obs[1, :, 0] == pytest.approx([0.15] * 6)
    padding = ~rollouts.valid
    assert not rollouts.rewards[padding].any()
    assert not rollouts.obs[padding].any()
    assert set(np.unique(rollouts.env_info["task_id"])) == {far.id, near.id}


def test_one_environments_episodes_lie_next_to_each_other():
    def by_environment(obs, rng):
        return np.zeros((1, 3, 2)), {"environment": np.arange(3)[None]}

    with mb.Sampler(POINT, 1, 3) as sampler:
        rollouts = sampler.collect(by_environment, episodes=2)
    assert rollouts.agent_info["environment"][0, :, 0].tolist() == [0, 0, 1, 1, 2, 2]


def test_one_policy_runs_in_place_and_is_reset_once_for_each_collect():
    policy = Counter()
    with mb.Sampler(POINT, 2, 2) as sampler:
        sampler.collect(policy, episodes=2)
    assert (policy.calls, policy.resets) == (16, 1)


@pytest.mark.parametrize("workers", [0, 1])
def test_each_task_gets_its_own_copy_of_a_listed_policy(workers):
    policy = Counter()
    with mb.Sampler(POINT, 3, 2, workers) as sampler:
        sampler.collect([policy] * 3)
        rollouts = sampler.collect([policy] * 3)
    assert (rollouts.agent_info["calls"] == np.arange(1, 9)).all()
    assert (rollouts.agent_info["resets"] == 1).all()
    assert policy.calls == 0


def test_copying_a_policy_leaves_its_class_as_it_is():
    class Local:
        def __call__(self, obs, rng):
            return noise(obs, rng)

    method = Local.__call__
    with mb.Sampler(POINT, 1, 1) as sampler:
        sampler.collect([Local()])
    assert Local.__call__ is method


def test_noise_differs_between_tasks_collects_and_seeds():
    tasks = mb.ML1("point-nav", random_init=True, horizon=1).train_tasks[:1]
    actions, starts = [], []
    for seed in (0, 1):
        with mb.Sampler(tasks, 3, 4, seed=seed) as sampler:
            for rollouts in (sampler.collect([noise] * 3) for _ in range(2)):
                actions += rollouts.actions.ravel().tolist()
                starts += rollouts.env_info["start_id"].ravel().tolist()
    assert (len(set(actions)), len(set(starts))) == (96, 48)


def test_a_policy_that_scribbles_on_its_observations_does_no_harm():
    def scribble(obs, rng):
        obs[...] = 99
        return np.zeros((1, 1, 2))

    with mb.Sampler(POINT, 1, 1) as sampler:
        assert not sampler.collect(scribble).obs.any()


def test_discrete_actions_and_an_unseeded_sampler():
    tasks = mb.ML1("bandit", pulls=2000).train_tasks
    with mb.Sampler(tasks, 60, 1, seed=None) as sampler:
        batch = sampler.sample_tasks()
        rollouts = sampler.collect(mb.expert(batch), batch)
    assert rollouts.actions.dtype == np.int64
    assert rollouts.returns[:, 0] / 2000 == pytest.approx([t.goal.max() for t in batch], abs=0.08)
    assert mb.Sampler(tasks, 60, 1, seed=sampler.seed).sample_tasks() == batch


def nan_in_slot_three(obs, rng):
    actions = np.zeros((2, 2, 2))
    actions[1, 1, 0] = np.nan
    return actions


@pytest.mark.parametrize(
    ("policy", "more", "message"),
    [
        (nan_in_slot_three, {}, "slot 3 contains NaN"),
        (lambda obs, rng: np.zeros((4, 2)), {}, r"\(2, 2, 2\), got \(4, 2\)"),
        (lambda obs, rng: (noise(obs, rng), {"logp": np.zeros(4)}), {}, "'logp' must have a shape"),
        ([noise, Counter()], {}, "same names"),
        ([noise], {}, "one for each of the 2 tasks"),
        ([noise, lambda obs, rng, lock=threading.Lock(): 0], {}, "policy 1 cannot be pickled"),  # noqa: B008
        ("expert", {}, "a policy is a function"),
        (noise, {"tasks": POINT[:3]}, "meta_batch_size=2"),
        (noise, {"episodes": 0}, "episodes must be a positive integer"),
        (noise, {"episodes": 10**12}, "GB"),
    ],
)
def test_a_refused_collect_names_its_cause_and_leaves_no_trace(policy, more, message):
    with mb.Sampler(POINT, 2, 2) as sampler, mb.Sampler(POINT, 2, 2) as untouched:
        with pytest.raises(mb.MetabenchError, match=message):
            sampler.collect(policy, **more)
        assert data_equivalence(vars(sampler.collect(noise)), vars(untouched.collect(noise)), True)


@pytest.mark.parametrize(
    "settings",
    [
        {"meta_batch_size": 0},
        {"envs_per_task": -1},
        {"seed": -1},
        {"backend": "mpi"},
        {"workers": 21},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(mb.ConfigError, match=next(iter(settings))):
        mb.Sampler(POINT, **settings)


def test_a_submission_keeps_the_globals_that_its_policys_class_saw():
    script = {"__name__": "__main__", "np": np, "SPEED": 0.25}
    exec("class Walk:\n def __call__(self, obs, rng): return obs[..., :2] * 0 + SPEED", script)
    walk, gate = script["Walk"](), threading.Event()
    with mb.Sampler(POINT, 2, 1) as sampler:
        sampler._calls.submit(lambda future: gate.wait())
        futures = [sampler.submit(walk), sampler.submit([walk] * 2)]
        script["SPEED"] = 0.75
        gate.set()
        assert [future.result().actions.max() for future in futures] == [0.25, 0.25]
        assert (
            sampler.collect([walk] * 2).actions.max() == sampler.collect(walk).actions.max() == 0.75
        )


@pytest.mark.parametrize(
    "other",
    [{"randomize": {"action_noise": 0.2}}, {"wrappers": [{"normalize_reward": {"gamma": 0.5}}]}],
)
def test_a_state_with_other_distributions_or_wrapper_options_is_refused(other):
    settings = {"randomize": {"action_noise": 0.1}, "wrappers": ["normalize_reward"]}
    with pytest.raises(mb.ConfigError, match="same run"):
        mb.Sampler(POINT, **settings | other).load_state_dict(
            mb.Sampler(POINT, **settings).state_dict()
        )
