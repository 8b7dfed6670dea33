"""Compares the formats that a data set could have had, and prints the table of docs/datasets.md.

    python benchmarks/dataset_formats.py    # a minute; it needs pyarrow, h5py and zarr

Arrow is measured through `mb.DatasetWriter` and `mb.Dataset`, with all their columns and checksums.
The others store only the padded observations, actions and rewards, and are not flushed to the disk.
Rates are for a second of CPU time, with the files in the page cache, and are the best of three.
"""

import shutil
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

import metabench as mb
from metabench.runtime.dataset_format.batches import as_arrow
from metabench.runtime.policies import RandomPolicy

APPENDS, BATCH = 4, 32
ROW_GROUP = 2**18  # bytes. A shuffled read decodes a whole group, so they are small.


def arrays(rollouts):
    """Each `(trials, numbers)`."""
    obs = rollouts.obs["pixels"] if isinstance(rollouts.obs, dict) else rollouts.obs
    fields = {"obs": obs, "actions": rollouts.actions, "rewards": rollouts.rewards}
    return {name: values.reshape(len(rollouts), -1) for name, values in fields.items()}


def arrow_ipc(path, tasks, rollouts):
    with mb.DatasetWriter(path, tasks) as writer:
        for each in rollouts:
            writer.append(each)
    return lambda: mb.Dataset(path).__getitem__


def parquet(path, tasks, rollouts):
    def as_table(fields):  # Pictures as numbers would be decoded byte by byte.
        columns = {k: list(map(bytes, v)) if v.itemsize == 1 else as_arrow(v) for k, v in fields}
        return pa.table(columns)

    tables = [as_table(arrays(each).items()) for each in rollouts]
    group = max(ROW_GROUP * len(tables[0]) // tables[0].nbytes, 1)
    with pq.ParquetWriter(path / "data", tables[0].schema, compression="lz4") as writer:
        writer.write_table(pa.concat_tables(tables), group)

    def row(file, trial):
        table = file.read_row_group(trial // group, use_threads=False)
        cells = [column[trial % group] for column in table.columns]
        return [c.as_buffer() if c.type == pa.binary() else c.values.to_numpy() for c in cells]

    def opened():
        file = pq.ParquetFile(path / "data")
        return lambda trials: [
            np.stack(c) for c in zip(*(row(file, t) for t in trials), strict=True)
        ]

    return opened


def hdf5(path, tasks, rollouts):
    with h5py.File(path / "data", "w") as file:
        for each in rollouts:
            for name, values in arrays(each).items():
                size, packing = values.shape[1], "lzf" if values.itemsize == 1 else None
                options = {"maxshape": (None, size), "chunks": (1, size), "compression": packing}
                if name not in file:
                    file.create_dataset(name, (0, size), values.dtype, **options)
                file[name].resize(len(file[name]) + len(values), axis=0)
                file[name][-len(values) :] = values

    def opened():
        columns = list(h5py.File(path / "data").values())
        return lambda trials: [np.stack([column[at] for at in trials]) for column in columns]

    return opened


def zarr_3(path, tasks, rollouts):
    group, codec = zarr.open_group(path), zarr.codecs.BloscCodec(cname="lz4")
    for each in rollouts:
        for name, values in arrays(each).items():
            size = values.shape[1]
            options = {"chunks": (1, size), "shards": values.shape, "compressors": codec}
            if name not in group:
                group.create_array(name, shape=(0, size), dtype=values.dtype, **options)
            group[name].append(values)

    def opened():
        columns = list(zarr.open_group(path, mode="r").array_values())
        return lambda trials: [rows(column, trials) for column in columns]

    def rows(column, trials):  # `oindex` is the quicker way, except on rows of megabytes.
        is_long = column.shape[1] > 10**6
        return np.stack([column[at] for at in trials]) if is_long else column.oindex[trials]

    return opened


def measure(write, tasks, rollouts, path):
    """Steps written a second, shuffled trials read a second, and bytes for each step."""
    steps, trials = sum(each.valid.sum() for each in rollouts), sum(map(len, rollouts))
    path.mkdir()
    began = time.process_time()
    opened = write(path, tasks, rollouts)
    writing = time.process_time() - began
    read, chosen = opened(), np.random.default_rng(0).integers(trials, size=(2, BATCH))
    began = time.process_time()
    for batch in chosen:
        read(batch)
    reading = time.process_time() - began
    size = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
    shutil.rmtree(path)
    return steps / writing, chosen.size / reading, size / steps


def main():
    game = mb.Lockbox("medium").train_tasks[: APPENDS * 1000]
    robot = mb.ML1("pick-place").train_tasks
    workloads = {
        "the medium game": (game, 1000, 8, []),
        "pick-place": (robot, 50, 2, []),
        "pick-place in pictures": (robot, 5, 1, ["pixels"]),
    }
    formats = {"Arrow IPC": arrow_ipc, "Parquet": parquet, "HDF5": hdf5, "Zarr": zarr_3}
    print("| data | format | steps written a second | trials read a second | bytes a step |")
    print("|---|---|--:|--:|--:|")
    for name, (tasks, size, episodes, wrappers) in workloads.items():
        with mb.Sampler(tasks, size, 1, wrappers=wrappers) as sampler:
            rollouts = [
                sampler.collect(RandomPolicy(tasks), None, episodes) for _ in range(APPENDS)
            ]
        for label, write in formats.items():
            with tempfile.TemporaryDirectory() as folder:
                runs = [measure(write, tasks, rollouts, Path(folder, "data")) for _ in range(3)]
            figures = " | ".join(f"{float(f'{best:.2g}'):,.0f}" for best in np.max(runs, axis=0))
            print(f"| {name} | {label} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
