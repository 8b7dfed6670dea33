"""Tools for testing your own families, and code that uses metabench.

`check_contract` runs the tests that every built-in family passes, and `check_puzzle` the six rules that
prove a puzzle. `tasks` and `task_sets` are Hypothesis strategies, and need that package.
"""

from metabench.testing.contract import ContractError, check_contract
from metabench.testing.puzzles import (
    check_discoverable,
    check_memory_counts,
    check_one_attempt,
    check_puzzle,
    check_solvable,
    check_successes_exclude,
    check_tasks_look_alike,
)
from metabench.testing.strategies import task_sets, tasks

__all__ = [
    "ContractError",
    "check_contract",
    "check_discoverable",
    "check_memory_counts",
    "check_one_attempt",
    "check_puzzle",
    "check_solvable",
    "check_successes_exclude",
    "check_tasks_look_alike",
    "task_sets",
    "tasks",
]
