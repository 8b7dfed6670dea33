"""Finding any benchmark by its name or its file."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from pathlib import Path
from typing import Any

from metabench._util import arguments, files
from metabench._util.nodes import Node
from metabench.benchmarks import lockbox, manifest
from metabench.benchmarks.benchmark import Benchmark, read_manifest
from metabench.benchmarks.described import (
    CUSTOM_OPTIONS,
    STANDARD_OPTIONS,
    read_custom,
    read_file,
    read_options,
    read_settings,
)
from metabench.benchmarks.suites import MANY_FAMILIES, ONE_FAMILY, STANDARD, by_name
from metabench.errors import ConfigError
from metabench.tasks.registry import (
    family_names,
    find_family,
    has_option,
    versioned,
)


def load(name: files.PathLike, seed: int | None = None, **options: Any) -> Benchmark:
    """A benchmark, from a name such as "ML1:pick-place", "ML10:metaworld" or "Lockbox:small", or a file.

    A file is a JSON manifest, or a `.yaml` file that describes a custom benchmark.

    Args:
        seed: picks the tasks; by default the YAML file's seed, or else 0.
        options: the other arguments of `mb.ML1` or `mb.Lockbox`. A manifest fixes everything, so
            it takes none.
    """
    if not isinstance(name, str | os.PathLike):
        raise ConfigError(f"expected a benchmark's name or a file's path, got {name!r}")
    if isinstance(name, str) and name.partition(":")[0] in STANDARD:
        return by_name(name, seed=0 if seed is None else seed, **options)
    path = files.location(name)
    if isinstance(name, str) and not path.suffix and not os.path.exists(path):  # noqa: PTH110
        raise ConfigError(_unknown(name))
    if path.suffix.lower() in manifest.YAML_SUFFIXES:
        return read_file(name, options if seed is None else {**options, "seed": seed})
    benchmark = read_manifest(name)
    if options or seed not in (None, benchmark.seed):
        asked = ", ".join(options) or f"seed={seed}"
        raise ConfigError(
            f"the manifest {name} fixes its tasks and rules (seed {benchmark.seed}), so {asked} "
            "cannot be applied to it"
        )
    return benchmark


def _unknown(name: str) -> str:
    kind, colon, subject = name.partition(":")
    if kind.lower() == "lockbox":
        hint = f" Did you mean 'Lockbox{colon}{subject}'?"
    elif versioned(name) in family_names():
        hint = f" Did you mean 'ML1:{name}'?"
    else:
        known = [f"{each}{colon}{subject}" for each in STANDARD]
        hint = arguments.did_you_mean(f"{kind.upper()}{colon}{subject}", known)
    return (
        f"{name!r} is neither a benchmark nor a file.{hint} The benchmarks are ML1:FAMILY, "
        f"MT1:FAMILY, {', '.join(MANY_FAMILIES)}, Lockbox:SIZE."
    )


def read_reference(node: Node, train_size: Node | None = None) -> tuple[Benchmark, dict[str, Any]]:
    """An experiment's `benchmark:`, and a mapping that stands for it in a file in any folder.

    That mapping records the `train_size`. One that is given here takes the place of the node's.
    """
    if node.has("train_size"):
        entries = node.mapping()
        own, node = entries.pop("train_size"), dataclasses.replace(node, value=entries)
        train_size = train_size or own
    train_size = None if train_size is None or train_size.value is None else train_size
    benchmark, reference = _read_whole(node, train_size)
    if train_size is None:
        return benchmark, reference
    with train_size.blamed():
        smaller = benchmark.with_train_size(train_size.count())
    return smaller, reference | {"train_size": train_size.count()}


def _read_whole(node: Node, train_size: Node | None) -> tuple[Benchmark, dict[str, Any]]:
    if node.has("train"):
        return read_custom(node, "custom", {}), node.plain(unquote=False)
    entries = node.mapping() if isinstance(node.value, dict) else {"name": node}
    if "name" not in entries:
        raise node.error("name is missing, such as ML1:reach or the path of a benchmark file")
    named = entries.pop("name")
    nested = entries.pop("options").mapping() if "options" in entries else {}
    for key, option in nested.items():
        if entries.setdefault(key, option) is not option:
            raise option.error(f"{key} is repeated: it is also at {entries[key].origin}")
    name = named.text()
    kind, _, family = name.partition(":")
    known: tuple[str, ...] = CUSTOM_OPTIONS
    own = []
    if kind in ONE_FAMILY | MANY_FAMILIES:
        known = (*STANDARD_OPTIONS, "source")
    elif kind in STANDARD:  # A lockbox can also draw more training tasks than it usually has.
        known = lockbox.OPTIONS
        entries |= {} if train_size is None else {"train_size": train_size}
    elif Path(name).suffix or os.path.isfile(named.path()):  # noqa: PTH113
        name = str(named.path())
    if kind in ONE_FAMILY and family:
        with named.blamed():
            own = [key for key in entries if has_option(family, key)]
        with contextlib.suppress(ConfigError):  # An option may have no default.
            own = list(find_family(family).options)
    options = dataclasses.replace(node, value=entries, origin=named.origin)
    options.mapping((*known, *own))
    # The family's own options come first, since the others' errors may depend on them.
    settings = read_settings({key: entries[key] for key in own if key in entries} | entries)
    benchmark = options.checked(lambda given: load(name, **given), settings)
    return benchmark, {"name": name, **read_options(entries), "seed": benchmark.seed}
