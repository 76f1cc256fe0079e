"""scikit-build-core, but it builds against the torch that is installed, if there is one.

pip hides that torch from the build. Fetching another would take gigabytes, and would leave the
build unable to check its CUDA against the torch that it will run with.
"""

import subprocess
import sys

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403

Settings = dict[str, str | list[str]] | None


def _torch_if_missing() -> list[str]:
    # pip hides the installed packages through PYTHONPATH, which -E ignores.
    probe = "import importlib.util, sys; sys.exit(importlib.util.find_spec('torch') is None)"
    return ["torch>=2.10"] if subprocess.call([sys.executable, "-E", "-c", probe]) else []


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return build.get_requires_for_build_wheel(config_settings) + _torch_if_missing()


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:
    return build.get_requires_for_build_editable(config_settings) + _torch_if_missing()
