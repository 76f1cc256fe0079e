"""For `import flex_gemm`."""

import importlib
import sys

# One module here has all that FlexGEMM's package and its files export, so it stands in for each.
_FILES = {
    "spconv": ("submanifold_conv3d", "sparse_conv3d"),
    "grid_sample": ("grid_sample", "grid_sample_torch"),
    "serialize": (),
}


def register() -> None:
    dialect = importlib.import_module("voxact.flex_gemm")
    for name, files in _FILES.items():
        module = sys.modules[f"flex_gemm.ops.{name}"] = getattr(dialect.ops, name)
        for file in files:
            sys.modules[f"flex_gemm.ops.{name}.{file}"] = module
            vars(module).setdefault(file, module)
    sys.modules.update({"flex_gemm.ops": dialect.ops, "flex_gemm": dialect})
