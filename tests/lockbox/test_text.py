"""The lockbox in words says what the game shows, no more, and scores as the game does."""

import copy
import itertools
import re
import runpy
import sys
import threading

import gymnasium
import numpy as np
import pytest

import metabench as mb
from tests.manual import ROOT

WORDS = ["blue", "orange", "purple", "cyan", "lid"]
CHAIN = [[0, 0, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 1, 0]]
SOLUTION = ["blue", "orange", "purple", "lid"]


def boxes(*wirings, **rules):
    tasks = [mb.Task("lockbox", {"wiring": each}, {"size": "small"}) for each in wirings]
    return mb.TaskSet(tasks, **rules)


def started(*arguments, **options):
    env = mb.lockbox.Text(mb.make(boxes(CHAIN)), *arguments, **options)
    env.reset()
    return env


@pytest.fixture(scope="module")
def small():
    return mb.Lockbox("small").test_tasks


def test_a_trial_tells_the_rules_each_outcome_and_each_episodes_end():
    env = mb.lockbox.Text(mb.make(boxes(CHAIN)), trial=2)
    rules, info = env.reset()
    assert "the blue slider, the orange lever, the purple bolt, the cyan slider" in rules
    assert "2 episodes. An episode has 4 tries" in rules
    assert rules.endswith("Episode 1 of 2. Thrown: nothing. 4 tries left.")
    assert info == {"task_id": boxes(CHAIN)[0].id, "solved": (), "invalid": False}
    steps = [env.step(word) for word in ["orange", "blue", "blue", "lid", *SOLUTION]]
    texts, rewards, terminated, truncated, infos = zip(*steps, strict=True)
    assert texts[:4] == (
        "The orange lever is locked, and does not move. Thrown: nothing. 3 tries left.",
        "The blue slider moves, and is thrown. Thrown: blue. 2 tries left.",
        "The blue slider moves, and is back at rest. Thrown: nothing. 1 try left.",
        "The lid is locked, and does not move. No tries are left. Episode 1 is lost.\n\n"
        "Episode 2 of 2. Thrown: nothing. 4 tries left.",
    )
    assert texts[-1] == "The lid opens! Episode 2 is solved.\n\nYou solved 1 of 2 episodes."
    assert rewards == terminated == (0,) * 7 + (1,)
    assert not any(truncated)
    assert infos[-1]["solved"] == (False, True)
    assert all(text in env.observation_space for text in (rules, *texts))
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step("lid")


def test_two_wirings_give_the_same_text_exactly_as_long_as_the_same_observations(small):
    rng, alike = np.random.default_rng(0), 0
    games = [mb.make(small) for _ in range(2)]
    texts = [mb.lockbox.Text(mb.make(small), trial=1) for _ in range(2)]
    for _ in range(200):
        pair = [{"task": int(at)} for at in rng.choice(len(small), 2, replace=False)]
        first, second = (env.reset(options=at)[0] for env, at in zip(texts, pair, strict=True))
        assert first == second
        for game, task in zip(games, pair, strict=True):
            game.reset(options=task)
        for action in rng.integers(5, size=4):
            same = np.array_equal(*(game.step(action)[0] for game in games))
            first, second = (env.step(WORDS[action]) for env in texts)
            assert (first[:4] == second[:4]) == same
            if not same or first[2]:
                break
        alike += same
    assert 10 < alike < 190


def test_a_shown_wiring_is_told_in_words():
    rules, _ = mb.lockbox.Text(mb.make(boxes(CHAIN, goal_visible=True))).reset()
    assert "The blue slider is always free." in rules
    assert "The lid is free only while the purple bolt is thrown." in rules


@pytest.mark.parametrize(
    "reply",
    [
        " Blue\n",
        "Try the blue slider.",
        "Orange is locked, and so is the lid.\n**blue**",
        r"Not \boxed{lid}, but \boxed{\text{blue}}, before orange.",
    ],
)
def test_a_reply_may_think_aloud(reply):
    assert started().step(reply)[0].startswith("The blue slider moves")


@pytest.mark.parametrize(
    ("reply", "fault"),
    [("", "no part"), ("pink", "no part"), ("valid", "no part"), ("blue, lid", "(blue, lid)")],
)
def test_an_invalid_reply_is_explained_and_spends_no_try(reply, fault):
    env = started()
    text, reward, over, _, info = env.step(reply)
    assert fault in text
    assert ", ".join(WORDS) in text
    assert (reward, over, info["invalid"]) == (0, False, True)
    assert env.step("blue")[0].endswith("3 tries left.")


def test_only_invalid_replies_in_a_row_forfeit_an_episode_which_then_shows_nothing():
    env = started(2)
    for reply in ["?", "?", "blue", "?", "?"]:
        assert env.step(reply)[4]["solved"] == ()
    assert env.step("?")[0] == (
        "Your answer names no part of this box, so this episode is forfeited. Episode 1 is lost.\n\n"
        "Episode 2 of 2. Thrown: nothing. 4 tries left."
    )
    assert [env.step(word)[1] for word in SOLUTION] == [0, 0, 0, 1]
    patient = started(max_invalid=None)
    assert {patient.step("?")[4]["solved"] for _ in range(20)} == {()}


@pytest.mark.parametrize("resample", [True, "until_set"])
def test_tasks_are_drawn_between_trials_and_never_within_one(small, resample):
    env, trials = mb.lockbox.Text(mb.make(small, resample=resample), trial=3), []
    env.reset(seed=0)
    for _ in range(5):
        trials.append(
            {env.reset()[1]["task_id"]} | {env.step("lid")[4]["task_id"] for _ in range(12)}
        )
    assert [len(ids) for ids in trials] == [1] * 5
    assert len(set.union(*trials)) > 1


def test_an_ids_environment_plays_in_words_and_can_be_made_again_from_its_spec():
    env = mb.lockbox.Text(gymnasium.make("metabench/Lockbox-small-test"), trial=2)
    assert env.reset(seed=1) == gymnasium.make(env.spec).reset(seed=1)
    assert [env.step("lid")[2] for _ in range(8)] == [False] * 7 + [True]


def test_what_cannot_be_put_into_words_is_refused(small):
    with pytest.raises(mb.ConfigError, match="level='game'"):
        mb.lockbox.Text(mb.make(mb.ML1("point-nav").train_tasks))
    with pytest.raises(mb.ConfigError, match="one environment"):
        mb.lockbox.Text(mb.make_vec(small, 2))
    with pytest.raises(mb.ConfigError, match="own observations"):
        mb.lockbox.Text(mb.make(small, wrappers=["rl2"])).reset()
    with pytest.raises(mb.ActionError, match="a reply is a string"):
        started().step(0)
    agent = mb.lockbox.TextAgent(lambda prompt: "lid", small, trial=2)
    with pytest.raises(mb.ConfigError, match="the same trial="):
        mb.evaluate(agent, small[:2], trial=3)


def mumble(prompt):
    """A reply that depends on the whole prompt, and is often invalid."""
    return np.random.default_rng(list(prompt.encode())).choice([*WORDS, "hm", "hm", "hm"]).item()


@pytest.mark.parametrize("concurrency", [1, 4])
def test_an_agent_is_asked_exactly_what_the_environment_would_ask(small, concurrency):
    tasks, asked, expected = small[:12], [], []
    agent = mb.lockbox.TextAgent(
        lambda prompt: asked.append(prompt) or mumble(prompt), tasks, 4, concurrency=concurrency
    )
    mb.evaluate(agent, tasks, trial=4)
    env = mb.lockbox.Text(mb.make(tasks), trial=4)
    for task in tasks:
        prompt, over = f"{env.reset(options={'task': task})[0]}\n\n", False
        while not over:
            expected.append(prompt)
            text, _, over, _, _ = env.step(mumble(prompt))
            prompt += f"> {mumble(prompt)}\n\n{text}\n\n"
    assert any("is forfeited" in prompt for prompt in expected)
    assert sorted(asked) == sorted(expected)


def test_scored_episodes_each_continue_from_the_end_of_adaptation():
    asked, replies = [], itertools.cycle(SOLUTION)
    agent = mb.lockbox.TextAgent(lambda p: asked.append(p) or next(replies), boxes(CHAIN), 2)
    result = mb.evaluate(agent, boxes(CHAIN), adaptation_episodes=1, episodes=2)
    assert result.final_success == 1
    assert asked[4:8] == asked[8:]


def test_the_example_scores_a_client_that_cannot_be_copied(monkeypatch, capsys):
    example = runpy.run_path(str(ROOT / "examples/language_agent.py"))
    with pytest.raises(TypeError, match="lock"):
        copy.deepcopy(example["StandIn"]())
    monkeypatch.setattr(sys, "argv", ["language_agent.py"])
    monkeypatch.setattr(sys, "path", list(sys.path))
    result = example["main"]()
    assert result.ok
    assert result.curve[0].final_success <= result.floor < 0.5 < result.final_success
    assert re.search(r"\d\.\d\d of 5 episodes solved", capsys.readouterr().out)


def test_without_concurrency_the_function_is_called_in_the_callers_thread(small):
    threads = set()
    agent = mb.lockbox.TextAgent(lambda _: threads.add(threading.get_ident()) or "lid", small)
    assert mb.evaluate(agent, small[:3], trial=5).solved_episodes == 0
    assert threads == {threading.get_ident()}
