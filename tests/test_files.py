import pydantic
import pytest

from metabench import FormatError, files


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
