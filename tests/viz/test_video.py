"""Videos for notebooks."""

import base64
import re
from pathlib import Path

import imageio_ffmpeg
import jax
import numpy as np
import pytest

import metabench as mb
from metabench.viz import overlay
from metabench.viz.filming import Trial
from tests.runtime.test_action_repeat import blinking
from tests.runtime.test_episode_starts import Clock

TASKS = mb.ML1("point-nav", horizon=12).test_tasks


class Recurrent:
    def reset(self):
        self.seen = []

    def __call__(self, obs, rng):
        self.seen.append(obs)
        return np.ones((1, 2)), {"value": np.zeros(1)}


def test_a_video_plays_inline_and_saves_the_same_film():
    video = mb.viz.video(TASKS, task=TASKS[3], width=64, height=48)
    video.save("episode.mp4")
    (inline,) = re.findall('src="data:video/mp4;base64,(.*?)"', video._repr_html_())
    assert base64.b64decode(inline) == Path("episode.mp4").read_bytes()
    frames, _ = imageio_ffmpeg.count_frames_and_secs("episode.mp4")
    assert video.caption.endswith(f"solved at step {frames - 1}"), "which ends the episode"
    with pytest.raises(mb.ConfigError, match="mp4"):
        video.save("episode.gif")


def test_a_film_shows_a_hidden_goal_unless_told_not_to():
    default, shown, hidden = (
        mb.viz.video(TASKS, width=64, height=48, **options).mp4
        for options in ({}, {"show_goal": True}, {"show_goal": False})
    )
    assert default == shown != hidden


def test_filming_after_training_does_not_fork_jaxs_threads():
    jax.block_until_ready(jax.numpy.ones(2) + 1)  # From here on, a fork gives a warning.
    assert "solved" in mb.viz.video(TASKS, width=64, height=48).caption


def test_filming_teaches_a_normaliser_nothing():
    train = mb.ML1("point-nav", horizon=12).train_tasks
    with mb.Sampler(train, 1, 1, wrappers=["normalize_reward"]) as sampler:
        sampler.collect([mb.expert(train[0])], [train[0]])
    before = sampler.wrappers[0].state_dict()
    video = mb.viz.video(TASKS, width=64, height=48, wrappers=sampler.wrappers)
    assert (sampler.wrappers[0].state_dict(), "normalised return" in video.caption) == (
        before,
        True,
    )


def test_a_policy_is_called_as_the_sampler_calls_one_for_a_task():
    policy = Recurrent()
    video = mb.viz.video(TASKS, policy, width=16, height=16)
    assert np.shape(policy.seen) == (12, 1, 4)
    assert not np.any(policy.seen, axis=(0, 1))[2:].any(), "the goal stays hidden"
    assert "not solved" in video.caption


@pytest.mark.parametrize(
    ("tasks", "options", "message"),
    [
        (TASKS[0], {}, "expected a TaskSet"),
        (TASKS, {"task": 50}, "not a position"),
        (TASKS, {"task": mb.ML1("point-nav").train_tasks[0]}, "a train task"),
        (TASKS, {"policy": [Recurrent()]}, r"policies\[0\]"),
        (TASKS, {"episodes": 0}, "episodes must be a positive integer"),
        (TASKS, {"episodes": 10**12}, "fewer episodes"),
        (TASKS, {"fps": 3}, "'camera'"),
        (mb.ML1("cheetah-vel").test_tasks, {}, "no expert"),
    ],
)
def test_bad_input_is_named(tasks, options, message):
    with pytest.raises(mb.ConfigError, match=message):
        mb.viz.video(tasks, **options)


def test_a_film_of_held_actions_has_a_frame_for_each_and_keeps_real_time():
    def creep(obs, rng):
        return np.full((1, 2), 0.01)

    plain, held = (mb.viz.video(TASKS, creep, width=64, height=48, action_repeat=n) for n in (1, 4))
    assert held.caption == plain.caption.replace("12 steps", "3 decisions")
    held.save("held.mp4")
    frames, seconds = imageio_ffmpeg.count_frames_and_secs("held.mp4")
    assert frames == 4
    assert 12 <= round(seconds * TASKS.definitions[0].render_fps) <= 16


def test_a_film_tells_of_a_success_inside_a_held_action_and_the_policy_of_the_start():
    clock = Clock()
    assert Trial(mb.make(blinking((5, 0)), action_repeat=3), clock).episodes[0].solved_at == 2
    assert clock.masks == [[True]]


def test_a_diverged_episode_is_not_solved_and_the_caption_says_why():
    @mb.register("lucky-point-v1")
    class Lucky(type(TASKS.definitions[0])):
        def step(self, state, actions, draws):
            steps.append(None)
            return mb.Outcome(np.full(len(actions), np.nan if len(steps) == 3 else 0.0), True)

    steps, tasks = [], mb.ML1("lucky-point").train_tasks
    caption = mb.viz.video(tasks, width=16, height=16).caption
    assert caption.endswith("1 episode diverged, not solved")


class Learner:
    """Stands still until its third episode, and is the expert from then on."""

    def reset(self):
        self.episodes = 0

    def on_episode_start(self, mask):
        self.episodes += 1

    def __call__(self, obs, rng):
        return mb.expert(TASKS[0])(obs) * (self.episodes > 2)


def test_a_trial_keeps_the_policys_memory_and_pauses_after_each_episode():
    video = mb.viz.video(TASKS, Learner(), episodes=4, width=64, height=48)
    assert "4 episodes" in video.caption
    assert video.caption.endswith("solved at the end of episodes 3, 4")
    video.save("trial.mp4")
    walk = len(Trial(mb.make(TASKS), mb.expert(TASKS[0])).episodes[0].actions)
    assert imageio_ffmpeg.count_frames_and_secs("trial.mp4")[0] == 2 * 12 + 2 * walk + 4 * 6


def test_a_trials_pictures_show_the_episodes_that_ran_and_only_outcomes_so_far():
    tasks = TASKS.replace(random_init=True)
    with mb.make(tasks, "rgb_array", width=240, height=240, show_goal=True) as env:
        trial = Trial(env, Learner(), episodes=3, seed=5)
        pictures = list(trial.pictures([[0, len(each.actions)] for each in trial.episodes]))
        starts = [(env.reset(seed=seed), env.render())[1] for seed in (5, None, None)]
    np.testing.assert_array_equal(np.array(pictures)[::2, -240:], starts)
    assert len({start.tobytes() for start in starts}) == 3

    failed, solved = (
        np.array([(picture[:20] == colour).all(axis=2).sum() for picture in pictures])
        for colour in (overlay.FAILED, overlay.SOLVED)
    )
    assert (failed / failed[1]).round().tolist() == [0, 1, 1, 2, 2, 2]
    assert (solved > 0).tolist() == [False] * 5 + [True]
