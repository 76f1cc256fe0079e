"""For `import cumm`."""

import importlib
import sys


def register() -> None:
    for name in ("cumm", "cumm.tensorview", "cumm.tensorview.gemm"):
        sys.modules[name] = importlib.import_module(f"voxact.{name}")
    # Layers that spconv pickled name `Activation` by its compiled module.
    for name in ("cumm.core_cc", "cumm.core_cc.tensorview_bind"):
        sys.modules[name] = sys.modules["cumm.tensorview.gemm"]
