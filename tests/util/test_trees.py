import numpy as np

from metabench._util.trees import map_tree


def test_leaves_are_matched_by_key_at_any_depth_also_in_a_record_array():
    records = np.array((10, (20,)), [("a", int), ("b", [("c", int)])])
    assert map_tree(np.add, {"b": {"c": 2}, "a": 1}, records) == {"a": 11, "b": {"c": 22}}
    assert map_tree(len, [1, 2]) == 2
