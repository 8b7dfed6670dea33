"""When a lesson ends, by itself and under a Sampler."""

import json

import numpy as np
import pytest

import metabench as mb
from metabench.tasks.curricula import LessonProgress

TASKS = mb.ML1("point-nav", horizon=10).train_tasks


def curriculum(*criteria, **named):
    ending = mb.CompletionCriteria(*criteria, **named)
    return mb.Curriculum(
        [mb.Lesson(f"L{n}", n / 1000, ending if n < 2 else None) for n in range(3)]
    )


def lessons_after(collects, taught):
    progress, lessons = LessonProgress(), []
    for values in collects:
        progress = progress.after(taught, dict.fromkeys(("reward", "progress", "success"), values))
        lessons.append(progress.lesson)
    return lessons


def test_the_measure_must_be_strictly_above_and_lessons_go_one_at_a_time_never_back():
    taught = curriculum("reward", 5, signal_smoothing=False)
    assert lessons_after([[5], [99], [-99], [6], [99], [-99]], taught) == [0, 1, 1, 2, 2, 2]


def test_every_lesson_lasts_its_own_minimum_of_episodes():
    assert lessons_after([[1, 1]] * 6, curriculum("reward", 0, 5)) == [0, 0, 1, 1, 1, 2]


def test_the_mean_covers_the_last_min_lesson_length_episodes():
    taught = curriculum("reward", 5, 4, False)
    assert lessons_after([[-90, -90], [0, 0], [8, 8], [3, 3]], taught) == [0, 0, 0, 1]


def test_smoothing_keeps_a_quarter_of_the_old_measure():
    assert lessons_after([[0], [8]], curriculum("reward", 5.99)) == [0, 1]
    assert lessons_after([[0], [8], [8]], curriculum("reward", 6)) == [0, 0, 1]


def test_smoothing_starts_from_the_first_measurement_so_a_negative_threshold_holds():
    assert lessons_after([[-10], [-10]], curriculum("reward", -8)) == [0, 0]


def test_progress_is_not_smoothed():
    assert lessons_after([[0.1], [0.51]], curriculum("progress", 0.5)) == [0, 1]


def still(obs, rng):
    return np.zeros((*obs.shape[:-1], 2))


def sampler_of(taught, tasks=TASKS, **options):
    return mb.Sampler(tasks, 2, 2, threads=1, randomize={"action_noise": taught}, **options)


def noise_of(rollouts):
    (value,) = np.unique(rollouts.env_info["parameters/action_noise"])
    return value


def test_progress_moves_lessons_between_collects():
    with sampler_of(curriculum("progress", 0.5), total_steps=160) as sampler:
        seen = [noise_of(sampler.collect(still)) for _ in range(5)]
        assert (seen, sampler.lessons["action_noise"].name) == ([0, 0, 0, 0.001, 0.002], "L2")


@pytest.mark.parametrize(("measure", "threshold"), [("success", 0.9), ("reward", -1)])
def test_only_a_policy_that_does_well_moves_on_and_rewards_are_measured_raw(measure, threshold):
    with sampler_of(
        curriculum(measure, threshold, 0, False), wrappers=["normalize_reward"]
    ) as sampler:
        tasks = sampler.sample_tasks()
        sampler.collect(still, tasks)
        assert sampler.lessons["action_noise"].name == "L0"
        sampler.collect(mb.expert(tasks), tasks)
        assert sampler.lessons["action_noise"].name == "L1"


def test_evaluation_moves_nothing():
    with sampler_of(curriculum("reward", -1000, 8)) as sampler:
        sampler.collect(still)
        before = sampler.state_dict()["lessons"]
        assert [noise_of(sampler.collect(still, training=False)) for _ in range(3)] == [0, 0, 0]
        assert (sampler.state_dict()["lessons"], sampler.steps) == (before, 40)


def test_a_saved_state_resumes_in_the_middle_of_a_lesson():
    taught = curriculum("reward", -1000, 8)
    with sampler_of(taught) as first, sampler_of(taught) as second:
        for _ in range(3):
            first.collect(still)
        second.load_state_dict(json.loads(json.dumps(first.state_dict())))
        assert [noise_of(second.collect(still)) for _ in range(2)] == [0.001, 0.002]


def test_an_environment_changes_its_lesson_only_when_told():
    env = mb.make(TASKS, randomize={"action_noise": curriculum()})
    env.set_lesson("action_noise", 2)
    assert env.reset()[1]["parameters"] == {"action_noise": 0.002}
    with pytest.raises(mb.ConfigError, match="has lessons 0 to 2"):
        env.set_lesson("action_noise", 3)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: sampler_of(curriculum("progress", 0.5)), "needs total_steps="),
        (lambda: sampler_of(curriculum("success"), mb.ML1("tabular-mdp").train_tasks), "no notion"),
        (lambda: curriculum("Elo"), "got 'Elo'"),
        (lambda: curriculum("success", 80), "between 0 and 1"),
        (lambda: curriculum("reward", True), "finite number"),
        (lambda: curriculum("reward", 10**400), "finite number"),
        (lambda: mb.Curriculum([mb.Lesson("a", 1), mb.Lesson("b", 2)]), "'a' has no completion"),
        (lambda: mb.Curriculum([]), "one or more Lessons"),
        (lambda: mb.Curriculum(mb.Lesson("a", 1)), "one or more Lessons"),
        (lambda: mb.Lesson(mb.Uniform(0, 1), "a"), "a name and then a value"),
        (lambda: mb.Lesson("a", 1, {"threshold": 1}), "needs mb.CompletionCriteria"),
        (lambda: mb.Lesson("a", 1, seed=0.5), "seed of the lesson 'a'"),
    ],
)
def test_a_curriculum_that_cannot_work_is_refused(make, cause):
    with pytest.raises(mb.ConfigError, match=cause):
        make()
