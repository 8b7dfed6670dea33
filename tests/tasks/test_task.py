import json
import pickle

import numpy as np
import pytest

import metabench as mb

REACH = {"goal": (0.0, 0.85, 0.2), "object": (0.05, 0.65, 0.02)}


def test_a_task_is_plain_frozen_data():
    task = mb.Task("reach", params=REACH)
    assert (task.family, task.env_name, dict(task.params)) == ("reach-v1", "reach-v1", REACH)
    assert task.goal.tolist() == [0.0, 0.85, 0.2]
    for name in ("id", "params", "colour"):
        with pytest.raises(AttributeError, match=name):
            setattr(task, name, 1)
    with pytest.raises(TypeError):
        task.params["goal"] = (0, 0, 0)
    task.goal[0] = 9
    assert task.goal[0] == 0


def test_the_repr_shows_what_builds_the_task():
    task = mb.Task("bandit", {"odds": [0.25, 1]}, {"arms": 2})
    assert repr(task) == (
        "Task('bandit-v1', params={'odds': (0.25, 1.0)}, options={'arms': 2, 'pulls': 100})"
    )


def test_the_id_survives_json_and_float64():
    for task in mb.ML1("push").train_tasks:
        assert 0 <= task.id < 2**48
        assert json.loads(json.dumps(task.id)) == int(float(task.id)) == task.id


def test_equality_ignores_spelling_rounding_and_the_sign_of_zero():
    spelled = {"object": np.array(REACH["object"], np.float32), "goal": [-0.0, 0.85 + 1e-9, 0.2]}
    assert len({mb.Task("reach", REACH), mb.Task("reach-v1", spelled)}) == 1


def test_the_id_covers_the_family_and_its_options_but_not_the_benchmark():
    odds = {"odds": [0.5] * 5}
    assert mb.Task("reach", REACH).id != mb.Task("pick-place", REACH).id
    assert mb.Task("bandit", odds).id != mb.Task("bandit", odds, {"pulls": 10}).id
    assert mb.Task("bandit", odds).id == mb.Task("bandit", odds, {"pulls": np.int64(100)}).id
    assert mb.ML1("reach").train_tasks[3].id == mb.MT1("reach", horizon=9).train_tasks[3].id


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"goal": REACH["goal"]}, "'object' .* is missing"),
        ({**REACH, "gaol": 1}, "no task parameter 'gaol'"),
        ({**REACH, "goal": (0, 0.85)}, r"shaped \(3,\)"),
        ({**REACH, "goal": (0, (1, 2), 3)}, r"shaped \(3,\)"),
        ({**REACH, "goal": ("0", "0.85", "0.2")}, "must be numbers"),
        ({**REACH, "goal": (0, 0.85, 2)}, "outside"),
        ({**REACH, "goal": (0, 0.85, np.nan)}, "outside"),
        ([1, 2, 3], "must map"),
    ],
)
def test_parameters_are_checked_against_the_family(params, message):
    with pytest.raises(mb.ConfigError, match=message):
        mb.Task("reach", params)


def test_parameters_and_options_go_through_json_and_pickle():
    task = mb.ML1("bandit").train_tasks[0]
    params, options = json.loads(json.dumps([task.params, task.options]))
    assert mb.Task("bandit", params, options) == task
    assert pickle.loads(pickle.dumps(task.params)) == task.params
