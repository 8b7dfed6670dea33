"""The keys of an experiment file, of which most are the options of the library's own classes."""

from __future__ import annotations

import dataclasses
from typing import Annotated, Any

import pydantic
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from metabench._util import arguments
from metabench._util.nodes import Node, as_count
from metabench.errors import ConfigError
from metabench.evaluation.options import Options as EvaluationOptions
from metabench.samplers.options import SamplerOptions

FORMAT = 1
_LISTED_ERRORS = 10

Positive = Annotated[int, Field(ge=1), BeforeValidator(as_count)]
Natural = Annotated[int, Field(ge=0), BeforeValidator(as_count)]
_Count = Annotated[Any, BeforeValidator(as_count)]
"""Anything, with `1e6` as an integer."""


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


def _keys_of(options: Any, **more: Any) -> Any:
    """A section with the keys and defaults of a class of options, which checks the values itself."""
    defaults = {field.name: field.default for field in dataclasses.fields(options)} | more
    fields: dict[str, Any] = {
        name: (Any if isinstance(value, float) else _Count, value)
        for name, value in defaults.items()
    }
    return pydantic.create_model("Section", __base__=_Section, **fields)


_Sampling = _keys_of(SamplerOptions, num_envs=None, resample=False)
_Evaluation = _keys_of(
    EvaluationOptions,
    workers=SamplerOptions.workers,
    **dict.fromkeys(["trial", "action_repeat", "wrappers", "randomize"]),
)


class Learner(_Section):
    """Open, since a learner checks its own options. These three are shared out among ranks."""

    model_config = ConfigDict(extra="allow")

    minibatch_size: Positive | None = None
    total_steps: Positive | None = None
    initial_steps: Natural | None = None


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
    train_size: Any = None
    seed: Natural | None = 0
    sampler: _Sampling = _Sampling()  # type: ignore[valid-type]
    wrappers: Any = None
    environment_parameters: Any = None
    dataset: Any = None
    learner: Learner = Learner()
    evaluation: _Evaluation = _Evaluation()  # type: ignore[valid-type]
    validation: Validation = Validation()
    record_history: bool = False


_MODELS: dict[str, Any] = {
    name: Document.model_fields[name].annotation
    for name in ("sampler", "learner", "evaluation", "validation")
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
    node = (root.mapping()[sections[0]] if sections else root).mapping()[key]
    if error["type"] == "extra_forbidden":
        here = (_MODELS[sections[0]] if sections else Document).model_fields
        homes = {"": Document} | {f"{name}.": model for name, model in _MODELS.items()}
        moved = [home + key for home, model in homes.items() if key in model.model_fields]
        hint = f" Did you mean {moved[0]!r}?" if moved else arguments.did_you_mean(key, here)
        return node.error(f"unknown key {key!r}.{hint} The keys here are: {', '.join(here)}.")
    if error["type"] == "model_type":
        return node.error(f"expected a mapping of names to values, got {node.shown()}")
    return node.error(f"{error['msg'].replace('Input should be', 'expected')}, got {node.shown()}")
