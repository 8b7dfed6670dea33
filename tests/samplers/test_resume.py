import json

import pytest

import metabench as mb
from tests.runtime.workers.rigs import digest

TASKS = mb.ML1("point-nav", horizon=10, random_init=True, tasks_per_family=7).train_tasks


def curriculum(measure, *thresholds, **criteria):
    ends = [mb.CompletionCriteria(measure, threshold, **criteria) for threshold in thresholds]
    return mb.Curriculum(
        [
            mb.Lesson(f"lesson {number}", mb.Uniform(0, 0.1 * (number + 1)), end)
            for number, end in enumerate([*ends, None])
        ]
    )


def make(tasks=TASKS, **changes):
    options = {
        "meta_batch_size": 3,
        "envs_per_task": 2,
        "seed": 5,
        "threads": 1,
        "wrappers": ["normalize_observation", "normalize_reward", "rl2"],
        "randomize": {
            "action_noise": curriculum("reward", -100, -100, min_lesson_length=30),
            "observation_noise": curriculum("progress", 0.2, 0.7),
        },
        "total_steps": 800,
    }
    return mb.Sampler(tasks, **options | changes)


def policy(obs, rng):
    return rng.normal(size=(*obs.shape[:-1], 2)) - obs[..., :2]


def run(sampler, numbers):
    return [
        digest(sampler.collect([policy] * 3 if number % 2 else policy, episodes=2))
        for number in numbers
    ]


@pytest.mark.parametrize(("stop", "before", "after"), [(0, 0, 0), (1, 0, 2), (2, 0, 0), (4, 2, 3)])
def test_a_resumed_run_equals_the_uninterrupted_one(tmp_path, stop, before, after):
    with make() as whole:
        expected = run(whole, range(7))
    assert [lesson.name for lesson in whole.lessons.values()] == ["lesson 2"] * 2
    with make(workers=before) as first:
        seen = run(first, range(stop))
        first.save(tmp_path / "sampler.json")
    with make(workers=after, seed=99) as second:
        second.load(tmp_path / "sampler.json")
        seen += run(second, range(stop, 7))
    assert seen == expected
    assert second.state_dict() == whole.state_dict()
    assert str(second.report()) == str(whole.report())
    assert (second.seed, second.steps) == (5, whole.steps)


def test_a_state_is_a_snapshot_that_can_rewind_a_running_sampler_again_and_again():
    with make() as sampler:
        run(sampler, range(2))
        state = sampler.state_dict()
        text = json.dumps(state, allow_nan=False)
        expected = run(sampler, range(2, 5))
        for _ in range(2):
            sampler.load_state_dict(state)
            assert run(sampler, range(2, 5)) == expected
        assert json.dumps(state) == text


def test_a_meta_batch_that_was_drawn_but_not_collected_is_not_drawn_again():
    with make() as first, make() as second:
        first.sample_tasks()
        second.load_state_dict(first.state_dict())
        assert second.sample_tasks() == first.sample_tasks()


def test_a_collect_that_raised_leaves_the_state_as_it_was():
    steps = iter(range(5, -1, -1))
    with make() as sampler:
        run(sampler, range(1))
        state = sampler.state_dict()
        with pytest.raises(ZeroDivisionError):
            sampler.collect(lambda obs, rng: policy(obs, rng) * (1 / next(steps)))
        assert sampler.state_dict() == state


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"tasks": TASKS[1:]}, "another task set"),
        ({"tasks": TASKS.replace(random_init=False)}, "another task set"),
        ({"meta_batch_size": 4}, "meta_batch_size=3"),
        ({"envs_per_task": 1}, "envs_per_task=2"),
        ({"world_size": 2}, "world_size=1"),
        ({"wrappers": ["rl2"]}, "wrappers="),
        ({"randomize": None}, "lessons="),
    ],
)
def test_a_state_of_another_run_is_refused(changes, cause):
    with make() as saver, make(**changes) as other, pytest.raises(mb.ConfigError, match=cause):
        other.load_state_dict(saver.state_dict())


def test_a_damaged_state_is_refused_and_changes_nothing():
    with make() as saver, make() as sampler:
        run(saver, range(2))
        state, untouched = saver.state_dict(), sampler.state_dict()
        damaged = [{key: value for key, value in state.items() if key != lost} for lost in state]
        damaged += [state | {key: junk} for key in state for junk in (None, "junk", [], {}, -1)]
        for name, junk in [
            *(("given", junk) for junk in ([-1], [10**30], [], [1, 1])),
            *(("first", junk) for junk in ([[0, 0]], [[99]], [[-1]], [])),
            *(("uses", junk) for junk in ([1], [-1] * 7)),
        ]:
            damaged.append(state | {"stream": state["stream"] | {name: junk}})
        for name, junk in [("lesson", 3), ("episodes", "9"), ("recent", 1), ("smoothed", "x")]:
            lessons = {key: value | {name: junk} for key, value in state["lessons"].items()}
            damaged.append(state | {"lessons": lessons})
        shorter = state["wrappers"][0] | {"mean": [0.0], "variance": [1.0]}
        damaged.append(state | {"wrappers": [shorter, *state["wrappers"][1:]]})
        for each in [*damaged, None, []]:
            with pytest.raises(mb.ConfigError):
                sampler.load_state_dict(each)
            assert sampler.state_dict() == untouched


def test_files_that_hold_no_usable_state_are_named_with_the_cause(tmp_path):
    path = tmp_path / "sampler.json"
    with make() as sampler:
        with pytest.raises(mb.FormatError, match="cannot read the sampler state"):
            sampler.load(path)
        text = json.dumps(sampler.state_dict())
        newer = json.dumps(sampler.state_dict() | {"format": 99})
        for content, cause in [("", "empty"), (text[:-9], "truncated"), (newer, "Upgrade")]:
            path.write_text(content)
            with pytest.raises(mb.FormatError, match=cause):
                sampler.load(path)
        mb.ML1("point-nav").save(path)
        with pytest.raises(mb.FormatError, match="is not a sampler state"):
            sampler.load(path)
