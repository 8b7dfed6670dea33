"""Finding a benchmark by its name or its file."""

from __future__ import annotations

import os
from typing import Any

from metabench import arguments, files
from metabench.benchmarks import manifest
from metabench.benchmarks.benchmark import Benchmark, paired
from metabench.benchmarks.suites import MANY_FAMILIES, ONE_FAMILY, by_name
from metabench.errors import ConfigError, FormatError
from metabench.families.registry import family_names, versioned


def load(name: files.PathLike, seed: int | None = None, **options: Any) -> Benchmark:
    """A benchmark, from a name such as "ML1:pick-place", "ML10" or "ML10:metaworld", or a file.

    A file is a JSON manifest, or a `.yaml` file that describes a custom benchmark.

    Args:
        seed: picks the tasks; by default the YAML file's seed, or else 0.
        options: those of `mb.ML1`. A manifest fixes everything, so it takes none.
    """
    if not isinstance(name, str | os.PathLike):
        raise ConfigError(f"expected a benchmark's name or a file's path, got {name!r}")
    if isinstance(name, str) and name.partition(":")[0] in ONE_FAMILY | MANY_FAMILIES:
        return by_name(name, seed=0 if seed is None else seed, **options)
    path = files.location(name)
    if isinstance(name, str) and not path.suffix and not os.path.exists(path):  # noqa: PTH110
        raise ConfigError(_unknown(name))
    if path.suffix.lower() in manifest.YAML_SUFFIXES:
        from metabench.benchmarks.described import read_file

        return read_file(name, options if seed is None else {**options, "seed": seed})
    benchmark = _from_manifest(name)
    if options or seed not in (None, benchmark.seed):
        asked = ", ".join(options) or f"seed={seed}"
        raise ConfigError(
            f"the manifest {name} fixes its tasks and rules (seed {benchmark.seed}), so {asked} "
            "cannot be applied to it"
        )
    return benchmark


def _from_manifest(path: files.PathLike) -> Benchmark:
    head, train, test = manifest.read(path)
    try:
        sets = paired(train, test, head["notes"], **head["rules"])
    except ConfigError as error:
        raise FormatError(f"the manifest {path} has been edited: {error}") from None
    benchmark = Benchmark(head["name"], head["seed"], *sets, head["shift"], head["versions"])
    if benchmark.fingerprint != head["fingerprint"]:
        raise FormatError(
            f"the manifest {path} has been edited: its tasks and rules have the fingerprint "
            f"{benchmark.fingerprint}, but it records {head['fingerprint']}. Export it again."
        )
    return benchmark


def _unknown(name: str) -> str:
    kind, colon, subject = name.partition(":")
    if versioned(name) in family_names():
        hint = f" Did you mean 'ML1:{name}'?"
    else:
        known = [f"{each}{colon}{subject}" for each in ONE_FAMILY | MANY_FAMILIES]
        hint = arguments.did_you_mean(f"{kind.upper()}{colon}{subject}", known)
    return (
        f"{name!r} is neither a benchmark nor a file.{hint} The benchmarks are ML1:FAMILY, "
        f"MT1:FAMILY, {', '.join(MANY_FAMILIES)}."
    )
