"""Makes another library's imports resolve to its dialect.

The modules in `_shims/` have that library's names. Their folder goes on the search path, which
spawned workers and child processes inherit, as they would not an import hook.
"""

import os
import sys
from pathlib import Path

_SHIMS = str(Path(__file__).resolve().parents[1] / "_shims")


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
