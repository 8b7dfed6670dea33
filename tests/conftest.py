import importlib.util

import pytest

from metabench.families import registry

if importlib.util.find_spec("hypothesis"):  # The interop environment does without it.
    import hypothesis

    hypothesis.settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=20,
        suppress_health_check=[hypothesis.HealthCheck.too_slow],
    )
    hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _forget_families_that_a_test_registers():
    before = dict(registry._classes)
    yield
    for name in set(registry._classes) - set(before):
        if not name.startswith(registry.METAWORLD_PREFIX):
            del registry._classes[name]
    registry._classes.update(before)
