"""`demonstrations=` gives `adapt` the expert's episodes."""

import numpy as np
import pytest

import metabench as mb
from metabench.runtime.policies import ZeroPolicy
from metabench.tasks.registry import family_names, find_family

TASKS = mb.ML1("reach", horizon=40, tasks_per_family=4).test_tasks


def imitate(policy, rollouts):
    actions = iter(np.moveaxis(rollouts.actions[:, :1], 2, 0))
    return lambda obs, rng: next(actions)


def test_imitating_one_demonstration_solves_only_its_own_task():
    options = {"demonstrations": 1, "episodes": 1, "hide_tasks": True}
    result = mb.evaluate(ZeroPolicy(TASKS), TASKS, imitate, **options)
    assert [point.final_success for point in result.curve] == [0, 1]
    assert result.protocol["demonstrations"] == 1
    assert "the expert's demonstrations" in repr(result)
    plain = mb.evaluate(ZeroPolicy(TASKS), TASKS, lambda p, r: p, 1, 1, 1, hide_tasks=True)
    with pytest.raises(mb.ConfigError, match="demonstrations"):
        mb.aggregate([result, plain])


def test_they_are_seen_through_the_wrappers_and_show_no_task():
    seen = []
    mb.evaluate(
        ZeroPolicy(TASKS),
        TASKS,
        lambda policy, rollouts: seen.append(rollouts) or policy,
        adaptation_steps=2,
        demonstrations=3,
        hide_tasks=True,
        wrappers=[mb.wrappers.Pixels(4), "rl2"],
        randomize={"color_noise": 0.5, "action_noise": mb.Uniform(0, 0.1)},
    )
    first, second = seen
    assert first.obs["pixels"].shape == (4, 3, 40, 4, 4, 3)
    assert first.final_success.all() and not np.array_equal(first.actions, second.actions)  # noqa: PT018
    with pytest.raises(mb.ConfigError, match="hidden"):
        first.env_info["goal"]


@pytest.mark.parametrize(
    ("tasks", "options", "cause"),
    [
        (TASKS, {}, "need one"),
        (TASKS, {"adapt": imitate, "adaptation_steps": 0}, "adaptation_steps of 1"),
        (TASKS, {"adapt": imitate, "adaptation_episodes": 4}, "takes the place of"),
        (mb.ML1("cheetah-vel").test_tasks, {"adapt": imitate}, "has no expert"),
    ],
)
def test_what_would_be_ignored_is_refused(tasks, options, cause):
    with pytest.raises(mb.ConfigError, match=cause):
        mb.evaluate(ZeroPolicy(tasks), tasks, demonstrations=1, **options)


def test_every_family_is_described_in_one_sentence_that_its_tasks_share():
    for name in family_names():
        text = find_family(name).description
        assert (text[0].isupper(), text.count("."), text[-1], "paper" in text) == (
            True,
            1,
            ".",
            False,
        )
    heavy = mb.ML1("push", physics={"mass": mb.Uniform(1, 2)}).train_tasks
    assert {task.description for task in heavy} == {find_family("push").description}
