"""A data set is judged by what its steps reported, whatever its writer was told."""

import dataclasses

import numpy as np
import pytest

import metabench as mb
from tests.datasets.trials import BENCHMARK, GAME, POINTS, collect, write


def broken(report):
    return {violation.rule: violation.message for violation in report.violations}


def test_an_honest_data_set_passes_every_rule(tmp_path, run):
    path = write(tmp_path / "data", POINTS, collect(POINTS, 3, randomize={"action_noise": 0.1}))
    for data in (path, mb.Dataset(path), [mb.Dataset(path, window=1), *collect(POINTS)]):
        report = mb.verify(data, BENCHMARK)
        assert (set(report.rules.values()), report.unique_tasks) == ({"passed"}, 6)
        assert report.randomized == ("action_noise",)
    assert set(broken(mb.verify(path, max_tasks=5))) == {"budget"}
    BENCHMARK.save("points.json")
    assert run("verify data --tasks points.json")[0] == 0
    assert "name its folder" in run("verify data/episodes.arrows --tasks points.json")[2]
    status, output, _ = run("verify data --tasks points.json --split test")
    assert status == 1
    assert "at data, trial 0, episode 0 is not in the test set" in output


def test_test_tasks_that_are_passed_off_as_training_tasks(tmp_path):
    (honest,), (test,) = collect(POINTS), collect(BENCHMARK.test_tasks)
    path = write(tmp_path / "a", POINTS, [honest, dataclasses.replace(test, tasks=honest.tasks)])
    found = broken(mb.verify(path, BENCHMARK))
    assert found.keys() == {"membership", "assignment"}
    assert "trial 6, episode 0" in found["membership"]
    info = test.env_info | {"task_id": honest.env_info["task_id"]}
    path = write(
        tmp_path / "b", POINTS, [dataclasses.replace(test, tasks=honest.tasks, env_info=info)]
    )
    assert "goal" in broken(mb.verify(path, BENCHMARK))


def test_trials_without_reports_pass_no_rule_but_their_test_tasks_are_found(tmp_path):
    def verified(tasks):
        silent = [dataclasses.replace(each, env_info={}) for each in collect(tasks)]
        return mb.verify(write(tmp_path / tasks.split, tasks, silent), BENCHMARK)

    assert set(verified(POINTS).rules.values()) == {"not checked"}
    assert broken(verified(BENCHMARK.test_tasks)).keys() == {"membership"}


@pytest.mark.parametrize(
    ("name", "rules"), [("task_id", {"episode"}), ("goal", {"goal"}), ("start_id", {"start"})]
)
def test_a_change_at_one_single_step_is_found(tmp_path, name, rules):
    (rollouts,) = collect(POINTS)
    rollouts.env_info[name][1, 3, 2] = rollouts.env_info[name][0, 0, 0] + (name != "task_id")
    found = broken(mb.verify(write(tmp_path, POINTS, [rollouts]), BENCHMARK))
    assert found.keys() == broken(mb.verify(rollouts, BENCHMARK)).keys() >= rules
    assert "trial 3, episode 1, step 3" in found[min(rules)]


@pytest.mark.parametrize(
    ("tasks", "wrappers"),
    [(POINTS, []), (GAME, ["rl2"]), (GAME, [mb.wrappers.Pixels(8)])],
    ids=["points", "game", "pictures"],
)
def test_a_shown_goal_is_found_even_if_the_rules_deny_it(tmp_path, tasks, wrappers):
    shown = tasks.replace(goal_visible=True)
    (rollouts,), (hidden,) = (collect(each, wrappers=wrappers) for each in (shown, tasks))
    assert mb.verify(write(tmp_path / "hidden", tasks, [hidden]), tasks).ok
    assert mb.verify(write(tmp_path / "open", shown, [rollouts]), shown).ok
    assert "goal_visible=True" in broken(mb.verify(tmp_path / "open", tasks))["goal"]
    path = write(
        tmp_path / "denied", tasks, [hidden, dataclasses.replace(rollouts, rules=tasks.rules)]
    )
    assert f"an observation shows one at {path}, trial 6" in broken(mb.verify(path, tasks))["goal"]


def test_a_moved_start_is_found_even_if_the_rules_deny_it(tmp_path):
    tasks = mb.ML1("reach", horizon=2, tasks_per_family=3).train_tasks
    moving = tasks.replace(random_init=True)
    path = write(tmp_path / "open", moving, collect(moving, envs=1, episodes=1))
    assert mb.verify(path, moving).rules["start"] == "not checked"
    assert broken(mb.verify(path, tasks)).keys() == {"start"}
    denied = dataclasses.replace(*collect(moving), rules=tasks.rules)
    found = broken(mb.verify(write(tmp_path / "denied", tasks, [denied]), tasks))
    assert "two start states" in found["start"]


@pytest.mark.parametrize(
    ("kept", "passed"),
    [([], set()), (["task_id"], {"budget", "membership", "assignment", "episode"})],
)
def test_no_rule_passes_on_what_was_not_reported(tmp_path, kept, passed):
    (rollouts,) = collect(POINTS)
    bare = dataclasses.replace(rollouts, env_info={name: rollouts.env_info[name] for name in kept})
    report = mb.verify(write(tmp_path, POINTS, [bare]), BENCHMARK)
    assert {rule for rule, status in report.rules.items() if status != "not checked"} == passed


def test_one_changed_byte_of_an_early_append_is_found(tmp_path):
    appended = collect(POINTS, 2)
    table = write(tmp_path, POINTS, appended) / "episodes.arrows"
    content = bytearray(table.read_bytes())
    content[content.index(np.ascontiguousarray(appended[0].rewards).tobytes())] ^= 1
    table.write_bytes(content)
    with pytest.raises(mb.FormatError, match=r"append 0 of episodes\.arrows does not match"):
        mb.verify(tmp_path, BENCHMARK)
