import pytest

import metabench as mb


@pytest.fixture
def parse(tmp_path):
    def parse(text, *overrides):
        (tmp_path / "run.yaml").write_text(
            f"benchmark: {{name: 'ML1:point-nav', horizon: 3, random_init: true}}\n{text}"
        )
        return mb.parse_config(tmp_path / "run.yaml", overrides)

    return parse


def still(obs, rng):
    assert obs.shape[-1] == 8
    return obs[..., :2] * 0


@pytest.mark.parametrize("own", ["", "evaluation: {wrappers: [rl2, normalize_observation]}"])
def test_evaluation_sees_what_training_saw_with_the_trained_statistics(parse, own):
    with parse(f"wrappers: [end_on_success, rl2, normalize_observation]\n{own}") as exp:
        exp.sampler.collect(still)
        assert exp.evaluation["wrappers"][-1] is exp.sampler.wrappers[-1]
        assert mb.evaluate(still, exp.benchmark.test_tasks, **exp.evaluation).report["ok"]


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [("end_on_success", "whole episodes"), ("normalize_reward", "no statistics")],
)
def test_wrappers_that_an_evaluation_refuses_are_refused_at_once(parse, wrapper, message):
    with pytest.raises(mb.ConfigError, match=f"line 2.*{message}"):
        parse(f"evaluation: {{wrappers: [{wrapper}]}}")


def test_neighbouring_seeds_share_no_episode_stream(parse):
    envs = [parse("sampler: {num_envs: 3}", f"seed={seed}").env for seed in (0, 1)]
    assert len({start for env in envs for start in env.reset()[1]["start_id"]}) == 6


def test_a_learners_quoted_option_stays_text(parse):
    learner = parse(
        "learner: {version: '1.10', commit: '12e345', rate: 1e-3, total_steps: '5'}"
    ).learner
    assert learner == {"version": "1.10", "commit": "12e345", "rate": 0.001, "total_steps": 5}


def test_hide_tasks_and_restore_memory_reach_the_evaluation_only_where_they_are_set(parse):
    for unset in ("", "evaluation: {hide_tasks: null}"):
        assert not {"hide_tasks", "restore_memory"} & parse(unset).evaluation.keys()
    assert parse("evaluation: {hide_tasks: false}").evaluation["hide_tasks"] is False
    exp = parse("evaluation: {hide_tasks: true, restore_memory: true}")
    tasks = exp.benchmark.test_tasks
    protocol = mb.evaluate(lambda obs, rng: 0 * obs[..., :2], tasks, **exp.evaluation).protocol
    assert (protocol["hide_tasks"], protocol["restore_memory"]) == (True, True)


@pytest.mark.parametrize("vector", [[], ["sampler.num_envs=2"]])
def test_action_repeat_reaches_the_sampler_the_environment_and_the_evaluation(parse, vector):
    with parse("sampler: {action_repeat: 2}", *vector) as exp:
        rollouts = exp.sampler.collect(lambda obs, rng: 0 * obs[..., :2])
        assert rollouts.valid.shape[2] == exp.env.max_path_length == 2
        assert exp.evaluation["action_repeat"] == 2
    own = parse("sampler: {action_repeat: 2}", "evaluation.action_repeat=1")
    assert own.evaluation["action_repeat"] == 1
    assert "action_repeat" not in parse("").evaluation


@pytest.mark.parametrize("section", ["sampler", "evaluation"])
@pytest.mark.parametrize(
    ("repeat", "message"), [(4, "longer than the horizon"), (0, "positive integer")]
)
def test_a_bad_action_repeat_is_refused_with_its_line(parse, section, repeat, message):
    with pytest.raises(mb.ConfigError, match=f"line 2: {section}.action_repeat.*{message}"):
        parse(f"{section}: {{action_repeat: {repeat}}}")
