"""For `import MinkowskiEngine`."""

import importlib
import pkgutil
import sys
import types
from typing import NoReturn

from voxact.minkowski._old_names import refuse_global


def _refuse_in_backend(name: str) -> NoReturn:
    refuse_global(f"MinkowskiEngineBackend.{name}")


def register() -> None:
    """Lists the dialect's modules under each name that MinkowskiEngine's can be imported by."""
    dialect = importlib.import_module("voxact.minkowski")
    for found in pkgutil.walk_packages(dialect.__path__, "voxact.minkowski."):
        name = found.name.removeprefix("voxact.minkowski.")
        module = sys.modules[f"MinkowskiEngine.{name}"] = importlib.import_module(found.name)
        # It puts its own folder on the search path, and some programs rely on that.
        if name.startswith("Minkowski"):
            sys.modules.setdefault(name, module)
    sys.modules["MinkowskiEngine"] = dialect

    backend = types.ModuleType("MinkowskiEngineBackend")
    backend.__dict__.update(__path__=[], _C=importlib.import_module("voxact.minkowski._backend"))
    backend.__dict__["__getattr__"] = _refuse_in_backend
    sys.modules.update({backend.__name__: backend, f"{backend.__name__}._C": backend._C})
