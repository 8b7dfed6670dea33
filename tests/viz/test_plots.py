"""The plots draw the numbers that they are given."""

import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import metabench as mb
from metabench.runtime.policies import RandomPolicy
from metabench.viz.plotting import FLOOR_LABEL
from tests.viz import made_up

POINT = mb.ML1("point-nav", tasks_per_family=6, horizon=30)


def expert_rollouts(tasks, **options):
    with mb.Sampler(tasks, 2, 3, **options) as sampler:
        return sampler.collect([mb.expert(task) for task in tasks[:2]], tasks[:2])


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def band_at(ax, x):
    corners = ax.collections[0].get_paths()[0].vertices
    heights = corners[corners[:, 0] == x, 1]
    return heights.min(), heights.max()


def test_the_package_loads_its_plots_without_matplotlib_or_pandas():
    program = "import sys, metabench as mb; mb.viz.plot_goals; mb.ML1('reach')._repr_html_()"
    command = [sys.executable, "-c", f"{program}; print(*sys.modules)"]
    loaded = subprocess.check_output(command, text=True).split()
    assert "metabench.viz" in loaded
    assert {"matplotlib", "pandas", "imageio", "IPython", "jax"}.isdisjoint(loaded)


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(mb.DependencyError, match=r"matplotlib.*\[viz\]"):
        mb.viz.plot_goals(POINT)


def test_every_plot_draws_on_the_axes_that_it_is_given():
    rollouts, result = expert_rollouts(POINT.train_tasks), made_up.result(0.5)
    data = {
        "plot_adaptation": result,
        "plot_families": result,
        "plot_goals": POINT,
        "plot_learning": made_up.rows(1),
        "plot_paths": rollouts,
        "plot_references": POINT.test_tasks,
        "plot_task_counts": rollouts,
        "plot_train_sizes": {4: result},
    }
    assert {*data, "video"} == set(mb.viz.__all__)
    _, panels = plt.subplots(len(data))
    for ax, (name, given) in zip(panels, data.items(), strict=True):
        assert getattr(mb.viz, name)(given, ax=ax) is ax
        assert ax.has_data()
    assert len(plt.get_fignums()) == 1


def test_goals_are_drawn_by_split_and_family():
    benchmark = made_up.benchmark()
    ax = mb.viz.plot_goals(benchmark, family="reach", coordinates=(0, 2))
    for line, side in zip(ax.lines, (benchmark.train_tasks, benchmark.test_tasks), strict=True):
        goals = [task.goal[[0, 2]] for task in side if task.family == "reach-v1"]
        assert np.array_equal(line.get_xydata(), goals)
    assert (legend(ax), ax.get_ylabel()) == (["train (4)", "test (4)"], "z")


def test_a_physical_parameter_can_be_an_axis():
    tasks = mb.ML1("push", physics={"mass": mb.Uniform(1, 9)}).train_tasks
    ax = mb.viz.plot_goals(tasks, coordinates=(0, 3))
    assert (ax.get_ylabel(), ax.get_aspect()) == ("mass", "auto")
    assert ax.lines[0].get_ydata().tolist() == [task.params["mass"] for task in tasks]
    assert mb.viz.plot_goals(tasks).get_ylabel() == "y"
    assert "goal" in legend(mb.viz.plot_paths(expert_rollouts(tasks[:2])))


def test_goals_of_one_number_lie_along_a_line():
    tasks = mb.MT1("cheetah-vel")
    (line,) = mb.viz.plot_goals(tasks).lines
    assert np.array_equal(line.get_xdata(), tasks.train_tasks.goals[:, 0])


@pytest.mark.parametrize("length", [3, 7])
def test_a_code_is_drawn_with_every_press(length):
    benchmark = mb.ML1("keypad", length=length)
    ax = mb.viz.plot_goals(benchmark)
    drawn = (4 * ax.images[0].get_array().T).round().tolist()
    codes = [
        sorted([task.params[f"press{n + 1}"] for n in range(length)] for task in side)
        for side in (benchmark.train_tasks, benchmark.test_tasks)
    ]
    assert drawn == codes[0] + codes[1]
    assert ax.get_yticklabels()[-1].get_text() == f"press{length}: 0 to 4"


@pytest.mark.parametrize(("name", "size"), [("bandit", 5), ("sorting", 3), ("tabular-mdp", 50)])
def test_a_long_goal_is_drawn_whole(name, size):
    tasks = mb.ML1(name).train_tasks
    assert mb.viz.plot_goals(tasks).images[0].get_array().shape == (size, len(tasks))
    (line,) = mb.viz.plot_goals(tasks, coordinates=(0, 2)).lines
    assert np.array_equal(line.get_xydata(), tasks.goals[:, [0, 2]])


@pytest.mark.parametrize("name", mb.Puzzles().train_tasks.families)
def test_only_a_goal_that_is_a_place_is_drawn_as_one(name):
    is_place = name.startswith(("which-", "dial-"))
    tasks = mb.ML1(name).train_tasks
    assert (mb.viz.plot_goals(tasks).get_xlabel() == "x") == is_place
    ax = mb.viz.plot_paths({"expert": expert_rollouts(tasks)})
    assert (ax.get_xlabel(), "goal" in legend(ax)) == ("x", is_place)


def test_a_wind_is_drawn_under_its_own_name():
    ax = mb.viz.plot_goals(mb.Puzzles(), family="windy-drop")
    winds = [task.params["wind"] for task in mb.Puzzles().train_tasks["windy-drop"]]
    assert np.array_equal(ax.lines[0].get_xydata(), winds)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("wind[0]", "wind[1]")


def test_a_path_ends_at_the_last_observation_and_never_enters_the_padding():
    part = expert_rollouts(POINT.train_tasks)[1]
    assert not part.valid.all()
    ax = mb.viz.plot_paths({"expert": part})
    path = ax.lines[0].get_xydata()
    wanted = [*part.obs[0, part.valid[0], :2], part.last_obs[0, :2]]
    assert np.array_equal(path[np.isfinite(path[:, 0])], wanted)
    assert np.array_equal(ax.lines[-2].get_xydata(), part.last_obs[:, :2])
    assert np.array_equal(ax.lines[-1].get_xydata(), [part.tasks[0].goal])
    assert legend(ax) == ["expert", "goal"]


@pytest.mark.parametrize("count", [3, 20])
def test_each_task_has_its_own_colour_and_each_label_its_own_dashes(count):
    tasks = mb.ML1("point-nav", horizon=3).train_tasks[:count]
    with mb.Sampler(tasks, count, 2) as sampler:
        rollouts = sampler.collect(RandomPolicy(tasks), tasks)
    ax = mb.viz.plot_paths({"before": rollouts, "after": rollouts})
    paths = [line for line in ax.lines if len(line.get_xdata()) == 4]
    colours = [line.get_color() for line in paths]
    assert len(set(colours)) == count
    assert colours[::2] == colours[1::2] == colours[: 2 * count : 2] * 2
    assert [line.get_linestyle() for line in paths] == ["-"] * 2 * count + ["--"] * 2 * count
    assert legend(ax) == ["before", "after", "goal"]


def test_the_reference_lines_are_the_scores_of_a_random_policy_and_the_expert():
    ax = mb.viz.plot_references(mb.ML1("reach").test_tasks)
    assert [line.get_ydata()[0] for line in ax.lines] == [0, 1]
    assert legend(mb.viz.plot_references(mb.ML1("cheetah-vel", horizon=2).test_tasks)) == ["random"]


def test_few_seeds_are_drawn_on_an_adaptation_curve():
    results = [made_up.result(rate) for rate in (0.2, 0.6)]
    _, seeds = mb.viz.plot_adaptation(results).collections
    assert [line[-1, 1] for line in seeds.get_segments()] == [r.final_success for r in results]


def test_paths_follow_the_hand_or_a_chosen_part():
    rollouts = expert_rollouts(mb.ML1("reach", horizon=5).train_tasks)
    assert np.array_equal(
        mb.viz.plot_paths(rollouts).lines[0].get_xydata()[:5], rollouts.obs[0, 0, :, :2]
    )
    opening = mb.viz.plot_paths(rollouts, part="hand.opening").lines[0]
    assert np.array_equal(opening.get_ydata()[:5], rollouts.obs[0, 0, :, 3])


def test_normalised_observations_are_restored_or_refused():
    tasks = mb.ML1("reach", horizon=20).train_tasks

    def second_collect(wrappers):
        with mb.Sampler(tasks, 2, 2, wrappers=wrappers) as sampler:
            for training in (True, False):
                rollouts = sampler.collect(RandomPolicy(tasks), training=training)
        return rollouts, sampler.wrappers

    raw, _ = second_collect([])
    normalised, wrappers = second_collect(["normalize_observation", mb.wrappers.RL2Observation()])
    path = mb.viz.plot_paths(normalised, wrappers=wrappers).lines[0].get_xydata()
    assert path[:20] == pytest.approx(raw.obs[0, 0, :, :2], abs=1e-6)
    with pytest.raises(mb.ConfigError, match=r"pass wrappers=sampler\.wrappers"):
        mb.viz.plot_paths(normalised)
    clipped, wrappers = second_collect([mb.wrappers.NormalizeObservation(clip=0.5)])
    with pytest.raises(mb.ConfigError, match=r"has clipped hand\.position"):
        mb.viz.plot_paths(clipped, wrappers=wrappers)


def test_task_counts_follow_the_set_and_put_outsiders_last():
    train, test = POINT.train_tasks, POINT.test_tasks
    sampled = [expert_rollouts(train), [train[1], train[4].id], test[0], test[2], test[2]]
    ax = mb.viz.plot_task_counts(sampled, train)
    assert [patch.get_data().values.tolist() for patch in ax.patches] == [
        [1, 2, 0, 0, 1, 0],
        [2, 1],
    ]
    assert legend(ax) == ["3 of the set's 6", "2 outside the set"]


def test_an_adaptation_curve_of_a_puzzle_lies_between_its_floor_and_its_explorer():
    tasks = mb.ML1("which-drawer").test_tasks
    protocol = {"adaptation_steps": 2, "adaptation_episodes": 1, "episodes": 1}
    result = mb.evaluate(mb.explorer(tasks), tasks, **protocol)
    ax = mb.viz.plot_adaptation({"one": result, "other": result})
    lines = {line.get_label(): list(line.get_ydata()) for line in ax.lines}
    assert list(lines) == ["one", "other", "explorer", FLOOR_LABEL]
    assert lines[FLOOR_LABEL] == pytest.approx([1 / 3] * 2)
    assert lines["explorer"] == pytest.approx([1 / 3, 2 / 3, 1])
    assert len(mb.viz.plot_adaptation(result, "mean_return").lines) == 1


def test_an_adaptation_curve_has_the_intervals_of_aggregate():
    seeds = [made_up.result(0.4), made_up.result(0.8)]
    ax = mb.viz.plot_adaptation(seeds)
    assert ax.lines[0].get_ydata() == pytest.approx([0, 0.3, 0.6])
    assert band_at(ax, 3) == mb.aggregate(seeds).mean.final_success_interval


def test_bars_stand_beside_their_family():
    result = made_up.result(0.5)
    result.save("result.json")
    ax = mb.viz.plot_families("result.json", "success")
    names = [label.get_text() for label in ax.get_yticklabels()]
    bars = {names[round(bar.get_center()[1])]: bar.get_width() for bar in ax.patches}
    assert bars == {name: scores.success for name, scores in result.by_family.items()}


def test_without_success_the_return_is_drawn_and_says_so():
    result = made_up.result(0.5, "cheetah-vel")
    assert mb.viz.plot_adaptation(result).get_ylabel() == "mean return"
    with pytest.raises(mb.ConfigError, match="success is not defined"):
        mb.viz.plot_adaptation(result, "success")


@pytest.mark.parametrize("seeds", [5, 10])
def test_a_learning_curves_band_is_a_t_interval(seeds):
    returns = np.arange(seeds) ** 2.0
    runs = [[{"steps": step, "mean_return": value} for step in (1, 2)] for value in returns]
    expected = stats.t.interval(0.95, seeds - 1, returns.mean(), stats.sem(returns))
    assert band_at(mb.viz.plot_learning(runs), 1) == pytest.approx(expected, rel=1e-4)


def test_a_learning_curve_averages_seeds_where_all_have_data():
    seeds = [made_up.run("a", 0.4), made_up.rows(0.8, steps=(500, 2500))]
    ax = mb.viz.plot_learning(seeds)
    assert ax.lines[0].get_xydata() == pytest.approx(
        np.array([[1000, 0.15], [2000, 0.3], [2500, 0.375]])
    )
    (seed_lines,) = ax.collections
    assert [line[1, 1] for line in seed_lines.get_segments()] == pytest.approx([0.2, 0.4])
    wide = [made_up.rows(top, steps=(500, 2500)) for top in (0, 0, 0, 0, 1)]
    assert band_at(mb.viz.plot_learning(wide), 2500)[0] >= 0, "a share stays a share"
    assert not mb.viz.plot_learning("a").collections, "one seed has no interval"


def test_different_task_sets_are_not_seeds_of_one_curve():
    runs = [made_up.run("a", 0.4), made_up.run("b", 0.4, benchmark_seed=1)]
    with pytest.raises(mb.ConfigError, match="different benchmarks"):
        mb.viz.plot_learning(runs)
    with pytest.raises(mb.ConfigError, match="different task sets"):
        mb.viz.plot_adaptation([run / "result.json" for run in runs])


def test_labels_are_not_read_as_mathematics_or_hidden():
    result = made_up.result(0.5)
    ax = mb.viz.plot_adaptation({r"$\nonsense{$": result, "_base": result})
    ax.figure.canvas.draw()  # Mathtext would fail here.
    assert [text.strip("\N{ZERO WIDTH SPACE}") for text in legend(ax)] == [
        r"\$\nonsense{\$",
        "_base",
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mb.viz.plot_goals([1]), "a benchmark or a TaskSet"),
        (lambda: mb.viz.plot_goals(POINT, family="push"), "family must be one of"),
        (lambda: mb.viz.plot_goals(POINT, coordinates=(0, 2)), "from 0 to 1"),
        (lambda: mb.viz.plot_goals(mb.Puzzles()), "of different kinds: choose family="),
        (lambda: mb.viz.plot_goals(POINT, ax=[]), "one Matplotlib Axes"),
        (lambda: mb.viz.plot_goals(mb.MT1("reach").test_tasks), "empty"),
        (lambda: mb.viz.plot_paths([]), "expected Rollouts"),
        (lambda: mb.viz.plot_paths({}), "is empty"),
        (lambda: mb.viz.plot_paths(expert_rollouts(POINT.train_tasks), part="hand"), "'position'"),
        (lambda: mb.viz.plot_task_counts([]), "no task was sampled"),
        (lambda: mb.viz.plot_task_counts("run.npz"), "expected Rollouts"),
        (lambda: mb.viz.plot_task_counts([1], POINT), "benchmark.train_tasks"),
        (lambda: mb.viz.plot_adaptation(made_up.result(0.5), "loss"), "measure must be one of"),
        (lambda: mb.viz.plot_learning(made_up.rows(1), "loss"), "It has 'iteration'"),
        (lambda: mb.viz.plot_learning(made_up.rows(1)[::-1]), "falls from one row"),
        (lambda: mb.viz.plot_learning([made_up.rows(1, [1]), made_up.rows(1)]), "in common"),
        (lambda: mb.viz.plot_learning("nowhere"), "is not a run"),
        (lambda: mb.viz.plot_learning([]), "no rows"),
    ],
)
def test_bad_input_is_named_and_leaves_no_empty_figure(call, message):
    with pytest.raises(mb.ConfigError, match=message):
        call()
    assert plt.get_fignums() == []
