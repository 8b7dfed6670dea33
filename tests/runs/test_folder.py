import pytest

import metabench as mb
from metabench.runs.folder import RunFolder

ROW = b'{"format": 1, "iteration": 1, "steps": 5, "seconds": 0.5}'


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_only_an_unfinished_last_line_of_metrics_is_passed_over(tmp_path, ending):
    folder = RunFolder(tmp_path)
    folder.metrics.write_bytes(ending.join([ROW, ROW, ROW[:20]]))
    assert [row["steps"] for row in folder.read_metrics()] == [5, 5]
    folder.metrics.write_bytes(ending.join([ROW, ROW[:20], ROW]))
    with pytest.raises(mb.FormatError, match=r"line 2 of .* is not JSON"):
        folder.read_metrics()
