"""The ray caster's pictures, against MuJoCo's own rays and against OpenGL. Also its cameras."""

import copy
import pickle

import mujoco
import numpy as np
import pytest

import metabench as mb
from metabench import tabletop as tt
from metabench.sim.rendering import GOAL_GROUP
from metabench.sim.tabletop.appearance import CAMERAS, VISUAL_PARAMETERS, find_camera
from metabench.sim.tabletop.geometry import (
    FIRST_OBJECT,
    FIXTURE,
    GOAL,
    ROBOT,
    TABLE,
    scene_geometry,
)
from metabench.sim.tabletop.mjcf import compile_scene
from metabench.tasks import registry
from metabench.wrappers import Pixels
from tests.graphics import project, rays_of, require_opengl

FAMILIES = [
    name
    for name in registry.family_names()
    if not name.startswith(registry.METAWORLD_PREFIX)
    and isinstance(registry.find_family(name, {}), tt.Tabletop)
]
REACH = mb.MT1("reach").train_tasks
OWN = mb.Camera((-0.3, 0.45, 0.25), (0.05, 0.8, 0.1), fov=70)
CHANGED = {
    "color_noise": 0.5,
    "light_azimuth": 90,
    "light_elevation": 40,
    "light_intensity": 2,
    "camera_azimuth": -30,
    "camera_elevation": 20,
    "camera_distance": 1.3,
    "camera_shift": 0.1,
}


def first_obs(tasks, randomize=None, seed=0, **options):
    with mb.make(tasks, wrappers=[Pixels(**options)], randomize=randomize) as env:
        return env.reset(seed=seed)[0]


def picture(tasks=REACH, mode="rgb_array", renderer="raycast", **settings):
    with mb.make(tasks, mode, renderer=renderer, **{"width": 64, "height": 64} | settings) as env:
        env.reset(seed=0)
        return env.render()


def mujocos_rays(env, camera, size):
    """The geom and the depth that `mj_ray` finds in each pixel."""
    batch = env._loop.slots.simulators[0].batch_of[0]
    model = compile_scene(batch.family.scene, visual=True)
    data = mujoco.MjData(model)
    data.qpos, data.mocap_pos = (batch.physics.bind(name)[0] for name in ("qpos", "mocap_pos"))
    mujoco.mj_kinematics(model, data)
    eye = np.add(camera.position, camera.on_hand * data.qpos[:3])
    groups = (np.arange(6) != GOAL_GROUP).astype(np.uint8)
    geoms, depths = np.zeros((size * size, 1), np.int32), np.zeros(size * size)
    for number, ray in enumerate(rays_of(camera, size, size).reshape(-1, 3)):
        depths[number] = mujoco.mj_ray(model, data, eye, ray, groups, True, -1, geoms[number])
    return geoms.reshape(size, size), depths.reshape(size, size)


def agreement(tasks, monkeypatch, moments):
    """For each picture, the share of pixels with MuJoCo's geom, and the largest depth error there."""
    scene = tasks.definitions[0].scene
    geometry = scene_geometry(scene, False)
    monkeypatch.setattr(geometry, "geoms", geometry.geoms.copy())
    geometry.geoms["label"] = geometry.ids + 1  # The segmentation now tells all geoms apart.
    cameras = list(dict.fromkeys(camera for each in moments.values() for camera in each))
    pixels = Pixels(64, cameras, depth=True, segmentation=True, full_state=True)
    found = []

    def own(camera):
        return scene.camera if scene.camera and camera == "close" else camera

    with mb.make(tasks, wrappers=[pixels]) as env:
        obs, _ = env.reset(seed=0)
        for step in range(max(moments) + 1):
            for camera in moments.get(step, ()):
                geoms, depths = mujocos_rays(env, find_camera(own(camera), scene.view), 64)
                same = obs["segmentation"][..., cameras.index(camera)] == geoms + 1
                errors = np.abs(obs["depth"][..., cameras.index(camera)] - depths)
                found.append((same.mean(), errors[same & (geoms >= 0)].max()))
            obs = env.step(mb.expert(tasks[0])(obs))[0]
    return np.array(found).T


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_shows_the_geoms_and_depths_that_mujocos_rays_find(name, monkeypatch):
    tasks = mb.ML1(name).train_tasks
    moments = {0: ["wrist"], tasks.horizon // 4: ["close"], tasks.horizon // 2: [OWN]}
    shares, errors = agreement(tasks, monkeypatch, moments)
    assert shares.min() >= 0.99
    assert errors.max() < 1e-3


def test_so_does_a_users_scene_of_every_shape_from_every_camera(monkeypatch):
    @mb.register("all-shapes-v1")
    class AllShapes(tt.Tabletop):
        hinge = tt.Hinge((1, 2, 3), (-1, 1), start=0.7)
        scene = tt.Scene(
            tt.Loose([tt.capsule(0.03, 0.09, axis="y")], at=None, offset=(0.1, 0.7, 0.2)),
            tt.Loose([tt.sphere(0.06)], at=None, offset=(-0.2, 0.9, 0.06)),
            tt.Fixture(
                [
                    tt.cylinder(0.08, 0.03, (0, 0, 0.03)),
                    *tt.wire([(0, 0, 0), (0.2, 0.1, 0.3)], 0.01),
                ],
                at="goal",
                moving=tt.Moving([hinge], [tt.box((0.1, 0.02, 0.05), (0.1, 0, 0))], (0, 0, 0.2)),
                yaw=0.5,
            ),
        )
        task_space = {"goal": tt.region(x=(0.2, 0.3), y=0.9)}
        reward = staticmethod(tt.reach_reward)

        def solve(self, s):
            return tt.move_to(s, s.object)

    straight_down = mb.Camera((0, 0.75, 1), (0, 0.75, 0), fov=120)
    moments = {40: [*CAMERAS, straight_down]}
    shares, errors = agreement(mb.ML1("all-shapes").train_tasks, monkeypatch, moments)
    assert shares.min() >= 0.99
    assert errors.max() < 1e-3


@pytest.mark.parametrize("name", FAMILIES)
def test_the_default_camera_shows_the_object_and_the_hand_and_frames_the_goal(name):
    tasks = mb.MT1(name).train_tasks
    with mb.make_vec(tasks, len(tasks), threads=1, wrappers=[Pixels(segmentation=True)]) as envs:
        obs, info = envs.reset(seed=0)
    labels = obs["segmentation"].reshape(len(tasks), -1)
    scene = tasks.definitions[0].scene
    things = labels >= (FIRST_OBJECT if scene.observed else FIXTURE)
    assert things.sum(axis=1).min() >= 4
    assert (labels == ROBOT).sum(axis=1).min() >= 60
    if scene.goal_marker and name != "sweep-v1":  # That one's goals lie along the table's edge.
        columns, rows, _ = project(info["goal"][:, :3], find_camera("close", scene.view), 1, 1)
        assert np.abs(np.array([columns, rows]) - 0.5).max() < 0.5


@pytest.mark.parametrize("camera", [*CAMERAS, OWN], ids=str)
@pytest.mark.parametrize(
    "randomize", [None, {**CHANGED, "scale": 1.5}], ids=["plain", "randomized"]
)
def test_both_renderers_draw_the_same_scene(camera, randomize):
    require_opengl()
    tasks = mb.MT1("coffee-push").train_tasks
    settings = {"camera": camera, "width": 96, "height": 64, "randomize": randomize}
    ours, theirs = (
        [picture(tasks, mode, renderer, **settings) for mode in ("rgb_array", "depth_array")]
        for renderer in ("raycast", "opengl")
    )
    # OpenGL samples a pixel off its centre, and smooths edges.
    assert np.median(np.abs(ours[1] / theirs[1] - 1)) < 0.01
    assert np.median(np.abs(ours[0].astype(int) - theirs[0])) < 12


def test_a_shadow_falls_where_the_light_leads_and_shows_the_height():
    for height, elevation in ((0.1, 90), (0.1, 45), (0.3, 45)):
        goal = (0.1, 0.8, height)
        task = mb.Task("reach", {**REACH[0].params, "goal": goal})
        light = {"light_elevation": elevation, "light_azimuth": np.degrees(np.arctan2(0.12, 0.25))}
        shown, hidden = (
            first_obs(
                mb.TaskSet([task], goal_visible=flag),
                light,
                size=256,
                segmentation=True,
                cameras="corner",
            )
            for flag in (True, False)
        )
        darker = (shown["pixels"] < hidden["pixels"]).all(axis=-1)
        rows, columns = np.nonzero(darker & (shown["segmentation"][..., 0] == TABLE))
        spot = (0.1, 0.8 + height / np.tan(np.radians(elevation)), 0)
        column, row, _ = project(spot, CAMERAS["corner"], 256, 256)
        assert np.hypot(columns.mean() + 0.5 - column, rows.mean() + 0.5 - row) < 1


def test_the_marker_is_drawn_only_where_the_goal_is_shown():
    obs = first_obs(REACH, size=128, segmentation=True)
    rows, columns, _ = np.nonzero(obs["segmentation"] == GOAL)
    column, row, _ = project(REACH[0].goal, CAMERAS["close"], 128, 128)
    assert np.hypot(columns.mean() + 0.5 - column, rows.mean() + 0.5 - row) < 1
    assert (
        GOAL
        not in first_obs(mb.TaskSet(REACH, goal_visible=False), segmentation=True)["segmentation"]
    )


def twins(name, **physics):
    """Two tasks that differ only in parameters at which no part stands, if there are any."""
    tasks = mb.ML1(name, physics=physics).train_tasks
    placed = {part.at for part in tasks.definitions[0].scene.parts}
    first = tasks[0]
    other = next(task for task in tasks if (task.goal[:3] != first.goal[:3]).any())
    params = other.params | {at: first.params[at] for at in placed & first.params.keys()}
    return [first, mb.Task(first.family, params, first.options)]


@pytest.mark.parametrize("name", FAMILIES)
def test_tasks_that_differ_only_in_what_is_hidden_look_alike(name):
    pixels = Pixels(cameras=["close", "wrist", "top"], depth=True, segmentation=True)
    # A mass shows once anything moves, as it should.
    for pair, steps in ((twins(name), 1), (twins(name, mass=mb.LogUniform(0.5, 2)), 0)):
        with mb.make_vec(mb.TaskSet(dict.fromkeys(pair)), 2, threads=1, wrappers=[pixels]) as envs:
            obs, _ = envs.reset(seed=[0, 0], options={"task": pair})
            for _ in range(steps):
                obs = envs.step(np.tile([0.5, 0, 1, 1], (2, 1)))[0]
        for kind in ("pixels", "depth", "segmentation"):
            np.testing.assert_array_equal(*obs[kind])


def test_paint_at_a_hidden_goal_is_hidden_with_it():
    @mb.register("painted-v1")
    class Painted(tt.Tabletop):
        scene = tt.Scene(
            tt.Loose([tt.sphere(0.02)], at=None, offset=(0, 0.6, 0.02)),
            tt.Fixture(tt.decor(tt.cylinder(0.05, 0.001, material="blue")), at="goal"),
        )
        task_space = {"goal": tt.region(x=(-0.2, 0.2), y=0.9)}
        reward = staticmethod(tt.move_reward)

    for make, alike in ((mb.ML1, True), (mb.MT1, False)):
        first, second = (first_obs(make("painted").train_tasks[i : i + 1]) for i in range(2))
        assert np.array_equal(first["pixels"], second["pixels"]) == alike


@pytest.mark.parametrize("name", VISUAL_PARAMETERS)
def test_each_visual_parameter_changes_the_picture_and_nothing_else(name):
    options = {"depth": True, "full_state": True}
    plain, changed = (first_obs(REACH, each, **options) for each in (None, {name: CHANGED[name]}))
    assert (plain["pixels"] != changed["pixels"]).any(axis=-1).mean() > 0.004
    assert np.array_equal(plain["depth"], changed["depth"]) != name.startswith("camera")
    np.testing.assert_array_equal(plain["full_state"], changed["full_state"])
    default = first_obs(REACH, {name: VISUAL_PARAMETERS[name].default}, **options)
    np.testing.assert_equal(default, plain)


def test_colours_last_for_an_episode_and_follow_the_seed():
    with mb.make(REACH, wrappers=["pixels"], randomize={"color_noise": 1.0}) as env:
        corners = []
        for seed in (0, None, 0):
            corners.append(tuple(env.reset(seed=seed)[0]["pixels"][-1, -1]))
            assert tuple(env.step(np.ones(4))[0]["pixels"][-1, -1]) == corners[-1]
    assert corners[0] == corners[2] != corners[1]


def test_visual_parameters_are_refused_where_they_would_do_nothing():
    for make in (mb.make, mb.make_vec, mb.Sampler):
        with pytest.raises(mb.ConfigError, match="'color_noise' changes only pictures"):
            make(REACH, randomize={"color_noise": 0.5})
    with pytest.raises(mb.ConfigError, match=r"every picture.*randomize="):
        mb.ML1("reach", physics={"light_azimuth": mb.Uniform(0, 9)})


def test_render_draws_what_pixels_observes_with_several_cameras_side_by_side():
    tasks, cameras = mb.MT1("hand-insert").train_tasks, ["close", "wrist", OWN]
    obs = first_obs(tasks, CHANGED, cameras=cameras, depth=True)
    settings = {"camera": cameras, "randomize": CHANGED}
    np.testing.assert_array_equal(
        picture(tasks, **settings), np.hstack(np.dsplit(obs["pixels"], 3))
    )
    np.testing.assert_array_equal(
        picture(tasks, "depth_array", **settings), np.hstack(obs["depth"].transpose(2, 0, 1))
    )


@pytest.mark.parametrize(("width", "height"), [(1, 1), (61, 37), (1500, 9), (3, 1100)])
def test_a_picture_of_any_size_is_a_part_of_a_wider_one(width, height):
    wider = picture(width=width + 10, height=height)
    np.testing.assert_array_equal(picture(width=width, height=height), wider[:, 5:-5])


def test_a_copy_renders_through_the_same_cameras_and_renderer():
    with mb.make(REACH, "rgb_array", camera=[OWN, "wrist"], renderer="raycast", width=32) as env:
        env.reset(seed=0)
        for twin in (copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
            np.testing.assert_array_equal(twin.render(), env.render())
    assert b"tasks.cameras" not in pickle.dumps(OWN)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((0, 0), (0, 1, 0)), "position must be three numbers"),
        (((0, 0, 1), (0, np.nan, 0)), "target must be three numbers"),
        (((0, 0, 1), (0, 0, 1)), "cannot look at its own position"),
        (((0, 0, 1), (0, 1, 0), 180), "fov must be from 1 to 170"),
        (((0, 0, 1), (0, 1, 0), 40, "yes"), "on_hand must be True or False"),
    ],
)
def test_an_impossible_camera_is_refused(arguments, message):
    with pytest.raises(mb.ConfigError, match=message):
        mb.Camera(*arguments)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("reach", {"renderer": "vulkan"}, "renderer must be one of 'opengl', 'raycast'"),
        ("reach", {"camera": ["top", "roof"]}, "camera='roof' is not offered"),
        ("cheetah-vel", {"renderer": "raycast"}, "only for tabletop families"),
        ("cheetah-vel", {"camera": OWN}, "mb.Camera is only for tabletop families"),
    ],
)
def test_what_render_cannot_do_is_refused_at_once(name, settings, message):
    with pytest.raises(mb.ConfigError, match=message):
        mb.make(mb.ML1(name).train_tasks, "rgb_array", **settings)
