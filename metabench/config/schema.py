"""The keys of an experiment file, with their types and defaults."""

from __future__ import annotations

from typing import Annotated, Any, Literal

import pydantic
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from metabench._util import arguments
from metabench._util.yaml_files import Node, as_count
from metabench.errors import ConfigError
from metabench.runtime.workers.supervisor import DEFAULT_RESTARTS, DEFAULT_TIMEOUT

FORMAT = 1
_LISTED_ERRORS = 10

Positive = Annotated[int, Field(ge=1), BeforeValidator(as_count)]
Natural = Annotated[int, Field(ge=0), BeforeValidator(as_count)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Sampling(_Section):
    """The arguments of `mb.Sampler`, and the two that only `Experiment.env` has."""

    meta_batch_size: Positive = 20
    envs_per_task: Positive = 10
    workers: Natural = 0
    threads: Positive | None = None
    backend: Literal["local", "ray"] = "local"
    address: str | None = None
    verify: bool = True
    action_repeat: Positive = 1
    total_steps: Positive | None = None
    timeout: Seconds | None = DEFAULT_TIMEOUT
    max_restarts: Natural = DEFAULT_RESTARTS
    num_envs: Positive | None = None
    resample: Literal[True, False, "within_family"] = False


class Learner(_Section):
    """Open, since a learner checks its own options. These three are shared out among ranks."""

    model_config = ConfigDict(extra="allow")

    minibatch_size: Positive | None = None
    total_steps: Positive | None = None
    initial_steps: Natural | None = None


class Evaluation(_Section):
    """The arguments of an evaluation. None leaves one to its caller, such as a learner."""

    adaptation_steps: Natural = 1
    adaptation_episodes: Positive = 10
    episodes: Positive = 3
    seed: Natural = 0
    workers: Natural = 0
    hide_tasks: bool | None = None
    restore_memory: bool | None = None
    control: bool | None = None
    demonstrations: Natural | None = None
    action_repeat: Positive | None = None
    wrappers: Any = None
    randomize: Any = None


class Validation(_Section):
    """When `metabench train` scores the validation tasks, which it does as the evaluation says."""

    interval: Positive | None = None
    """In steps; by default a tenth of the budget."""
    max_tasks: Natural = 50
    """0 turns it off."""
    stop_at: Annotated[float, Field(gt=0, le=1)] | None = None
    """The `final_success` at which the training ends early."""


class Document(_Section):
    """A whole file. The keys of type `Any` have readers of their own, which know their lines."""

    format: Positive = FORMAT
    benchmark: Any
    seed: Natural | None = 0
    sampler: Sampling = Sampling()
    wrappers: Any = None
    environment_parameters: Any = None
    learner: Learner = Learner()
    evaluation: Evaluation = Evaluation()
    validation: Validation = Validation()


_MODELS: dict[str, type[_Section]] = {
    "sampler": Sampling,
    "learner": Learner,
    "evaluation": Evaluation,
    "validation": Validation,
}


def validated(root: Node) -> Document:
    """The document, or one error that lists the first mistakes with their lines."""
    data = {
        key: node.plain()
        for key, node in root.mapping().items()
        if not (key in _MODELS and node.value is None)
    }
    if isinstance(data.get("learner"), dict):  # An open key's quoted "1.10" is text, as YAML says.
        data["learner"] |= {
            key: node.plain(unquote=False)
            for key, node in root.mapping()["learner"].mapping().items()
            if key not in Learner.model_fields
        }
    try:
        return Document.model_validate(data)
    except pydantic.ValidationError as failure:
        errors = (_explain(root, error) for error in failure.errors()[:_LISTED_ERRORS])
        raise ConfigError("\n".join(map(str, errors))) from None


def _explain(root: Node, error: Any) -> ConfigError:
    *sections, key = error["loc"]
    if error["type"] == "missing":
        return root.error(f"{key} is missing. Add a line such as `benchmark: ML1:reach`.")
    node = root
    for step in error["loc"]:
        node = node.mapping()[step]
    if error["type"] == "extra_forbidden":
        here = (_MODELS[sections[0]] if sections else Document).model_fields
        homes = {"": Document} | {f"{name}.": model for name, model in _MODELS.items()}
        moved = [home + key for home, model in homes.items() if key in model.model_fields]
        hint = f" Did you mean {moved[0]!r}?" if moved else arguments.did_you_mean(key, here)
        return node.error(f"unknown key {key!r}.{hint} The keys here are: {', '.join(here)}.")
    if error["type"] == "model_type":
        return node.error(f"expected a mapping of names to values, got {node.shown()}")
    return node.error(f"{error['msg'].replace('Input should be', 'expected')}, got {node.shown()}")
