"""What notebooks show of the main classes, and their tables for pandas."""

import dataclasses
import json
import pickle
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

import metabench as mb

MARKUP = "<script>alert(1)</script> & <b>"
POINT = mb.ML1("point-nav", tasks_per_family=6, horizon=12)


class Page(HTMLParser):
    def __init__(self, thing):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(thing._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += f"{data} "


def wander(obs, rng):
    return rng.uniform(-1, 1, (*obs.shape[:-1], 2))


@pytest.fixture(scope="module")
def rollouts():
    randomize = {"action_noise": mb.Uniform(0, 0.1)}
    with mb.Sampler(POINT.train_tasks, 3, 2, randomize=randomize) as sampler:
        tasks = sampler.sample_tasks()
        return sampler.collect([mb.expert(task) for task in tasks], tasks)


@pytest.fixture(scope="module")
def result():
    return mb.evaluate(wander, POINT.test_tasks, adaptation_steps=2, adaptation_episodes=1)


@pytest.fixture(scope="module")
def everything(rollouts, result):
    report = mb.verify(rollouts, POINT)
    return POINT, POINT.train_tasks, rollouts, report, result, mb.aggregate([result])


def test_each_card_shows_what_identifies_its_object(everything, rollouts, result):
    wanted = [
        [POINT.fingerprint, "point-nav-v1", POINT.notes[0]],
        [POINT.train_tasks.fingerprint, f"{POINT.train_tasks[0].id}", "1 more"],
        [f"{rollouts.tasks[2].id}", f"{rollouts.returns[2].mean():.4g}", "final success"],
        ["OK: 3 unique tasks of 6 allowed", "action_noise", "membership"],
        [result.fingerprint, result.curve[1].cells()[2], "OK"],
        [result.fingerprint, "interquartile mean", result.curve[-1].cells()[2]],
    ]
    for thing, phrases in zip(everything, wanted, strict=True):
        assert [phrase for phrase in phrases if phrase not in Page(thing).text] == []


def test_cards_of_the_largest_benchmark_stay_short():
    benchmark = mb.ML45()
    assert Page(benchmark).tags.count("tr") == 3
    assert all(name in Page(benchmark).text for name in benchmark.test_tasks.families)
    assert "33 more" in Page(benchmark.train_tasks).text


def test_empty_sets_and_parts_of_rollouts_display(rollouts):
    assert "0 tasks" in Page(mb.MT1("point-nav").test_tasks).text
    assert mb.MT1("point-nav").test_tasks.to_frame().empty
    assert "one task's" in Page(rollouts[1]).text
    assert "0 tasks" in Page(rollouts[:0]).text
    assert rollouts[:0].to_frame().empty
    assert rollouts[1].to_frame()["return"].tolist() == rollouts.returns[1].tolist()


def test_users_text_stays_text(rollouts, result):
    tasks = POINT.train_tasks.replace(notes=[MARKUP])
    for thing in (
        mb.Benchmark.from_tasks(POINT.train_tasks, name=MARKUP),
        tasks,
        mb.verify(rollouts, tasks),
        dataclasses.replace(result, families=(MARKUP, "other") * 3),
    ):
        page = Page(thing)
        assert MARKUP in page.text
        assert "script" not in page.tags


def test_a_benchmarks_frame_has_each_task_with_its_own_parameters():
    benchmark = mb.ML10(tasks_per_family=2)
    frame = benchmark.to_frame()
    tasks = [*benchmark.train_tasks, *benchmark.test_tasks]
    assert frame.task_id.tolist() == [task.id for task in tasks]
    assert frame.split.tolist() == ["train"] * 20 + ["test"] * 10
    assert np.array_equal(frame[["goal_0", "goal_1", "goal_2"]], [task.goal for task in tasks])
    for task, (_, row) in zip(tasks, frame.iterrows(), strict=True):
        stored = row.filter(like="params/").dropna()
        assert sorted(stored) == sorted(np.hstack(list(task.params.values())))


def test_a_rollouts_frame_has_each_episode_and_can_be_verified(rollouts, tmp_path):
    frame = rollouts.to_frame()
    assert frame.task_id.tolist() == [task.id for task in rollouts.tasks for _ in range(2)]
    assert np.array_equal(frame["return"], rollouts.returns[frame.row, frame.episode])
    assert np.array_equal(frame.steps, rollouts.valid.sum(axis=2).ravel())
    assert frame["parameters/action_noise"].nunique() == 6
    frame.to_csv(tmp_path / "log.csv", index=False)
    assert mb.verify(tmp_path / "log.csv", POINT.train_tasks).rules["goal"] == "passed"


def test_a_results_frame_holds_the_final_scores_unless_asked_for_all(result):
    assert result.to_frame().mean_return.mean() == pytest.approx(result.mean_return)
    means = result.to_frame(all_steps=True).groupby("adaptation_step").mean_return.mean()
    assert means.tolist() == pytest.approx([scores.mean_return for scores in result.curve])


def test_frames_of_a_report_and_an_aggregate(rollouts, result):
    status = mb.verify(rollouts, max_tasks=2).to_frame().set_index("rule").status
    assert (status["budget"], status["goal"]) == ("broken", "passed")
    row = mb.aggregate([result]).to_frame().set_index(["statistic", "measure"])
    assert tuple(row.T["mean", "mean_return"]) == (result.mean_return, *result.mean_return_interval)


def test_cards_load_on_first_display_and_need_no_extra(everything):
    extras = ["imageio", "jax", "matplotlib", "pandas", "ray", "tensorboardX"]
    program = (
        f"import pickle, sys; sys.modules.update(dict.fromkeys({extras}));"
        "things = pickle.load(sys.stdin.buffer); assert 'metabench.viz' not in sys.modules;"
        "pickle.dump([thing._repr_html_() for thing in things], sys.stdout.buffer)"
    )
    cards = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(everything))
    assert pickle.loads(cards) == [thing._repr_html_() for thing in everything]


def test_without_pandas_frames_name_the_extra(everything, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    for thing in everything:
        with pytest.raises(mb.DependencyError, match=r"pandas.*\[viz\]"):
            thing.to_frame()


@pytest.mark.parametrize(
    ("field", "value"), [("fingerprint", "../up"), ("report", []), ("report", {"ok": True})]
)
def test_a_result_file_with_damaged_provenance_is_refused(result, tmp_path, field, value):
    (tmp_path / "result.json").write_text(json.dumps(result.to_dict() | {field: value}))
    with pytest.raises(mb.FormatError, match=f"damaged at '{field}"):
        mb.Result.load(tmp_path / "result.json")
