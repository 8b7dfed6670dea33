import numpy as np
import pytest

import metabench as mb


@pytest.fixture
def check(tmp_path):
    """Verifies a log of this text, these bytes or these arrays."""

    def write_and_verify(content, *args, **kwargs):
        path = tmp_path / "log"
        if isinstance(content, dict):
            with path.open("wb") as file:
                np.savez_compressed(file, **content)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return mb.verify(path, *args, **kwargs)

    return write_and_verify
