"""Makes another library's imports resolve to its dialect.

Each folder in `_shims/` holds a module of that library's name. It goes on the search path, which
spawned workers and child processes inherit, as they would not an import hook.
"""

import importlib
import os
import sys
from pathlib import Path

from voxact._engine import index_in

_SHIMS = Path(__file__).resolve().parents[1] / "_shims"
_ALWAYS, _WHERE_ABSENT = ("MinkowskiEngine", "sparseconvnet"), ("spconv", "cumm", "flex_gemm")
_NAMED = "VOXACT_ALIASES"  # Tells child processes which packages the caller named.


def _is_installed(name: str) -> bool:
    """Whether there is a real package. A folder of that name with no code is none."""
    path = [folder for folder in sys.path if folder != str(_SHIMS / name)]
    specs = (finder.find_spec(name, path) for finder in sys.meta_path)
    return any(spec is not None and spec.origin is not None for spec in specs)


def install_aliases(*names: str) -> None:
    """Makes imports of other libraries give their dialects, here and in child processes.

    Args:
        names: The packages to replace, whether or not they are installed. By default these are
            "MinkowskiEngine" and "sparseconvnet", and those of "spconv", "cumm" and "flex_gemm"
            that are not installed. With "spconv" comes "cumm", if that is not installed.
    """
    for name in names or _ALWAYS:
        index_in("a package to replace", name, _ALWAYS + _WHERE_ABSENT)
        loaded = sys.modules.get(name)
        if loaded is not None and not loaded.__name__.startswith("voxact."):
            raise RuntimeError(f"{loaded} is imported already; call install_aliases() before that")
    optional = ("cumm",) if "spconv" in names else () if names else _WHERE_ABSENT
    absent = (name for name in optional if not _is_installed(name))
    shims = list(dict.fromkeys(str(_SHIMS / name) for name in (*(names or _ALWAYS), *absent)))
    sys.path[:] = [*shims, *(folder for folder in sys.path if folder not in shims)]
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    others = (folder for folder in inherited if folder not in (*shims, ""))
    os.environ["PYTHONPATH"] = os.pathsep.join([*shims, *others])
    if names:
        os.environ[_NAMED] = " ".join({*names, *os.environ.get(_NAMED, "").split()})


def resolve(name: str) -> None:
    """A child process, or a program that has added to its path, may see a real package that
    `install_aliases` did not."""
    if name in os.environ.get(_NAMED, "").split() or not _is_installed(name):
        importlib.import_module(f"voxact.{name}._aliases").register()
    else:
        sys.path[:] = [folder for folder in sys.path if folder != str(_SHIMS / name)]
        del sys.modules[name]
        importlib.import_module(name)
