"""For `import spconv`."""

import importlib
import sys

_MODULES = """constants core cppconstants tools utils pytorch pytorch.constants pytorch.conv
    pytorch.core pytorch.cppcore pytorch.functional pytorch.hash pytorch.identity pytorch.modules
    pytorch.ops pytorch.pool pytorch.spatial pytorch.tables pytorch.utils"""


def register() -> None:
    for name in ("spconv", *(f"spconv.{module}" for module in _MODULES.split())):
        sys.modules[name] = importlib.import_module(f"voxact.{name}")
