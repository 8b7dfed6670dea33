"""Hydra's `${...}` and `???`: resolved within the file, or refused with the line."""

import pytest

import metabench as mb

FILE = """
benchmark: {name: "ML1:point-nav", seed: "${seed}"}
seed: 3
sampler:
  meta_batch_size: ${learner.sizes[1]}
learner:
  sizes: [2, 4]
  outer_lr: 1e-3
  inner_lr: ${.outer_lr}
  layers: ${learner.sizes}
  run_name: nav-${seed}
  template: \\${seed}
  data_dir: ???
"""


def test_references_are_resolved_after_the_overrides_and_survive_saving(write, tmp_path):
    exp = mb.parse_config(write(FILE), ["seed=5", "learner.data_dir=/data/${seed}"])
    assert (exp.benchmark.seed, exp.sampler_options["meta_batch_size"]) == (5, 4)
    assert exp.learner == {
        "sizes": [2, 4],
        "outer_lr": 0.001,
        "inner_lr": 0.001,
        "layers": [2, 4],
        "run_name": "nav-5",
        "template": "${seed}",
        "data_dir": "/data/5",
    }
    exp.save(tmp_path / "saved.yaml")
    assert mb.parse_config(tmp_path / "saved.yaml").to_dict() == exp.to_dict()


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("???", "still missing"),
        ("${sed}", "'sed' not found"),
        ("${learner.x}", "Recursive"),
        ("${oc.env:HOME}", "is refused"),
        (r"\\${oc.env:HOME}", "is refused"),
        ("${${learner.reader}:HOME}", "is refused"),
        ("${now:%Y}", "is refused"),
        ("${seed", "is refused"),
    ],
)
def test_anything_else_is_refused_with_its_line(write, value, cause):
    path = write(f"benchmark: ML1:point-nav\nlearner:\n  x: {value}\n  reader: oc.env\n")
    with pytest.raises(mb.ConfigError, match=f"line 3: learner.x: .*{cause}"):
        mb.parse_config(path)
    assert mb.parse_config(path, ["learner.x=1"]).learner["x"] == 1


def test_a_bad_value_is_blamed_where_it_is_used(write):
    path = write("benchmark: ML1:point-nav\nlearner: {n: 0}\nsampler:\n  threads: ${learner.n}\n")
    with pytest.raises(mb.ConfigError, match=r"line 4: sampler\.threads: .*got 0"):
        mb.parse_config(path)


def test_benchmark_files_and_parameter_files_take_references_too(write):
    assert mb.load(write("train: [point-nav]\ntest: ${train}\n")).test_tasks.families == (
        "point-nav-v1",
    )
    found = mb.load_parameters(write("environment_parameters: {mass: 2, scale: '${.mass}'}"))
    assert found["scale"].lessons[0].value == mb.Constant(2)
