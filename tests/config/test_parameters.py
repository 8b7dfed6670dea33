"""Every form of ML-Agents' files, and `mb.register_distribution`."""

import dataclasses
import json

import numpy as np
import pytest
import yaml

import metabench as mb
from metabench.config.parameters import upgrade

TRAINER = (
    "behaviors:\n  Slider:\n    trainer_type: ppo\n    max_steps: 5.0e+6\n    init_path: '12'\n"
)
OLD = """
mass: {sampler-type: "uniform", min_value: 0.25, max_value: 4}
gravity: {sampler-type: "multirange_uniform", intervals: [[6, 9], [14, 18]]}
friction: {sampler-type: "gaussian", mean: 2, st_dev: 0.5}
"""
MIDDLE = """
mass: {sampler_type: uniform, sampler_parameters: {min_value: 0.25, max_value: 4}}
gravity: {sampler_type: multirangeuniform, sampler_parameters: {intervals: [[6, 9], [14, 18]]}}
friction: {sampler_type: gaussian, sampler_parameters: {mean: 2, st_dev: 0.5, seed: -1}}
"""
SAMPLED = {
    "mass": mb.Uniform(0.25, 4),
    "gravity": mb.MultiRangeUniform([[6, 9], [14, 18]]),
    "friction": mb.Gaussian(2, 0.5),
}


def under(section, text):
    return f"{section}:" + text.replace("\n", "\n  ") + "\n"


SAMPLER_FILES = {
    "old": OLD,
    "old beside a trainer": TRAINER + OLD,
    "old in a section": TRAINER + under("parameter_randomization", OLD),
    "middle": TRAINER + under("parameter_randomization", MIDDLE),
    "current": TRAINER + under("environment_parameters", MIDDLE),
    "mixed": under(
        "environment_parameters", "\n".join(OLD.split("\n")[:2] + MIDDLE.split("\n")[2:])
    ),
    "other spellings": MIDDLE.replace("multirangeuniform", "Multirange_Uniform")
    .replace("0.25", "'25e-2'")
    .replace("0.5", ".5"),
    "experiment": "benchmark: ML1:push\n" + under("environment_parameters", MIDDLE),
}

OLD_LESSONS = {
    "measure": "progress",
    "thresholds": [0.2, 0.6],
    "min_lesson_length": 40,
    "signal_smoothing": False,
    "parameters": {"mass": [1, 2, 3.5]},
}
CRITERIA = "{measure: progress, behavior: Slider, min_lesson_length: 40, signal_smoothing: false"
LESSONS = f"""
environment_parameters:
  mass:
    curriculum:
      - name: Lesson0
        completion_criteria: {CRITERIA}, threshold: 0.2}}
        value: 1
      - name: Lesson1
        completion_criteria: {CRITERIA}, threshold: 0.6}}
        value: 2
      - name: Lesson2
        value: 3.5
"""
LEVEL = LESSONS.replace("name: Lesson0", "Lesson0:").replace("name: Lesson1", "Lesson1:")
CURRICULUM_FILES = {
    "json": json.dumps(OLD_LESSONS, indent=4),
    "by behavior": yaml.dump({"Slider": OLD_LESSONS}),
    "section": TRAINER + yaml.dump({"curriculum": {"Slider": OLD_LESSONS}}),
    "in the behavior": TRAINER + f"    curriculum: {json.dumps(OLD_LESSONS)}\n",
    "current": TRAINER + LESSONS,
    "names as keys": LEVEL.replace("name: Lesson2", "Lesson2:").replace(" " * 8, " " * 10),
    "names level with the keys": LEVEL,
}
TAUGHT = mb.Curriculum(
    [
        mb.Lesson("Lesson0", 1, mb.CompletionCriteria("progress", 0.2, 40, False)),
        mb.Lesson("Lesson1", 2, mb.CompletionCriteria("progress", 0.6, 40, False)),
        mb.Lesson("Lesson2", 3.5),
    ]
)


def values(path):
    return {name: each.lessons[0].value for name, each in mb.load_parameters(path).items()}


@pytest.mark.parametrize("form", SAMPLER_FILES)
def test_every_form_of_sampler_reads_the_same_before_and_after_an_upgrade(write, form):
    path = write(SAMPLER_FILES[form])
    assert values(path) == SAMPLED
    upgraded = write(upgrade(path), "new.yaml")
    assert mb.load_parameters(upgraded) == mb.load_parameters(path)
    current = yaml.safe_load(MIDDLE.replace(", seed: -1", ""))
    assert yaml.safe_load(upgraded.read_text())["environment_parameters"] == current


@pytest.mark.parametrize("form", CURRICULUM_FILES)
def test_every_form_of_curriculum_reads_and_upgrades_the_same(write, form):
    path = write(CURRICULUM_FILES[form], "Slider.json" if form == "json" else "file.yaml")
    assert mb.load_parameters(path) == {"mass": TAUGHT}
    trainer = TRAINER if CURRICULUM_FILES[form].startswith(TRAINER) else ""
    assert yaml.safe_load(text := upgrade(path)) == yaml.safe_load(trainer + LESSONS)
    assert text.startswith("# metabench config upgrade, format 1\n")
    assert upgrade(write(text, "new.yaml")) == text


def test_defaults_are_those_of_ml_agents(write):
    kinds = ("uniform", "gaussian", "multirangeuniform", "constant")
    text = "".join(
        f"\n{kind}: {{sampler_type: {kind}, sampler_parameters: {{}}}}" for kind in kinds
    )
    text += "\nx: {curriculum: [{value: 1, completion_criteria: {}}, {value: 2}]}"
    path = write(under("environment_parameters", text))
    assert list(values(path).values())[:4] == [
        mb.Uniform(0, 1),
        mb.Gaussian(1, 1),
        mb.MultiRangeUniform([[0, 1]]),
        mb.Constant(0),
    ]
    criteria = mb.load_parameters(path)["x"].lessons[0].completion_criteria
    assert criteria == mb.CompletionCriteria("reward", 0, 0, True)


def test_a_seed_is_kept_through_an_upgrade(write):
    path = write("mass: {sampler-type: uniform, seed: 7}")
    for each in (path, write(upgrade(path), "new.yaml")):
        assert mb.load_parameters(each)["mass"].lessons[0].seed == 7


def test_what_is_ignored_is_warned_about(write):
    with pytest.warns(UserWarning, match="line 1: resampling-interval: ignored"):
        assert values(write("resampling-interval: 300" + OLD)) == SAMPLED
    with pytest.warns(UserWarning, match="mass.*the last lesson never ends"):
        mb.load_parameters(write(LESSONS + "        completion_criteria: {threshold: 3}"))


def sampler(kind, parameters):
    return f"{{sampler_type: {kind}, sampler_parameters: {parameters}}}"


def ending(criteria):
    return f"{{curriculum: [{{value: 1, completion_criteria: {criteria}}}, {{value: 2}}]}}"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (sampler("uniform", "{min_value: 3, max_value: 2}"), "min_value is above max_value"),
        (sampler("uniform", "{min_value: .nan}"), "min_value must be finite"),
        (sampler("uniform", "{max_value: NaN}"), "max_value must be finite"),
        (sampler("uniform", "{max_value: 1e999}"), "max_value must be finite"),
        (sampler("uniform", "{max_value: }"), "max_value must be finite"),
        (sampler("uniform", "{min_valu: 0}"), "Did you mean 'min_value'"),
        (sampler("uniform", "{seed: 0.5}"), "seed must be an integer"),
        (sampler("uniform", "[1, 2]"), "expected a mapping"),
        (sampler("multirangeuniform", "{intervals: [[1, 2, 3]]}"), "exactly two numbers"),
        (sampler("multirangeuniform", "{intervals: [1, 2]}"), "exactly two numbers"),
        (sampler("multirangeuniform", "{intervals: [[2, 1]]}"), "minimum is above its maximum"),
        (sampler("gaussian", "{st_dev: -1}"), "st_dev must not be negative"),
        (sampler("loguniform", "{min_value: 0}"), "must be above 0"),
        (sampler("choice", "{}"), "values"),
        (sampler("gausian", "{}"), "unknown sampler type 'gausian'. Did you mean 'gaussian'"),
        ("{sampler_parameters: {}}", "sampler_type is missing"),
        ("{sampler_type: uniform, min_value: 1}", "sampler_parameters is missing"),
        (".nan", "expected a finite number"),
        ("heavy", "expected a finite number"),
        ("true", "expected a finite number"),
        ("", "got nothing"),
        ("{curriculum: []}", "no lessons"),
        ("{curriculum: {value: 1}}", "expected a list"),
        ("{curriculum: [1]}", "expected a mapping"),
        ("{curriculum: [{name: a}]}", "'a' has no value"),
        ("{curriculum: [{name: a, value: 1}, {value: 2}]}", "'a' has no completion_criteria"),
        (ending("{measure: Elo}"), "'reward', 'progress', 'success', got 'Elo'"),
        (ending("{threshold: 50, measure: progress}"), "between 0 and 1"),
        (ending("{threshold: .nan}"), "finite number"),
        (ending("{treshold: 1}"), "Did you mean 'threshold'"),
        (ending("{min_lesson_length: -1}"), "0 or more"),
        (ending("{require_reset: maybe}"), "True or False"),
    ],
)
def test_a_bad_parameter_is_named_with_its_line(write, text, cause):
    path = write(f"environment_parameters:\n  gravity: 3\n  mass: {text}")
    with pytest.raises(mb.ConfigError, match=f"yaml, line 3: environment_parameters.mass.*{cause}"):
        mb.load_parameters(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TRAINER, "no parameter was found"),
        ("environment_parameters:", "no parameter was found"),
        ("environment_parameters: {}", "no parameter was found"),
        ("enviroment_parameters: {mass: 1}", "Did you mean 'environment_parameters'"),
        ("environment_parameters: {mass: 1}\ncuriculum: {}", "Did you mean 'curriculum'"),
        ("environment_parameters: [mass]", "environment_parameters: expected a mapping"),
        ("curriculum: 3", "curriculum: expected a mapping"),
        ("- mass", "expected a mapping"),
        ("mass: {min_value: 1}", "mass: sampler_type is missing"),
        ("environment_parameters: {mass: 1}" + OLD, "'mass' is defined twice.*line 1"),
        ("{thresholds: [1], parameters: {mass: [1]}}", "mass: 1 thresholds need 2 values"),
        ("{measure: reward, parameters: {mass: [1]}}", "needs thresholds"),
        ("thresholds: [1]\nmeasure: Elo\nparameters: {mass: [1, 2]}", "line 2: measure: .*'Elo'"),
        ("environment_parameters: file.yaml", "expected a mapping"),
    ],
)
def test_a_bad_file_is_never_an_empty_or_partial_result(write, text, cause):
    with pytest.raises(mb.ConfigError, match=cause):
        mb.load_parameters(write(text))


def test_a_registered_distribution_is_read_from_yaml_and_drawn_in_workers(write):
    @mb.register_distribution("two-point")
    @dataclasses.dataclass(frozen=True)
    class TwoPoint(mb.Distribution):
        low: float
        high: float

        def quantile(self, u):
            return np.where(u < 0.5, self.low, self.high)

    path = write(f"action_noise: {sampler('two_point', '{low: 1e-2, high: 0.5}')}")
    assert values(path) == {"action_noise": TwoPoint(0.01, 0.5)}
    tasks = mb.ML1("point-nav").train_tasks
    with mb.make_vec(tasks, 32, workers=1, randomize=mb.load_parameters(path)) as envs:
        assert set(envs.reset(seed=0)[1]["parameters"]["action_noise"]) == {0.01, 0.5}
    with pytest.raises(mb.ConfigError, match=r"line 1: action_noise: .*'high'"):
        mb.load_parameters(write(f"action_noise: {sampler('two-point', '{low: 1}')}"))


def test_registration_refuses_taken_names_and_other_classes():
    class Half(mb.Distribution):
        def quantile(self, u):
            return u / 2

    assert mb.register_distribution("half", Half) is mb.register_distribution("half", Half) is Half
    for arguments, cause in [
        (("Log-Uniform", Half), "is taken"),
        (("plain", dict), "subclass of mb.Distribution"),
        (("abstract", mb.Distribution), "defines `quantile`"),
        ((Half,), "a distribution's name"),
    ]:
        with pytest.raises(mb.ConfigError, match=cause):
            mb.register_distribution(*arguments)
