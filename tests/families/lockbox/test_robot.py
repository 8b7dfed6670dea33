"""The robot level is the game: benchmarks/lockbox_robot.py makes the same checks at full size."""

import copy
import pickle
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import metabench as mb
from metabench.families.lockbox import scene
from metabench.families.lockbox.robot import Robot
from metabench.families.lockbox.rules import SIZES

proofs = SimpleNamespace(
    **runpy.run_path(Path(__file__).parents[3] / "benchmarks/lockbox_robot.py")
)


def boxes(count, size="small", level="robot", **rules):
    return mb.Lockbox(size, level=level, train_size=count, test_size=1, **rules).train_tasks


def collect(policy, tasks, episodes=1, **options):
    with mb.Sampler(tasks, len(tasks), 1, threads=1, **options) as sampler:
        return sampler.collect(policy, tasks, episodes=episodes)


@pytest.mark.parametrize("shift", [None, "structure", "blockers", "depth"])
def test_both_levels_have_the_same_wirings_in_the_same_order(shift):
    game, robot = (
        mb.Lockbox(seed=3, level=level, shift=shift, train_size=40, test_size=20)
        for level in ("game", "robot")
    )
    for split in ("train_tasks", "validation_tasks", "test_tasks"):
        assert np.array_equal(*(mb.lockbox.wiring(getattr(each, split)) for each in (game, robot)))


@pytest.mark.parametrize("random_init", [False, True])
@pytest.mark.parametrize("size", SIZES)
def test_random_tries_by_the_scripted_hand_go_as_in_the_game(size, random_init):
    tries, differing = proofs.play_both_levels(size, 30, 1, random_init)
    assert tries > 25 * SIZES[size].tries
    assert differing == 0


@pytest.mark.slow
def test_ten_thousand_random_tries_go_as_in_the_game():
    runs = [proofs.play_both_levels("small", 260, 5, random_init) for random_init in (False, True)]
    tries, differing = np.sum(runs, axis=0)
    assert tries > 10_000
    assert differing == 0


@pytest.mark.parametrize("random_init", [False, True])
@pytest.mark.parametrize("abuse", [None, *proofs.ABUSES])
def test_two_wirings_look_alike_until_a_counted_try_tells_them_apart(abuse, random_init):
    compared, leaks, illegal = proofs.compare_pairs("small", 16, abuse, random_init)
    assert compared > 150
    assert leaks == illegal == 0


class Telling(Robot):
    def reward(self, s):
        return super().reward(s) + 1e-6 * s.goal[:, -1]


class Brittle(proofs.Watched):
    def update(self, s):
        changes = super().update(s)
        return changes | {
            "thrown": np.maximum(changes.get("thrown", s.thrown), s.stray[:, None] > 0.2)
        }


def test_those_checks_catch_a_box_that_leaks_or_breaks():
    mb.register("telling-v1")(Telling)
    assert proofs.compare_pairs("small", 8, None, False, "telling")[1] > 0
    assert proofs.search_for_force("small", 20, 1, Brittle)[1] > 0


@pytest.mark.parametrize("generations", [2, pytest.param(25, marks=pytest.mark.slow)])
def test_searched_abuse_takes_no_part_half_way(generations):
    furthest, illegal = proofs.search_for_force("small", 100, generations)
    assert scene.PLAY / scene.TRAVEL < furthest < 0.5
    assert illegal == 0


@pytest.mark.parametrize("random_init", [False, True])
@pytest.mark.parametrize("size", SIZES)
def test_the_expert_opens_every_box_by_a_shortest_way(size, random_init):
    tasks, games = boxes(20, size, random_init=random_init), boxes(20, size, "game")
    robot, game = (collect(mb.expert(each), each) for each in (tasks, games))
    assert robot.final_success.all()
    left = [each.definitions[0].observation_parts["tries_left"] for each in (tasks, games)]
    assert np.array_equal(robot.last_obs[..., left[0]], game.last_obs[..., left[1]])


@pytest.mark.parametrize(
    "physics", [{"mass": 2.0, "damping": 0.75, "friction": 3.0}, {"mass": 0.5, "damping": 2.0}]
)
def test_no_knob_makes_a_try_by_itself_at_the_limits_of_the_physics(physics):
    tasks = boxes(30, "medium", horizon=160)
    left = tasks.definitions[0].observation_parts["tries_left"]
    usual, varied = (collect(mb.expert(tasks), tasks, randomize=each) for each in (None, physics))
    assert varied.final_success.all()
    assert np.array_equal(usual.last_obs[..., left], varied.last_obs[..., left])


def test_an_open_lid_earns_more_than_any_other_step_and_stays_open():
    tasks, noise = boxes(60), np.random.default_rng(0)
    expert = mb.expert(tasks)
    rollouts = collect(lambda obs, _: expert(obs) + noise.normal(0, 0.4, (60, 1, 4)), tasks)
    opened = rollouts.env_info["success"]
    assert 0.2 < rollouts.final_success.mean() < 1
    assert (np.diff(opened.astype(int)) >= 0).all()
    assert (rollouts.rewards[opened] == 10).all()
    assert 0 <= rollouts.rewards[~opened].min() < rollouts.rewards[~opened].max() < 5


def test_a_try_pays_even_if_its_part_is_locked():
    tasks = boxes(4)
    idle = collect(lambda obs, _: np.zeros((4, 1, 4)), tasks)
    on_the_lid = collect(mb.lockbox.embody(lambda obs, _: np.full((4, 1), 4)), tasks)
    assert not on_the_lid.final_success.any()
    assert (on_the_lid.returns > idle.returns).all()


def test_random_init_deals_the_parts_but_not_the_key_whatever_the_task():
    tasks = boxes(24, random_init=True)
    family = tasks.definitions[0]
    with proofs.slots_of(tasks) as envs:
        deals = [family.seen(envs.reset(seed=seed)[0]).objects[..., 0] for seed in (0, [0] * 24)]
    assert np.sort(deals[0]) == pytest.approx(np.tile(sorted(scene.bays(family.size)), (24, 1)))
    assert len(np.unique(deals[0], axis=0)) > 10
    assert not deals[0][:, -1].any()
    assert len(np.unique(deals[1], axis=0)) == 1


def test_a_copy_made_while_a_knob_crosses_over_goes_on_alike():
    tasks = boxes(1, random_init=True)
    env, expert = mb.make(tasks), mb.expert(tasks[0])
    obs, _ = env.reset(seed=0)
    while not obs[env.observation_parts["thrown"]].any():
        obs, *_ = env.step(expert(obs))
    copies = pickle.loads(pickle.dumps(env)), copy.deepcopy(env)
    truncated = False
    while not truncated:
        action = expert(obs)
        obs, reward, _, truncated, _ = env.step(action)
        assert all(np.array_equal(each.step(action)[0], obs) for each in copies)
    assert reward == 10


@pytest.mark.parametrize("explorer", [mb.explorer, mb.lockbox.naive_explorer])
def test_an_explorer_solves_the_same_episodes_at_both_levels(explorer):
    levels = boxes(20, random_init=True), boxes(20, level="game")
    robot, game = (collect(explorer(tasks), tasks, 3).final_success for tasks in levels)
    assert np.array_equal(robot, game)
    assert robot[..., 0].mean() < robot[..., -1].mean()


class Diary:
    """A game policy that writes down all that it is told."""

    def __init__(self, task):
        self.expert, self.entries = mb.expert(task), []

    def reset(self):
        self.entries.append("reset")

    def on_episode_start(self, mask):
        self.entries.append(mask.tolist())

    def __call__(self, obs, rng):
        self.entries.append((obs.dtype, obs.tolist()))
        return self.expert(obs), {"value": np.zeros(obs.shape[:-1])}


class TestEmbody:
    @pytest.mark.parametrize("goal_visible", [False, True])
    def test_tells_a_policy_exactly_what_the_game_would(self, goal_visible):
        robot, game = (
            boxes(1, "medium", level).replace(goal_visible=goal_visible)
            for level in ("robot", "game")
        )
        embodied, plain = Diary(game[0]), Diary(game[0])
        assert collect(mb.lockbox.embody(embodied), robot, 2).final_success.all()
        collect(plain, game, 2)
        assert embodied.entries == plain.entries

    def test_reads_the_board_through_noise_wrappers_and_pixels(self):
        tasks, wrappers = boxes(5), [mb.wrappers.Pixels(8, full_state=True)]
        policy = mb.expert(boxes(5, level="game"))
        noisy = {"observation_noise": 0.001}
        assert collect(mb.lockbox.embody(policy), tasks, 2, randomize=noisy).final_success.all()
        assert collect(mb.lockbox.embody(policy), tasks, wrappers=wrappers).final_success.all()
        assert collect(
            mb.lockbox.embody(policy, "small"), tasks, wrappers=["rl2"]
        ).final_success.all()

    @pytest.mark.parametrize("action", [5, -1, 0.5, [0, 1]])
    def test_refuses_what_is_no_try(self, action):
        obs, _ = mb.make(boxes(1)).reset()
        with pytest.raises(mb.ActionError, match="whole numbers from 0 to 4"):
            mb.lockbox.embody(lambda obs, rng: action)(obs)

    def test_refuses_the_games_observations_and_pictures_alone(self):
        policy = mb.lockbox.embody(lambda obs, rng: 0)
        with pytest.raises(mb.ConfigError, match="robot level's unnormalised observations"):
            policy(mb.make(boxes(1, level="game")).reset()[0])
        with pytest.raises(mb.ConfigError, match="full_state=True"):
            policy(mb.make(boxes(1), wrappers=[mb.wrappers.Pixels(8)]).reset()[0])

    def test_refuses_slots_that_are_out_of_step(self):
        policy, envs = mb.lockbox.embody(lambda obs, rng: [0, 0]), mb.make_vec(boxes(2), 2)
        envs.step(policy(envs.reset()[0]))
        obs, _ = envs.reset(options={"reset_mask": np.array([False, True])})
        with pytest.raises(mb.ConfigError, match="begin their episodes together"):
            policy(obs)
