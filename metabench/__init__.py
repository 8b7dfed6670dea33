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

# Each name loads its module on first use, so that a program or a worker pays only for what it uses.
_PACKAGES = ("testing", "viz", "wrappers")
_NAMES = {
    "benchmarks.benchmark": "Benchmark",
    "benchmarks.suites": "load ML1 ML10 ML25 ML45 MT1 MT10 MT25 MT50",
    "config.experiment": "parse_config",
    "config.parameters": "load_parameters",
    "envs.single": "make",
    "envs.vector": "make_vec",
    "errors": "ActionError ConfigError DependencyError ForeignTaskError FormatError MetabenchError "
    "ProtocolError ResetNeeded SimulationError WorkerError",
    "evaluation.aggregation": "aggregate",
    "evaluation.evaluating": "evaluate",
    "evaluation.result": "Result",
    "families.adapters.gymnasium": "from_gymnasium",
    "runtime.rollouts": "Rollouts",
    "runtime.policies": "expert",
    "samplers.sampler": "Sampler",
    "tasks.curricula": "CompletionCriteria Curriculum Lesson",
    "tasks.distributions": "Choice Constant Distribution Gaussian LogUniform MultiRangeUniform "
    "Uniform register_distribution",
    "tasks.family": "Outcome Parameter Family",
    "tasks.registry": "register",
    "tasks.task": "Task",
    "tasks.task_set": "TaskSet",
    "verification.report": "Report",
    "verification.verifier": "Verifier verify",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}

if _typing.TYPE_CHECKING:
    from metabench import testing as testing
    from metabench import viz as viz
    from metabench import wrappers as wrappers
    from metabench.benchmarks.benchmark import Benchmark as Benchmark
    from metabench.benchmarks.suites import ML1 as ML1
    from metabench.benchmarks.suites import ML10 as ML10
    from metabench.benchmarks.suites import ML25 as ML25
    from metabench.benchmarks.suites import ML45 as ML45
    from metabench.benchmarks.suites import MT1 as MT1
    from metabench.benchmarks.suites import MT10 as MT10
    from metabench.benchmarks.suites import MT25 as MT25
    from metabench.benchmarks.suites import MT50 as MT50
    from metabench.benchmarks.suites import load as load
    from metabench.config.experiment import parse_config as parse_config
    from metabench.config.parameters import load_parameters as load_parameters
    from metabench.envs.single import make as make
    from metabench.envs.vector import make_vec as make_vec
    from metabench.errors import ActionError as ActionError
    from metabench.errors import ConfigError as ConfigError
    from metabench.errors import DependencyError as DependencyError
    from metabench.errors import ForeignTaskError as ForeignTaskError
    from metabench.errors import FormatError as FormatError
    from metabench.errors import MetabenchError as MetabenchError
    from metabench.errors import ProtocolError as ProtocolError
    from metabench.errors import ResetNeeded as ResetNeeded
    from metabench.errors import SimulationError as SimulationError
    from metabench.errors import WorkerError as WorkerError
    from metabench.evaluation.aggregation import aggregate as aggregate
    from metabench.evaluation.evaluating import evaluate as evaluate
    from metabench.evaluation.result import Result as Result
    from metabench.families.adapters.gymnasium import from_gymnasium as from_gymnasium
    from metabench.runtime.policies import expert as expert
    from metabench.runtime.rollouts import Rollouts as Rollouts
    from metabench.samplers.sampler import Sampler as Sampler
    from metabench.tasks.curricula import CompletionCriteria as CompletionCriteria
    from metabench.tasks.curricula import Curriculum as Curriculum
    from metabench.tasks.curricula import Lesson as Lesson
    from metabench.tasks.distributions import Choice as Choice
    from metabench.tasks.distributions import Constant as Constant
    from metabench.tasks.distributions import Distribution as Distribution
    from metabench.tasks.distributions import Gaussian as Gaussian
    from metabench.tasks.distributions import LogUniform as LogUniform
    from metabench.tasks.distributions import MultiRangeUniform as MultiRangeUniform
    from metabench.tasks.distributions import Uniform as Uniform
    from metabench.tasks.distributions import register_distribution as register_distribution
    from metabench.tasks.family import Family as Family
    from metabench.tasks.family import Outcome as Outcome
    from metabench.tasks.family import Parameter as Parameter
    from metabench.tasks.registry import register as register
    from metabench.tasks.task import Task as Task
    from metabench.tasks.task_set import TaskSet as TaskSet
    from metabench.verification.report import Report as Report
    from metabench.verification.verifier import Verifier as Verifier
    from metabench.verification.verifier import verify as verify
else:  # Type checkers cannot evaluate this, and would take it for an empty list.
    __all__ = sorted([*_MODULES, *_PACKAGES])


def __getattr__(name: str) -> object:
    if name in _PACKAGES:
        return _importlib.import_module(f"metabench.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'metabench' has no attribute {name!r}")
    globals()[name] = getattr(_importlib.import_module(f"metabench.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted([*_MODULES, *_PACKAGES, "__version__"])


_register_ids()
_install_migration()
