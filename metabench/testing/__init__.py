"""Tools for testing your own families, and code that uses metabench.

`check_contract` runs the tests that every built-in family passes. `tasks` and `task_sets` are
Hypothesis strategies, and need that package.
"""

from metabench.testing.contract import ContractError, check_contract
from metabench.testing.strategies import task_sets, tasks

__all__ = ["ContractError", "check_contract", "task_sets", "tasks"]
