"""Centers, shuffled fixtures and a scene's own camera, as users write them."""

import numpy as np
import pytest

import metabench as mb
from metabench import tabletop as tt, testing

CUBE = [tt.box((0.02, 0.02, 0.02))]
SLIDE = tt.Slide((1, 0, 0), (-0.01, 0.01), damping=12, spring=100)
SHUTTLE = tt.Fixture([], None, tt.Moving([SLIDE], CUBE), (0.0, 0.9, 0.02))
CAMERA = mb.Camera((0.0, 0.5, 0.3), (0.0, 0.9, 0.0))


class Shuttle(tt.Tabletop):
    """A block whose center is 20 cm along while the hand is high. Closing the fingers locks it."""

    scene = tt.Scene(SHUTTLE)
    task_space = {"goal": tt.region((-0.1, 0.1), 0.6, 0.1)}
    substeps, reward = 5, staticmethod(tt.reach_reward)

    def start(self, task, draws):
        shape = (len(task["goal"]), 2)
        return {"centers": np.zeros(shape), "locks": np.zeros(shape, bool)}

    def update(self, s):
        locks, centers = s.closing > 0.5, 0.2 * (s.hand[:, 2] > 0.3)
        return {"locks": np.column_stack([locks] * 2), "centers": np.column_stack([centers] * 2)}


def tasks_of(random_init=False, **declared):
    mb.register("mine-v1")(type("Mine", (Shuttle,), declared))
    return mb.ML1("mine", tasks_per_family=2, random_init=random_init).train_tasks


def place_after(env, action):
    return [env.step(action)[0] for _ in range(15)][-1][env.observation_parts["object"]][0]


def test_a_part_follows_its_center_unless_it_is_locked():
    env = mb.make(tasks_of())
    env.reset()
    script = [([0, 0, 1, -1], 0.2), ([0, 0, 0, 1], 0.2), ([0, 0, -1, 1], 0.2), ([0, 0, 0, -1], 0)]
    for action, place in [*script, script[0]]:
        assert place_after(env, action) == pytest.approx(place, abs=0.001)
    env.reset()
    assert place_after(env, [0, 0, 0, -1]) == 0


def test_shuffled_fixtures_trade_places_under_random_init_alone():
    def post(x, shuffled):
        return tt.Fixture(CUBE, None, offset=(x, 1, 0), landmark=(0, 0, 0), shuffled=shuffled)

    scene = tt.Scene(post(-0.2, True), post(0.0, False), post(0.2, True))
    plain = {"start": tt.Tabletop.start, "update": tt.Tabletop.update}
    for random_init, orders in ((False, {(-1, 0, 1)}), (True, {(-1, 0, 1), (1, 0, -1)})):
        tasks = tasks_of(random_init, scene=scene, **plain)
        s = tasks.definitions[0].seen(mb.make_vec(tasks, 20).reset(seed=0)[0])
        assert set(map(tuple, np.sign(s.objects[..., 0]))) == orders
    assert "broken" not in testing.check_contract("mine", skip=["workers"]).values()


def test_a_scenes_own_camera_is_the_default_of_render_and_pixels():
    def pictures(scene, camera):
        options = {"width": 32, "height": 32, "renderer": "raycast", "camera": camera}
        wrappers = [mb.wrappers.Pixels(32, camera)]
        env = mb.make(tasks_of(scene=scene), "rgb_array", wrappers=wrappers, **options)
        return env.reset(seed=0)[0]["pixels"], env.render()

    own = tt.Scene(SHUTTLE, camera=CAMERA)
    assert np.array_equal(pictures(own, None), pictures(Shuttle.scene, CAMERA))
    assert np.array_equal(pictures(own, "top"), pictures(Shuttle.scene, "top"))
    assert not np.array_equal(pictures(own, None), pictures(Shuttle.scene, None))


TWO_SLIDES = tt.Moving([SLIDE, tt.Slide((0, 1, 0), (0, 1))], CUBE)
REFUSED = {
    "another one to trade places": lambda: tt.Scene(tt.Fixture(CUBE, None, shuffled=True)),
    "mb.Camera that stands": lambda: tt.Scene(camera="top"),
    "each moving part to have one joint": lambda: tt.Scene(tt.Fixture([], None, TWO_SLIDES)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_scene_that_would_not_run_as_it_reads_is_refused(message):
    with pytest.raises(mb.ConfigError, match=message):
        tasks_of(scene=REFUSED[message]())
