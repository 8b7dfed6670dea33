"""A person can play the lockbox, and leave at any time."""

import io
import re

import pytest

import metabench as mb


@pytest.fixture
def play(run, monkeypatch):
    def with_lines(options, lines):
        monkeypatch.setattr("sys.stdin", io.StringIO("".join(f"{line}\n" for line in lines)))
        status, printed, errors = run(f"play {options}")
        return status, " ".join(printed.split()), errors

    return with_lines


def test_the_options_pick_the_box_and_its_locks_are_shown_only_at_the_end(play):
    tasks = mb.Lockbox("small", seed=2).train_tasks
    env, expert = mb.make(tasks[7:8]), mb.expert(tasks[7])
    obs, words = env.reset()[0], []
    while "lid" not in words:
        words.append(["blue", "orange", "purple", "cyan", "lid"][action := expert(obs)])
        obs = env.step(action)[0]
    status, printed, _ = play("lockbox --task 7 --seed 2 --trial 2", ["?"] * 4 + words * 2)
    before, after = printed.split("You solved 2 of 2 episodes.")
    assert (status, before.count("no try was spent")) == (0, 4)
    assert "The lid is free only while" in after
    assert "The lid is free only while" not in before


@pytest.mark.parametrize("lines", [["lid"], ["lid", "quit", "lid"]], ids=["end of input", "quit"])
def test_leaving_early_is_no_error_and_the_same_box_can_be_asked_for_again(play, lines):
    status, printed, errors = play("lockbox", lines)
    assert (status, errors, printed.count("The lid is locked")) == (0, "", 1)
    assert play(f"lockbox {re.search(r'--size .*--seed 0', printed)[0]}", lines)[1] == printed


def test_ctrl_c_ends_it_without_a_traceback(run, monkeypatch):
    def interrupted(prompt):
        raise KeyboardInterrupt

    monkeypatch.setattr("builtins.input", interrupted)
    status, _, errors = run("play lockbox")
    assert (status, errors.strip()) == (130, "")


@pytest.mark.parametrize(
    ("options", "cause"),
    [("chess", "'lockbox'"), ("lockbox --size huge", "'large'"), ("lockbox --task -1", "position")],
)
def test_bad_options_name_the_cause(play, options, cause):
    status, _, errors = play(options, [])
    assert (status, cause in errors) == (2, True)
