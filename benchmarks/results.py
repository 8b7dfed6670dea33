"""Trains the reference learners, and rewrites the tables and the figure of docs/results.md.

Each run gets one core, and as many run at once as there are cores. Runs are kept in a folder named after
the code and the settings, so a second call continues the first only if those are unchanged. Name rows
to train only those; the page is written once all are finished.
"""

import argparse
import dataclasses
import hashlib
import os
import queue
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import metabench as mb
from metabench.evaluation.result import summarize
from metabench.runs import training
from metabench.runs.folder import RunFolder

ROOT = Path(__file__).parents[1]
PAGE, FIGURE = ROOT / "docs" / "results.md", ROOT / "docs" / "images" / "results.png"


@dataclasses.dataclass(frozen=True)
class Row:
    title: str
    config: str
    seeds: int = 3
    overrides: tuple[str, ...] = ()
    targets: tuple[tuple[str, int, float], ...] = ()
    """Each is a measure, the adaptation step at which it is taken, and its least value."""


SOLVED = (("success", 0, 0.9),)
BLIND = ("learner.total_steps=2e6",)
ROWS = {
    "maml-reach": Row(
        "MAML, ML1 reach", "maml-reach", targets=(("final_success", 1, 0.8), ("success", 1, 0.9))
    ),
    "ppo-ml1-reach": Row("PPO, ML1 reach", "ppo-push", 3, ("benchmark=ML1:reach", *BLIND)),
    "maml-point-nav": Row(
        "MAML, point-nav",
        "maml-point-nav",
        targets=(("mean_return", 1, -13), ("mean_return", 3, -6)),
    ),
    "rl2-bandit": Row("RL², bandit", "rl2-bandit", targets=(("mean_return", 0, 6.5),)),
    "ppo-push": Row("PPO, MT1 push", "ppo-push", targets=SOLVED),
    "ppo-pick-place": Row("PPO, MT1 pick-place", "ppo-pick-place", targets=SOLVED),
    "sac-reach": Row("SAC with K = 5, MT1 reach", "sac-reach", targets=SOLVED),
    "sac-1-reach": Row("SAC with K = 1, MT1 reach", "sac-reach", 3, ("learner.max_repeat=1",)),
    "maml-push": Row("MAML, ML1 push", "maml-push", 1),
    "rl2-push": Row("RL², ML1 push", "rl2-push", 1),
    "ppo-ml1-push": Row("PPO, ML1 push", "ppo-push", 1, ("benchmark=ML1:push",)),
    "maml-ml10": Row("MAML, ML10", "maml-ml10", 1),
    "rl2-ml10": Row("RL², ML10", "rl2-ml10", 1),
    "ppo-mt10": Row("PPO, MT10", "ppo-mt10", 1),
}


def code_digest():
    paths = [*(ROOT / "metabench").rglob("*.py"), *(ROOT / "samplers").glob("*.yaml")]
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(paths)))).hexdigest()[:8]


def folders(out, name):
    return [RunFolder(out / f"{name}-seed{seed}") for seed in range(ROWS[name].seeds)]


def train_all(out, names):
    cores = queue.SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def train(name, seed, folder):
        if folder.result.exists():
            return
        config = ROOT / "samplers" / f"{ROWS[name].config}.yaml"
        command = [sys.executable, "-m", "metabench", "train", config, f"seed={seed}"]
        command += [*ROWS[name].overrides, "--out", folder.path]
        core = cores.get()
        try:
            os.sched_setaffinity(0, {core})  # This thread's, which the run inherits.
            resume = ["--resume"] * folder.config.exists()
            done = subprocess.run([*command, *resume], capture_output=True, text=True)
        finally:
            cores.put(core)
        if done.returncode:
            sys.exit(f"{folder.path} failed:\n{done.stderr}")
        print(folder.path.name, mb.Result.load(folder.result).curve[-1], flush=True)

    jobs = [(name, *each) for name in names for each in enumerate(folders(out, name))]
    with ThreadPoolExecutor(cores.qsize()) as pool:
        list(pool.map(train, *zip(*jobs, strict=True)))


def score(runs, measure, step):
    """Each seed's mean, and the text of their mean with the interval that `mb.aggregate` gives."""
    results = [mb.Result.load(run.result) for run in runs]
    mb.aggregate(results)  # Refuses runs that do not belong together.
    values = np.array([getattr(result.measured, measure)[step] for result in results])
    scores = summarize(results, step)
    mean, (low, high) = getattr(scores, measure), getattr(scores, f"{measure}_interval")
    if measure != "mean_return":
        return values.mean(axis=1), f"{mean:.1%} [{100 * low:.0f}, {100 * high:.0f}]"
    form = ",.0f" if abs(mean) > 100 else ".2f"
    return values.mean(axis=1), f"{mean:{form}} [{low:{form}}, {high:{form}}]".replace("-", "−")


def mean_repeat(run):
    """Steps for each decision of the policy that was scored."""
    with mb.parse_config(run.config, ["sampler.threads=1"]) as experiment:
        learner, tasks = training.new_learner(experiment), experiment.benchmark.train_tasks
        learner.load(run.checkpoint)
    with mb.Sampler(tasks, len(tasks), 1) as sampler:
        rollouts = sampler.collect(learner.policy)
    return rollouts.valid.sum() / np.count_nonzero(rollouts.agent_info["counts"])


def markdown(head, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def scores_table(out):
    rows = []
    for name, row in ROWS.items():
        runs = folders(out, name)
        ends = [run.read_metrics()[-1] for run in runs]
        adapts = mb.Result.load(runs[0].result).protocol["adaptation_steps"]
        cells = [
            score(runs, measure, -1)[1] for measure in ("final_success", "success", "mean_return")
        ]
        before = f"{score(runs, 'final_success', 0)[0].mean():.1%}" if adapts else ""
        cost = f"{ends[0]['steps'] / 1e6:.1f} M", f"{max(end['seconds'] for end in ends) / 60:.1f}"
        title = f"[{row.title}](../samplers/{row.config}.yaml)"
        rows.append([title, f"{row.seeds}", before, *cells, *cost])
    head = ["run", "seeds", "final success before", "final success", "success", "return"]
    return markdown([*head, "steps", "minutes"], rows)


def targets_table(out):
    rows = []
    for name, row in ROWS.items():
        for measure, step, least in row.targets:
            seeds, _ = score(folders(out, name), measure, step)
            form = ".2f" if measure == "mean_return" else ".1%"
            text = ", ".join(f"{seed:{form}}" for seed in seeds).replace("-", "−")
            what = f"`{measure}`" + (f" after step {step}" if step else "")
            wanted = f"{least:g}".replace("-", "−") if measure == "mean_return" else f"{least:.0%}"
            rows.append([row.title, what, text, f"{wanted} or more", verdict(seeds.min() >= least)])
    repeats = [mean_repeat(run) for run in folders(out, "sac-reach")]
    text = ", ".join(f"{repeat:.2f}" for repeat in repeats)
    rows.append(
        [ROWS["sac-reach"].title, "mean repeat", text, "above 1", verdict(min(repeats) > 1)]
    )
    return markdown(["run", "measure", "each seed", "target", "verdict"], rows)


def verdict(met):
    return "met" if met else "**missed**"


def families_table(out):
    rows = []
    for name in ("maml-ml10", "rl2-ml10", "ppo-mt10"):
        families = mb.Result.load(folders(out, name)[0].result).by_family.items()
        parts = (f"{family.removesuffix('-v1')} {s.final_success:.0%}" for family, s in families)
        rows.append([ROWS[name].title, ", ".join(parts)])
    return markdown(["run", "final success by family"], rows)


def draw(out):
    panels = {
        "ML1 reach": {"MAML": "maml-reach", "PPO": "ppo-ml1-reach"},
        "ML1 push": {"MAML": "maml-push", "RL²": "rl2-push", "PPO": "ppo-ml1-push"},
        "ML10": {"MAML": "maml-ml10", "RL²": "rl2-ml10"},
        "MT1 reach, SAC": {"K = 5": "sac-reach", "K = 1": "sac-1-reach"},
        "MT1, PPO": {"push": "ppo-push", "pick-place": "ppo-pick-place"},
        "MT10": {"PPO": "ppo-mt10"},
    }
    figure, axes = plt.subplots(2, 3, figsize=(11, 6), layout="constrained", sharey=True)
    for ax, (title, names) in zip(axes.flat, panels.items(), strict=True):
        runs = {label: [run.path for run in folders(out, name)] for label, name in names.items()}
        mb.viz.plot_learning(runs, "final_success", ax=ax).set_title(title)
    figure.savefig(FIGURE, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / f"results-{code_digest()}")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"unknown rows: {', '.join(sorted(unknown))}")
    out = options.out
    train_all(out, options.rows or ROWS)
    if not all(run.result.exists() for name in ROWS for run in folders(out, name)):
        return
    page = PAGE.read_text("utf-8")
    for table in (scores_table, targets_table, families_table):
        marker = f"<!-- {table.__name__} -->\n"
        page = re.sub(rf"{marker}(\|.*\n)*", f"{marker}{table(out)}\n", page)
    PAGE.write_text(page, "utf-8")
    draw(out)


if __name__ == "__main__":
    main()
