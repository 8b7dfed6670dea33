import json

import pytest

import metabench as mb
from metabench._util.resources import require


def test_an_installed_module_is_returned():
    assert require("json", "viz") is json


def test_a_missing_module_is_named_with_its_extra():
    with pytest.raises(mb.DependencyError, match=r"needs no_such_package, .*metabench\[viz\]"):
        require("no_such_package.part", "viz")
