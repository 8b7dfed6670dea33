import subprocess
import sys

import pydantic
import pytest

from metabench import FormatError
from metabench._util import files


class Row(pydantic.BaseModel):
    steps: list[int]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({}, "the row is damaged at 'steps': Field required$"),
        ({"steps": [1, True]}, "at 'steps.1': Input should be a valid integer, got True"),
        ({"steps": ["1"]}, "at 'steps.0': .* got '1'"),
        (7, "the row is damaged: .* got 7"),
    ],
)
def test_invalid_data_is_refused_by_the_name_of_its_field(data, message):
    with pytest.raises(FormatError, match=message):
        files.validated(Row, data, "the row")


def test_valid_data_may_have_unknown_keys():
    assert files.validated(Row, {"steps": [1], "later": 2}, "the row").steps == [1]


def test_a_write_removes_the_temp_file_of_a_killed_write_and_spares_a_live_one(tmp_path):
    program = (
        "import os, sys; from metabench._util import files\n"
        "with files.atomic_write(sys.argv[1]) as file: file.write(b'x'); file.flush(); os._exit(9)"
    )
    target = tmp_path / "a[1].json"
    subprocess.run([sys.executable, "-c", program, target], check=False)
    (killed,) = tmp_path.iterdir()
    with files.atomic_write(target) as live:
        assert not killed.exists()
        for _ in range(2):  # While the file is empty, and once it is not.
            files.write_text(target, "second")
            live.write(b"first")
            live.flush()
    assert (list(tmp_path.iterdir()), target.read_text()) == ([target], "firstfirst")
