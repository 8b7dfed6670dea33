"""A bad value is blamed on its own line, which each file here marks with `# bad`."""

import pytest

import metabench as mb

NAMED = "benchmark:\n  seed: 1\n  name: {}\n  {}  # bad\n  random_init: false\n"
CUSTOM = "name: own\nrandom_init: false\n{}  # bad\ntrain: [point-nav]\ntest: [point-nav]\n"
OPTIONS = [
    "vary: goals",
    "shift: far",
    "horizon: 0",
    "tasks_per_family: many",
    "physics: 3",
    "physics:\n    wind: 2",
]
BENCHMARK_FILES = [
    *map(CUSTOM.format, [*OPTIONS, "seed: -1", "goal_visible: 2"]),
    "train:\n- reach\n- point-nav  # bad\n- push\n",
    "train:\n- reach\n- tasks: 3\n  family: psh  # bad\n",
    "train:\n- family: push\n  tasks: 0  # bad\n  options: {}\n",
    "train:\n- family: bandit\n  options:\n    pulls: 5\n    arms: 0  # bad\n",
    "train:\n- family: push\n  physics:\n    mas: 2  # bad\n    friction: 1\n",
    "train:\n- family: point-nav\n  task_space:\n    goal: [9, 9]  # bad\ntest: []\n",
    "train:\n- family: push\n  params:\n    goal: [9, 9, 9]  # bad\n    object: [0, 0.65, 0.015]\n",
    "train:\n- family: push\n  params:\n    object: [9, 9, 9]  # bad\n    goal: [0, 0.85, 0.02]\n",
    "seed: 1\nvary: goal  # bad\ntrain: [door-open]\n",
]
EXPERIMENTS = [
    *(NAMED.format("ML1:point-nav", option) for option in OPTIONS),
    NAMED.format("ML1:bandit", "arms: 0"),
    NAMED.format("ML1:bandit", "options:\n    arms: 0"),
    NAMED.format("ML10", "source: other"),
    "benchmark:\n  seed: 1\n  name: ML1:psh  # bad\n",
    "benchmark:\n  train: [reach]\n  vary: goals  # bad\n  seed: 2\n",
    *(
        f"benchmark: ML1:reach\n{text}"
        for text in [
            "wrappers:\n- normalize_reward:\n    gamma: 2  # bad\n    clip: 5\n- rl2\n",
            "evaluation:\n  wrappers:\n  - end_on_success  # bad\n  - rl2\n",
            "environment_parameters:\n  mass:\n    sampler_type: gaussian\n"
            "    sampler_parameters:\n      st_dev: -1  # bad\n      mean: 2\n",
            "sampler:\n  envs_per_task: 2\n  action_repeat: 9999  # bad\n",
            "environment_parameters:\n  mass:\n    curriculum:\n    - value: 1\n"
            "      completion_criteria: {threshold: 1}\n    - name: b\n      value: [1, 2]  # bad\n",
        ]
    ),
]


@pytest.mark.parametrize(
    ("read", "text"),
    [(mb.load, text) for text in BENCHMARK_FILES] + [(mb.parse_config, t) for t in EXPERIMENTS],
)
def test_the_error_names_the_line(write, read, text):
    path, line = write(text), text[: text.index("# bad")].count("\n") + 1
    with pytest.raises(mb.ConfigError) as error:
        read(path)
    assert str(error.value).startswith(f"{path}, line {line}: ")
