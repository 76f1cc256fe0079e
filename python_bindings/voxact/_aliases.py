"""Makes another library's imports resolve to its dialect.

The modules in `_shims/` have that library's names. Their folder goes on the search path, which
spawned workers and child processes inherit, as they would not an import hook.
"""

import importlib
import os
import pkgutil
import sys
import types
from pathlib import Path

_SHIMS = str(Path(__file__).resolve().parent / "_shims")
_SPARSECONVNET_MODULES = """activations averagePooling batchNormalization convolution deconvolution
    denseToSparse dropout fullConvolution identity inputBatch ioLayers maxPooling metadata
    networkArchitectures networkInNetwork permutohedralSubmanifoldConvolution sequential
    shapeContext sparseConvNetTensor sparseToDense sparsify spectral_norm submanifoldConvolution
    tables unPooling"""


def install_aliases() -> None:
    """Makes `import MinkowskiEngine` and `import sparseconvnet` give their dialects, here and in
    child processes."""
    for name in ("MinkowskiEngine", "sparseconvnet"):
        loaded = sys.modules.get(name)
        if loaded is not None and not loaded.__name__.startswith("voxact."):
            raise RuntimeError(f"{loaded} is imported already; call install_aliases() before that")
    sys.path[:] = [_SHIMS, *(folder for folder in sys.path if folder != _SHIMS)]
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    others = (folder for folder in inherited if folder not in (_SHIMS, ""))
    os.environ["PYTHONPATH"] = os.pathsep.join([_SHIMS, *others])


def register_minkowski() -> None:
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
    sys.modules.update({backend.__name__: backend, f"{backend.__name__}._C": backend._C})


def register_sparseconvnet() -> None:
    """The package has all that SparseConvNet's submodules export, so it stands in for each."""
    dialect = importlib.import_module("voxact.sparseconvnet")
    for name in _SPARSECONVNET_MODULES.split():
        sys.modules[f"sparseconvnet.{name}"] = dialect
        vars(dialect).setdefault(name, dialect)
    sys.modules.update({"sparseconvnet": dialect, "sparseconvnet.utils": dialect.utils})
