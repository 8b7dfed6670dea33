"""What docs/puzzles.md says of each puzzle's observation and layout is what the simulator does."""

import functools
import re

import numpy as np
import pytest

import metabench as mb
from tests.manual import ROOT

PAGE = (ROOT / "docs" / "puzzles.md").read_text("utf-8")
PUZZLES = [name.removesuffix("-v1") for name in mb.Puzzles().train_tasks.families]
LAMPS = slice(53, 61)


def table(header):
    """The rows of the table whose header begins so, by their first cell."""
    lines = PAGE[PAGE.index(f"| {header} |") :].partition("\n\n")[0].splitlines()[2:]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    return {first: rest for first, *rest in rows}


def numbers(text):
    return [float(each) for each in re.findall(r"-?\d+(?:\.\d+)?", text)]


def points(text):
    return np.array([numbers(each) for each in re.findall(r"\(.*?\)", text)])


def centres(name):
    return points(table("puzzle | thing")[name][1])


@functools.cache
def played(name, explore=False):
    """Some tasks, and the observations `(tasks, episodes, steps, 63)` of the expert or explorer."""
    tasks = mb.MT1(name).train_tasks[:12]
    policy, episodes = (mb.explorer(tasks), 2) if explore else (mb.expert(tasks), 1)
    with mb.Sampler(tasks, len(tasks), 1) as sampler:
        return tasks, sampler.collect(policy, tasks, episodes).next_obs


@pytest.mark.parametrize("name", PUZZLES)
def test_the_slices_and_the_objects_are_where_the_page_says(name):
    env = mb.make(mb.ML1(name).train_tasks)
    obs, parts = env.reset()[0], env.observation_parts
    listed = {row[0].strip("`"): where for where, row in table("slice | part").items()}
    assert listed == {part: f"{parts[part].start}:{parts[part].stop}" for part in listed}
    assert sum(obs[parts[part]].size for part in listed) == obs.size
    cells = table("puzzle | `object`")[name]
    for part, cell in zip(("object", "second_object", "object_3"), cells, strict=True):
        expected = np.zeros(7) if cell == "none" else [*points(cell)[0], 1, 0, 0, 0]
        np.testing.assert_allclose(obs[parts[part]], expected, atol=1e-6)


@pytest.mark.parametrize("name", PUZZLES)
def test_the_horizon_the_trial_and_the_hands_range_are_as_listed(name):
    tasks = mb.ML1(name).train_tasks
    *_, horizon, trial = table("puzzle | tasks | floor | horizon")[name]
    assert (tasks.horizon, tasks.trial_episodes) == (int(horizon), int(trial))
    ranges = [numbers(cell) for cell in table("puzzle | x of the hand")[name]]
    workspace = tasks.definitions[0].workspace
    np.testing.assert_allclose(workspace.min_value, [each[0] for each in ranges], atol=1e-9)
    np.testing.assert_allclose(workspace.max_value, [each[-1] for each in ranges], atol=1e-9)


def test_a_sets_trial_is_the_longest_of_its_puzzles_and_follows_their_options():
    assert mb.Puzzles().test_tasks.trial_episodes == 13
    assert mb.ML1("which-button", choices=6).test_tasks.trial_episodes == 6
    assert mb.ML1("reach").test_tasks.trial_episodes is None


@pytest.mark.parametrize("name", PUZZLES)
def test_exactly_the_listed_lamps_light_up(name):
    obs = np.concatenate([played(name)[1], played(name, explore=True)[1]], axis=1)
    listed = numbers(table("puzzle | lamps")[name][0])
    lit = np.flatnonzero(obs[..., LAMPS].any(axis=(0, 1, 2)))
    assert lit.tolist() == list(range(int(listed[0]), int(listed[-1]) + 1))


@pytest.mark.parametrize("name", ["which-button", "which-drawer", "which-bin"])
def test_each_button_drawer_and_bin_stands_where_listed_and_has_the_lamp_of_its_number(name):
    tasks, obs = played(name)
    assert len(tasks) == len(centres(name))
    np.testing.assert_allclose(
        centres(name)[obs[:, 0, -1, LAMPS].argmax(axis=1)], tasks.goals[:, :2]
    )


def test_each_press_of_a_code_lights_its_lamp_above_the_listed_key():
    tasks, obs = played("keypad")
    for task, episode in zip(tasks, obs[:, 0], strict=True):
        keys = np.array(list(task.params.values()), int)
        moments = (episode[:, LAMPS][:, :3] == 1).argmax(axis=0)
        np.testing.assert_allclose(episode[moments, :2], centres("keypad")[keys], atol=0.015)
        np.testing.assert_allclose(task.goal, keys / 5)


def test_the_dials_lamps_say_on_which_side_the_mark_lies():
    tasks, obs = played("dial-guess", explore=True)
    last = obs[:, 0, -1]
    beyond = tasks.goals[:, 0] - last[:, 4]
    expected = np.where(np.abs(beyond) < 0.01125, 0, np.where(beyond < 0, 1, 2))
    assert last[:, LAMPS].argmax(axis=1).tolist() == expected.tolist()
    np.testing.assert_allclose(
        last[:, 11:13], centres("dial-guess").repeat(len(last), 0), atol=1e-6
    )


@pytest.mark.parametrize(("name", "reach"), [("shuffleboard", 0.02), ("windy-drop", 0.033)])
def test_the_experts_puck_and_ball_end_in_the_listed_place(name, reach):
    assert np.abs(played(name)[1][:, 0, -1, 4:6] - centres(name)).max() < reach


def test_each_sorted_block_ends_in_its_listed_bin_and_has_its_own_lamp():
    tasks, obs = played("sorting", explore=True)
    bins = np.array([[task.params[c] for c in ("orange", "yellow", "blue")] for task in tasks], int)
    np.testing.assert_allclose(tasks.goals, centres("sorting")[bins, 0])
    last = obs[:, :, -1]
    blocks = last[..., 4:25].reshape(*last.shape[:2], 3, 7)[..., :2]
    inside = (np.abs(blocks - centres("sorting")[bins][:, None]) < (0.055, 0.07)).all(axis=-1)
    assert 0 < inside.mean() < 1
    np.testing.assert_array_equal(last[..., LAMPS][..., :3], np.where(inside, 1, -1))
