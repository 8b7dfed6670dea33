"""Rollouts as a Minari dataset, and what the verifier reads of one."""

from __future__ import annotations

import contextlib
import re
import shutil
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Space, spaces

from metabench._util import __version__, arguments, files
from metabench._util.arrays import Array
from metabench._util.resources import require
from metabench.errors import ConfigError, DependencyError, FormatError
from metabench.tasks.task import Task

if TYPE_CHECKING:
    from metabench.runtime.rollouts import Rollouts

FORMAT = 1
_ID = re.compile(r"(?:[-\w]{2,}/)*[-\w]+-v\d+", re.ASCII)
_METADATA = ("algorithm_name", "author", "author_email", "code_permalink", "description")


def _minari() -> Any:
    for module in ("h5py", "PIL"):  # Minari needs them only once it has begun to write.
        require(module, "minari")
    return require("minari", "minari")


def _folder_of(dataset_id: str) -> Path:
    return Path(_minari().storage.get_dataset_path(dataset_id))


def check_new(dataset_id: str) -> Path:
    """The folder of a dataset that does not exist yet."""
    if not (isinstance(dataset_id, str) and _ID.fullmatch(dataset_id)):
        raise ConfigError(f"a Minari dataset's id looks like 'lab/push-v0', got {dataset_id!r}")
    if (folder := _folder_of(dataset_id)).exists():
        raise ConfigError(f"the Minari dataset {dataset_id} exists, in {folder}: choose a new id")
    return folder


def write(
    rollouts: Rollouts, dataset_id: str, metadata: Mapping[str, Any], header: Mapping[str, Any]
) -> Any:
    """`Rollouts.to_minari`. A write that fails leaves no dataset."""
    for name, text in metadata.items():
        arguments.one_of("a keyword of to_minari", name, _METADATA)
        if not isinstance(text, str):
            raise ConfigError(f"{name} must be text, got {text!r:.80}")
    if not rollouts.tasks:
        raise ConfigError("these rollouts have no tasks, so there are no episodes to write")
    for task in rollouts.tasks:
        if not isinstance(task, Task):
            raise ConfigError(f"register the family {task.family}, then load its rollouts again")
    folder, minari = check_new(dataset_id), _minari()
    family = rollouts.tasks[0].definition
    labels = list(_labels(rollouts))
    own = {"format": FORMAT, "version": __version__, **header}
    try:
        with files.writing(folder), warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"`?\w+`? is (set to )?None", UserWarning)
            dataset = minari.create_dataset_from_buffers(
                dataset_id,
                _episodes(rollouts, labels),
                observation_space=_space(rollouts.obs, rollouts.valid.ndim),
                action_space=family.action_space,
                jpeg_encoding=False,
                **metadata,
            )
            dataset.storage.update_episode_metadata(labels)
            dataset.storage.update_metadata({"metabench": own})
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return minari.load_dataset(dataset_id)


def _labels(rollouts: Rollouts) -> Iterator[dict[str, Any]]:
    """Each episode's metadata. `task_id` is the task that was sent, unlike the one in `infos`."""
    episodes = rollouts.valid.shape[-2]
    for row, task in enumerate(rollouts.tasks):
        for number in range(row * episodes, (row + 1) * episodes):
            label = {"task_id": task.id, "family": task.family, "description": task.description}
            if rollouts.trial_episodes:
                label["trial"], label["trial_episode"] = divmod(number, rollouts.trial_episodes)
            yield label


def _episodes(rollouts: Rollouts, labels: list[dict[str, Any]]) -> Iterator[Any]:
    family, buffer = rollouts.tasks[0].definition, _minari().data_collector.EpisodeBuffer
    space: Any = family.action_space
    for label, at in zip(labels, np.ndindex(rollouts.returns.shape), strict=True):
        steps = (*at, slice(length := int(rollouts.valid[at].sum())))
        actions = rollouts.actions[steps]
        if isinstance(space, spaces.Box):
            actions = actions.clip(space.low, space.high)
        infos: dict[str, Any] = {}
        for name, values in rollouts.env_info.items():
            if name != "family":  # Text would keep the infos from becoming tensors.
                # Minari has an entry for the reset too, which rollouts do not record.
                first = values[at][:1] * (name not in ("step", "success", "repeat_success"))
                infos[name] = np.concatenate([first, values[steps]], dtype=values.dtype)
        infos |= {key: np.full(length + 1, label[key]) for key in label if key.startswith("trial")}
        yield buffer(
            observations=_with_last(rollouts.obs, rollouts.last_obs, steps),
            actions=actions.astype(space.dtype),
            rewards=rollouts.rewards[steps],
            terminations=rollouts.terminated[steps],
            truncations=rollouts.truncated[steps],
            infos=infos,
        )


def _with_last(obs: Any, last_obs: Any, steps: tuple[Any, ...]) -> Any:
    if isinstance(obs, Mapping):
        return {name: _with_last(obs[name], last_obs[name], steps) for name in obs}
    return np.concatenate([obs[steps], last_obs[steps[:-1]][None]])


def _space(obs: Any, leading: int) -> Space[Any]:
    """Rollouts do not keep their wrappers, so the bounds are those of the numbers' type."""
    if isinstance(obs, Mapping):
        return spaces.Dict({name: _space(obs[name], leading) for name in obs})
    low, high = -np.inf, np.inf
    if obs.dtype.kind in "iu":
        low, high = np.iinfo(obs.dtype).min, np.iinfo(obs.dtype).max
    elif obs.dtype.kind == "b":
        low, high = 0, 1
    return spaces.Box(low, high, obs.shape[leading:], obs.dtype)


def find(name: str) -> Path | None:
    """The data of the dataset that `name` means, as a folder or as a local dataset's id."""
    folder = files.location(name)
    if not folder.exists() and _ID.fullmatch(name):
        try:
            folder = _folder_of(name)
        except DependencyError as error:
            raise DependencyError(
                f"there is no file {name}. For a Minari dataset, {error}"
            ) from None
        if not folder.exists():
            raise FormatError(f"{name} is neither a file nor a Minari dataset in {folder.parent}")
    return next((at for at in (folder / "data", folder) if (at / "metadata.json").is_file()), None)


class Stored:
    """An open dataset, which may also be one that Minari's `DataCollector` wrote.

    Attributes:
        own: what `write` noted, or nothing.
        rules: those of the task set, if it noted them.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self.name, kind = name, _minari().dataset.minari_storage.MinariStorage
        with self._reading():
            metadata = kind.read_raw_metadata(folder)
            # Without them, Minari would import and call whatever the file's env_spec names.
            if not {"observation_space", "action_space"} <= metadata.keys():
                raise ValueError("its metadata lacks the spaces")
            self.own: dict[str, Any] = dict(metadata.get("metabench", {}))
            self.rules = dict(self.own.get("rules", {}))
            self._unread = list(self.own.get("without_get_task", ()))
            self._task_parameters = {
                n for task in self.own.get("tasks", ()) for n in task["params"]
            }
            self._storage = kind.read(folder)
        if self.own:
            files.check_format(self.own, name, "Minari dataset", FORMAT)

    def episodes(self) -> Iterator[tuple[int | None, dict[str, Array]]]:
        """The id of the task that each episode was sent, if that is known, and its infos."""
        with self._reading():
            numbers = range(self._storage.total_episodes)
            labels = list(self._storage.get_episode_metadata(numbers))
            for label, episode in zip(labels, self._storage.get_episodes(numbers), strict=True):
                yield int(label["task_id"]) if self.own else None, episode["infos"] or {}

    def randomized(self, infos: Mapping[str, Any]) -> set[str]:
        """The names of an episode's parameters that are not known to be its task's."""
        return set(infos.get("parameters", ())) - self._task_parameters

    def unread_families(
        self, infos: Mapping[str, Any], is_unread: Callable[[str], bool]
    ) -> list[str]:
        """The families that report the task they were given, whatever they ran."""
        named = np.unique(infos.get("family", [])).astype(str).tolist()
        unnamed = ["a family of this dataset"] * ("task_unread" in infos)
        return [*self._unread, *filter(is_unread, named), *unnamed]

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, LookupError, TypeError, AssertionError) as error:
            raise FormatError(f"the Minari dataset {self.name} is damaged: {error!r}") from None
