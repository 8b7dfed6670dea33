"""Fixed task sets, fast simulators that obey them, and proof that an experiment kept the rules.

import metabench as mb

benchmark = mb.ML1("pick-place", seed=0)
with mb.Sampler(benchmark.train_tasks) as sampler:
    tasks = sampler.sample_tasks()
    rollouts = sampler.collect([mb.expert(task) for task in tasks], tasks)
    print(rollouts.success.mean(), sampler.report())
"""

import importlib as _importlib
import typing as _typing

from metabench._util import __version__ as __version__
from metabench._util.migration import install as _install_migration
from metabench.benchmarks.catalog import register_ids as _register_ids

if _typing.TYPE_CHECKING:
    from metabench import testing, viz, wrappers
    from metabench.benchmarks.benchmark import Benchmark
    from metabench.benchmarks.suites import ML1, ML10, ML25, ML45, MT1, MT10, MT25, MT50, load
    from metabench.config.experiment import parse_config
    from metabench.config.parameters import load_parameters
    from metabench.envs.single import make
    from metabench.envs.vector import make_vec
    from metabench.errors import (
        ActionError,
        ConfigError,
        DependencyError,
        ForeignTaskError,
        FormatError,
        MetabenchError,
        ProtocolError,
        ResetNeeded,
        SimulationError,
        WorkerError,
    )
    from metabench.evaluation.aggregation import aggregate
    from metabench.evaluation.evaluating import evaluate
    from metabench.evaluation.result import Result
    from metabench.families.adapters.gymnasium import from_gymnasium
    from metabench.runtime.rollouts import Rollouts
    from metabench.runtime.scripted import expert
    from metabench.samplers.sampler import Sampler
    from metabench.tasks.curricula import CompletionCriteria, Curriculum, Lesson
    from metabench.tasks.distributions import (
        Choice,
        Constant,
        Distribution,
        Gaussian,
        LogUniform,
        MultiRangeUniform,
        Uniform,
        register_distribution,
    )
    from metabench.tasks.family import Family, Outcome, Parameter
    from metabench.tasks.registry import register
    from metabench.tasks.task import Task
    from metabench.tasks.task_set import TaskSet
    from metabench.verification.report import Report
    from metabench.verification.verifier import Verifier
    from metabench.verification.verifying import verify

__all__ = [
    "ML1",
    "ML10",
    "ML25",
    "ML45",
    "MT1",
    "MT10",
    "MT25",
    "MT50",
    "ActionError",
    "Benchmark",
    "Choice",
    "CompletionCriteria",
    "ConfigError",
    "Constant",
    "Curriculum",
    "DependencyError",
    "Distribution",
    "Family",
    "ForeignTaskError",
    "FormatError",
    "Gaussian",
    "Lesson",
    "LogUniform",
    "MetabenchError",
    "MultiRangeUniform",
    "Outcome",
    "Parameter",
    "ProtocolError",
    "Report",
    "ResetNeeded",
    "Result",
    "Rollouts",
    "Sampler",
    "SimulationError",
    "Task",
    "TaskSet",
    "Uniform",
    "Verifier",
    "WorkerError",
    "aggregate",
    "evaluate",
    "expert",
    "from_gymnasium",
    "load",
    "load_parameters",
    "make",
    "make_vec",
    "parse_config",
    "register",
    "register_distribution",
    "testing",
    "verify",
    "viz",
    "wrappers",
]

# Each name loads its module on first use, so that a program or a worker pays only for what it uses.
_PACKAGES = ("testing", "viz", "wrappers")
_NAMES = {
    "benchmarks.benchmark": ("Benchmark",),
    "benchmarks.suites": ("load", "ML1", "ML10", "ML25", "ML45", "MT1", "MT10", "MT25", "MT50"),
    "config.experiment": ("parse_config",),
    "config.parameters": ("load_parameters",),
    "envs.single": ("make",),
    "envs.vector": ("make_vec",),
    "errors": (
        "ActionError",
        "ConfigError",
        "DependencyError",
        "ForeignTaskError",
        "FormatError",
        "MetabenchError",
        "ProtocolError",
        "ResetNeeded",
        "SimulationError",
        "WorkerError",
    ),
    "evaluation.aggregation": ("aggregate",),
    "evaluation.evaluating": ("evaluate",),
    "evaluation.result": ("Result",),
    "families.adapters.gymnasium": ("from_gymnasium",),
    "runtime.rollouts": ("Rollouts",),
    "runtime.scripted": ("expert",),
    "samplers.sampler": ("Sampler",),
    "tasks.curricula": ("CompletionCriteria", "Curriculum", "Lesson"),
    "tasks.distributions": (
        "Choice",
        "Constant",
        "Distribution",
        "Gaussian",
        "LogUniform",
        "MultiRangeUniform",
        "Uniform",
        "register_distribution",
    ),
    "tasks.family": ("Outcome", "Parameter", "Family"),
    "tasks.registry": ("register",),
    "tasks.task": ("Task",),
    "tasks.task_set": ("TaskSet",),
    "verification.report": ("Report",),
    "verification.verifier": ("Verifier",),
    "verification.verifying": ("verify",),
}


def __getattr__(name: str) -> object:
    if name in _PACKAGES:
        return _importlib.import_module(f"metabench.{name}")
    for module, names in _NAMES.items():
        if name in names:
            globals()[name] = getattr(_importlib.import_module(f"metabench.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'metabench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])


_register_ids()
_install_migration()
