"""For `import cumm`."""

import importlib
import sys


def register() -> None:
    for name in ("cumm", "cumm.tensorview", "cumm.tensorview.gemm"):
        sys.modules[name] = importlib.import_module(f"voxact.{name}")
