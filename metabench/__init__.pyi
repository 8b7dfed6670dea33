# The public names. Type checkers read them here, and so does `lazy_loader` at import.
from . import (
    lockbox as lockbox,
    tabletop as tabletop,
    testing as testing,
    viz as viz,
    wrappers as wrappers,
)
from .benchmarks.benchmark import Benchmark as Benchmark
from .benchmarks.loading import load as load
from .benchmarks.lockbox import Lockbox as Lockbox
from .benchmarks.suites import (
    ML1 as ML1,
    ML10 as ML10,
    ML25 as ML25,
    ML45 as ML45,
    MT1 as MT1,
    MT10 as MT10,
    MT25 as MT25,
    MT50 as MT50,
    Puzzles as Puzzles,
)
from .config.experiment import parse_config as parse_config
from .config.parameters import load_parameters as load_parameters
from .datasets.dataset import Dataset as Dataset
from .datasets.writer import DatasetWriter as DatasetWriter
from .envs.single import make as make
from .envs.vector import make_vec as make_vec
from .errors import (
    ActionError as ActionError,
    ConfigError as ConfigError,
    DependencyError as DependencyError,
    ForeignTaskError as ForeignTaskError,
    FormatError as FormatError,
    MetabenchError as MetabenchError,
    ProtocolError as ProtocolError,
    ResetNeeded as ResetNeeded,
    SimulationError as SimulationError,
    WorkerError as WorkerError,
)
from .evaluation.aggregation import aggregate as aggregate
from .evaluation.evaluating import evaluate as evaluate
from .evaluation.result import Result as Result
from .families.adapters.from_gymnasium import from_gymnasium as from_gymnasium
from .runs.saving import save_run as save_run
from .runtime.explorers import explorer as explorer
from .runtime.policies import expert as expert
from .runtime.rollouts import Rollouts as Rollouts
from .samplers.sampler import Sampler as Sampler
from .tasks.array_family import Family as Family
from .tasks.cameras import Camera as Camera
from .tasks.curricula import (
    CompletionCriteria as CompletionCriteria,
    Curriculum as Curriculum,
    Lesson as Lesson,
)
from .tasks.distributions import (
    Choice as Choice,
    Constant as Constant,
    Distribution as Distribution,
    Gaussian as Gaussian,
    LogUniform as LogUniform,
    MultiRangeUniform as MultiRangeUniform,
    Uniform as Uniform,
    register_distribution as register_distribution,
)
from .tasks.family import Outcome as Outcome, Parameter as Parameter
from .tasks.registry import register as register
from .tasks.task import Task as Task
from .tasks.task_set import TaskSet as TaskSet
from .verification.report import Report as Report
from .verification.sources import verify as verify
from .verification.verifier import Verifier as Verifier

__version__: str
