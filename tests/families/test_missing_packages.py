import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("package", "use", "advice"),
    [
        ("metaworld", "mb.ML1('metaworld/reach-v3')", "metabench[metaworld]"),
        ("metaworld", "mb.load('ML10:metaworld')", "metabench[metaworld]"),
        ("stable_baselines3", "import metabench.sb3", "pip install stable-baselines3"),
    ],
)
def test_without_a_package_the_error_says_how_to_install_it(package, use, advice):
    script = (
        f"import sys; sys.modules[{package!r}] = None\n"
        "import metabench as mb\n"
        f"try: {use}\n"
        "except mb.DependencyError as error: print(error)"
    )
    assert advice in subprocess.check_output([sys.executable, "-c", script], text=True)
