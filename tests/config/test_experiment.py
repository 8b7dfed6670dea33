"""Experiment files: keys, overrides, what is built, specs and ranks."""

import inspect
import pickle

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium import spaces

import metabench as mb

FILE = """
benchmark:
  name: ML1:point-nav
  horizon: 5
  random_init: true
seed: 3
sampler:
  meta_batch_size: 6
  envs_per_task: 2
wrappers: [rl2, normalize_reward]
environment_parameters:
  action_noise: {sampler_type: uniform, sampler_parameters: {max_value: 0.5}}
learner:
  inner_lr: 1e-1
  layers: [64, 64]
  minibatch_size: 100
  total_steps: 1e3
  initial_steps: 10
"""


@pytest.fixture
def path(write):
    return write(FILE)


def still(obs, rng):
    return np.zeros((*obs.shape[:-1], 2))


def test_a_benchmark_is_all_that_a_file_needs(write):
    experiment = mb.parse_config(write("benchmark: ML1:reach\nsampler:\nwrappers:"))
    assert (experiment.benchmark, experiment.seed, experiment.learner) == (mb.ML1("reach"), 0, {})
    assert experiment.evaluation == {
        "adaptation_steps": 1,
        "adaptation_episodes": 10,
        "episodes": 3,
        "seed": 0,
        "workers": 0,
    }


def test_the_file_has_every_argument_of_the_sampler_with_its_default(write):
    defaults = {k: v.default for k, v in inspect.signature(mb.Sampler).parameters.items()}
    for elsewhere in ("tasks", "seed", "wrappers", "randomize", "rank", "world_size"):
        del defaults[elsewhere]
    section = mb.parse_config(write("benchmark: ML1:point-nav")).to_dict()["sampler"]
    assert section == defaults | {"num_envs": None, "resample": False}


def test_the_sampler_equals_one_made_by_hand(path):
    tasks = mb.ML1("point-nav", horizon=5, random_init=True).train_tasks
    options = {
        "wrappers": ["rl2", "normalize_reward"],
        "randomize": {"action_noise": mb.Uniform(0, 0.5)},
    }
    with mb.parse_config(path) as exp, mb.Sampler(tasks, 6, 2, seed=3, **options) as by_hand:
        np.testing.assert_array_equal(exp.sampler.collect(still).obs, by_hand.collect(still).obs)


def test_overrides_reach_every_section(path):
    exp = mb.parse_config(
        path,
        [
            "benchmark.seed=1",
            "sampler.timeout = null",
            "wrappers.1.normalize_reward.clip=2",
            "environment_parameters.action_noise.sampler_parameters.min_value=1e-3",
            "environment_parameters.observation_noise=0.25",
            "learner.inner_lr=0.05",
            "learner.layers.1=32",
            "+learner.note=a=b",
            "evaluation.episodes='7'",
            "evaluation.randomize.action_noise=1",
        ],
    )
    assert exp.benchmark == mb.ML1("point-nav", 1, horizon=5, random_init=True)
    options = exp.sampler_options
    assert options["timeout"] is None
    assert options["wrappers"] == ["rl2", {"normalize_reward": {"clip": 2}}]
    assert {name: each.lessons[0].value for name, each in options["randomize"].items()} == {
        "action_noise": mb.Uniform(0.001, 0.5),
        "observation_noise": mb.Constant(0.25),
    }
    assert [exp.learner[key] for key in ("inner_lr", "layers", "note")] == [0.05, [64, 32], "a=b"]
    assert exp.evaluation["episodes"] == 7
    assert exp.evaluation["randomize"]["action_noise"].lessons[0].value == mb.Constant(1)


def test_overrides_reach_into_shorthands_and_leave_aliases_alone(write):
    write("action_noise: {sampler-type: uniform, max_value: 2}", "sub/noise.yaml")
    path = write(
        """
        benchmark: ML1:bandit
        environment_parameters: noise.yaml
        learner: {actor: &net {width: 8}, critic: *net}
        """,
        "sub/run.yaml",
    )
    low = "environment_parameters.action_noise.sampler_parameters.min_value=1"
    exp = mb.parse_config(path, ["benchmark.arms=7", low, "learner.critic.width=16"])
    assert exp.benchmark == mb.ML1("bandit", arms=7)
    assert exp.sampler_options["randomize"]["action_noise"].lessons[0].value == mb.Uniform(1, 2)
    assert exp.learner == {"actor": {"width": 8}, "critic": {"width": 16}}
    assert mb.parse_config(path, ["benchmark.options.arms=7"]).benchmark == exp.benchmark


def test_an_override_is_never_evaluated(path, tmp_path):
    code = f"__import__('os').mkdir('{tmp_path}/made')"
    assert mb.parse_config(path, [f"learner.inner_lr={code}"]).learner["inner_lr"] == code
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("sampler.workers", "the = is missing"),
        ("sampler..workers=1", "the name is incomplete"),
        ("sampler.worker=2", "Did you mean 'workers'"),
        ("smapler.workers=2", "Did you mean 'sampler'"),
        ("workers=2", "Did you mean 'sampler.workers'"),
        ("learner.iner_lr=2", r"Did you mean 'inner_lr'.*put \+ before"),
        ("benchmark.horizn=2", "Did you mean 'horizon'"),
        ("environment_parameters.action_nois=1", "Did you mean 'action_noise'"),
        ("environment_parameters.action_noise.max_value=1", "unknown key 'max_value'"),
        ("wrappers.2=rl2", "a list has no such item"),
        ("seed.value=2", "3 has no keys"),
        ("sampler.workers=1+1", r"0 or more, got '1\+1'"),
        ("sampler.workers=true", "must be an integer"),
        ("sampler.workers=[", "not valid YAML"),
        ("sampler.workers=7", "more than the 6 tasks"),
        ("sampler.total_steps=5", "one step budget"),
        ("seed=!!python/name:os.system", "is refused"),
    ],
)
def test_a_bad_override_is_named(path, override, cause):
    with pytest.raises(mb.ConfigError, match=cause) as error:
        mb.parse_config(path, [override])
    assert str(error.value).startswith(f"{path}, override {override!r}")


def test_overrides_are_a_list_without_repeats(path):
    with pytest.raises(mb.ConfigError, match="must be a list"):
        mb.parse_config(path, "seed=1")
    with pytest.raises(mb.ConfigError, match="seed is repeated"):
        mb.parse_config(path, ["seed=1", "seed=2"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("samplr: {}", "line 2: samplr: unknown key 'samplr'. Did you mean 'sampler'"),
        ("sampler:\n  wokers: 2", "line 3: sampler.wokers: .*Did you mean 'workers'"),
        ("seed: 1\nseed: 2", "line 3: the key 'seed' is repeated.*line 2"),
        ("sampler: 4", "line 2: sampler: expected a mapping"),
        ("learner: [a]", "line 2: learner: expected a mapping"),
        ("environment_parameters: mass", "line 2: environment_parameters: expected a mapping"),
        ("seed: -1\nvalidation: {interval: 0.5}", r"line 2: seed: .*\n.*line 3: validation"),
        ("sampler: {timeout: .nan}", "line 2: sampler.timeout: timeout must be a positive"),
        ("sampler: {backend: ray}", "line 2: sampler.backend: .*needs workers"),
        ("sampler: {address: auto}", "line 2: sampler.address: .*backend='ray'"),
        ("evaluation: {episodes: 0}", "line 2: evaluation.episodes: .*positive integer, got 0"),
        ("evaluation: {adaption_steps: 1}", "line 2: .*Did you mean 'adaptation_steps'"),
        ("evaluation: {wrappers: [rl3]}", "line 2: evaluation.wrappers.0: unknown wrapper"),
        ("wrappers: rl2", "line 2: wrappers: expected a list"),
        ("wrappers:\n- rl2\n- normalize_reward: {gamma: 2}", "line 4: wrappers.1.*: gamma"),
        ("environment_parameters:\n  goal: 1", "line 3: .*defines the tasks"),
        ("environment_parameters:\n  wind: 1", "line 3: .*Its parameters are: mass, "),
        (
            "environment_parameters:\n  mass:\n    curriculum:\n"
            "    - {value: 1, completion_criteria: {measure: progress}}\n    - {value: 2}",
            "line 3: environment_parameters.mass: .*total_steps",
        ),
        ("format: 2\nnovel: 1", "format 2, newer"),
    ],
)
def test_a_bad_key_is_named_with_its_line(write, text, cause):
    with pytest.raises(mb.ConfigError, match=f"file.yaml.*{cause}"):
        mb.parse_config(write(f"benchmark: ML1:reach\n{text}"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seed: 1", "benchmark is missing"),
        ("benchmark:", "line 1: benchmark: expected a name"),
        ("benchmark: {seed: 1}", "line 1: benchmark: name is missing"),
        ("benchmark: ML1:rech", "line 1: benchmark: .*Did you mean 'reach'"),
        ("benchmark: reach", "line 1: benchmark: .*Did you mean 'ML1:reach'"),
        ('benchmark: "a\\0.json"', "cannot be the name of a file"),
        ("benchmark:\n  name: ML10\n  sed: 1", "line 3: .*Did you mean 'seed'"),
        ("benchmark: file.yaml", "is an experiment file, not a benchmark"),
    ],
)
def test_a_bad_benchmark_is_named(write, text, cause):
    with pytest.raises(mb.ConfigError, match=cause):
        mb.parse_config(write(text))


def test_a_large_file_of_another_kind_gets_a_short_message(write):
    with pytest.raises(mb.ConfigError, match="benchmark is missing") as error:
        mb.parse_config(write("".join(f"key{number}: 1\n" for number in range(2000))))
    assert len(str(error.value).splitlines()) == 10


def test_paths_are_relative_to_the_file_and_survive_saving_elsewhere(write, tmp_path):
    custom = mb.load(write("{train: [point-nav], test: [point-nav], seed: 4}", "sub/own.yaml"))
    custom.save(tmp_path / "sub/own.json")
    for benchmark in ("own.yaml", "own.json", "{train: [point-nav], test: [point-nav], seed: 4}"):
        exp = mb.parse_config(write(f"benchmark: {benchmark}", "sub/run.yaml"))
        exp.save(tmp_path / "saved.yaml")
        assert exp.benchmark == mb.parse_config(tmp_path / "saved.yaml").benchmark == custom


def test_a_drawn_seed_is_recorded_and_a_saved_experiment_repeats_the_run(path, tmp_path):
    with mb.parse_config(path, ["seed=null"]) as exp:
        assert exp.seed != mb.parse_config(path, ["seed=null"]).seed
        exp.save(tmp_path / "saved.yaml")
        first = exp.sampler.collect(still).obs
        copied = pickle.loads(pickle.dumps(exp))
    assert (tmp_path / "saved.yaml").read_text().startswith("format: 1\n")
    for again in (exp, copied, mb.parse_config(tmp_path / "saved.yaml")):
        with again:
            assert again.to_dict() == exp.to_dict()
            np.testing.assert_array_equal(again.sampler.collect(still).obs, first)


def test_the_environment_is_built_once_seeded_and_rebuilt_after_closing(path):
    with mb.parse_config(path) as exp, mb.parse_config(path, ["seed=4"]) as other:
        env = exp.env
        assert exp.env is env
        start = env.reset()[0]
        assert not np.array_equal(other.env.reset()[0], start)
        exp.close()
        with pytest.raises(mb.ConfigError, match="closed"):
            env.reset()
        np.testing.assert_array_equal(exp.env.reset()[0], start)
        other.env.step(np.zeros(2))


def test_workers_start_on_first_use_and_end_on_exit(path):
    before = psutil.Process().children()
    with mb.parse_config(path, ["sampler.workers=1", "sampler.num_envs=3"]) as exp:
        exp.observation_spec()
        assert psutil.Process().children() == before
        assert exp.env.num_envs == 3
        pids = exp.env.worker_pids + exp.sampler.worker_pids
        assert [psutil.pid_exists(pid) for pid in pids] == [True, True]
    assert not any(map(psutil.pid_exists, pids))


def test_specs_describe_what_the_environment_gives(write):
    with mb.parse_config(write("benchmark: ML1:reach\nwrappers: [rl2]")) as exp:
        assert (exp.raw_observation_spec().shape, exp.observation_spec().shape) == ((39,), (45,))
        assert exp.observation_spec() == exp.env.observation_space
        assert exp.action_spec() == exp.env.action_space
        obs, reward, *_ = exp.env.step(np.ones(4))
        assert np.asarray(reward) in exp.reward_spec()
        assert obs[:3] in exp.observation_spec("hand.position")
        assert exp.raw_observation_spec("hand.opening") == spaces.Box(0, 1, (1,))
        assert exp.observation_spec("goal").shape == (3,)
        assert exp.observation_spec("previous_action") == exp.action_spec()
        with pytest.raises(mb.ConfigError, match="no field 'previous_action'"):
            exp.raw_observation_spec("previous_action")
        with pytest.raises(mb.ConfigError, match=r"Did you mean 'hand\.position'"):
            exp.observation_spec("hand.postion")


def test_a_clipping_wrapper_bounds_the_reward_spec(path):
    assert mb.parse_config(path).reward_spec() == spaces.Box(-10, 10, (), np.float64)


def test_a_field_walks_dict_spaces(write):
    arm = spaces.Dict({"angles": spaces.Box(-1, 1, (3,)), "tool": spaces.Discrete(4)})

    class Robot(gymnasium.Env):
        observation_space, action_space = spaces.Dict({"arm": arm}), spaces.Discrete(2)

    mb.from_gymnasium("robot", Robot, {"load": mb.Uniform(0, 1)}, lambda env, task: None, horizon=1)
    exp = mb.parse_config(write("benchmark: ML1:robot"))
    assert exp.raw_observation_spec("arm") == arm
    assert exp.observation_spec("arm.tool") == spaces.Discrete(4)
    with pytest.raises(mb.ConfigError, match=r"fields are: arm, arm\.angles, arm\.tool"):
        exp.observation_spec("arm.tool.tip")


def test_a_rank_has_its_share_rounded_up_and_only_rank_0_evaluates(path, tmp_path):
    whole = mb.parse_config(path, ["sampler.num_envs=9", "sampler.workers=6"])
    share = whole.for_rank(rank=1, world_size=4)
    sampler = share.to_dict()["sampler"]
    assert [sampler[k] for k in ("meta_batch_size", "num_envs", "envs_per_task")] == [2, 3, 2]
    assert [share.sampler_options[k] for k in ("total_steps", "workers")] == [250, 2]
    divided = {"minibatch_size": 25, "total_steps": 250, "initial_steps": 3}
    assert share.learner == {**whole.learner, **divided} != whole.learner
    assert share.evaluation is None
    assert repr(whole.for_rank(0, 4).evaluation) == repr(whole.evaluation)
    share.save(tmp_path / "job.yaml")
    assert mb.parse_config(tmp_path / "job.yaml").to_dict() == whole.to_dict()


def test_ranks_together_run_the_whole_job_and_their_reports_merge(path):
    with mb.parse_config(path, ["wrappers=[]", "sampler.num_envs=6"]) as whole:
        expected = [whole.sampler.collect(still) for _ in range(9)]
        starts, info = whole.env.reset()
    reports = []
    for rank in range(3):
        own = slice(2 * rank, 2 * rank + 2)
        with whole.for_rank(rank, 3) as share:
            for batch in expected:
                rollouts = share.sampler.collect(still)
                assert list(rollouts.tasks) == list(batch.tasks[own])
                np.testing.assert_array_equal(rollouts.obs, batch.obs[own])
            reports.append(share.sampler.report())
            own_starts, own_info = share.env.reset()
            np.testing.assert_array_equal(own_starts, starts[own])
            np.testing.assert_array_equal(own_info["task_id"], info["task_id"][own])
    assert len(np.unique(expected[0].env_info["start_id"])) == 12
    merged = mb.verify(reports, whole.benchmark.train_tasks)
    assert (merged.ok, merged.unique_tasks) == (True, 50)
    assert max(report.unique_tasks for report in reports) <= 18
    assert not mb.verify(reports, max_tasks=49).ok


def test_ranks_default_to_the_launchers_variables(path, monkeypatch):
    exp = mb.parse_config(path)
    assert exp.for_rank().to_dict() == exp.to_dict()
    monkeypatch.setenv("WORLD_SIZE", "3")
    with pytest.raises(mb.ConfigError, match="RANK, which is not set"):
        exp.for_rank()
    monkeypatch.setenv("RANK", "2")
    assert (exp.for_rank().rank, exp.for_rank().world_size, exp.for_rank(1).rank) == (2, 3, 1)
    for call, cause in [
        (lambda: exp.for_rank(world_size=2), "below world_size=2"),
        (lambda: exp.for_rank().for_rank(), "share already"),
        (lambda: mb.parse_config(path, ["seed=null"]).for_rank(), "would draw its own seed"),
    ]:
        with pytest.raises(mb.ConfigError, match=cause):
            call()
    monkeypatch.setenv("RANK", "two")
    with pytest.raises(mb.ConfigError, match="RANK, which is 'two'"):
        exp.for_rank()


def test_resample_may_keep_each_slots_family(tmp_path):
    (path := tmp_path / "run.yaml").write_text("benchmark: MT10\nsampler: {num_envs: 10}")
    with mb.parse_config(path, ["sampler.resample=within_family"]) as exp:
        first, second = (exp.env.reset()[1] for _ in range(2))
    assert len({*first["family"]}) == 10
    assert (first["family"] == second["family"]).all()
    assert (first["task_id"] != second["task_id"]).any()
    with pytest.raises(mb.ConfigError, match=r"sampler\.resample: .*within_family"):
        mb.parse_config(path, ["sampler.resample=family"])
