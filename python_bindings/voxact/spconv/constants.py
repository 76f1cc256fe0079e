"""The switches that programs read and set."""

import os
from pathlib import Path

PACKAGE_NAME = "spconv"
PACKAGE_ROOT = Path(__file__).resolve().parent
# The layout of the checkpoints to be loaded, with RS for the kernel, K for out and C for in.
SAVED_WEIGHT_LAYOUT = os.environ.get("SPCONV_SAVED_WEIGHT_LAYOUT", "")
ALL_WEIGHT_IS_KRSC = True
FILTER_HWIO = False

# These tune spconv's kernels, and change nothing here.
DISABLE_JIT = True
SPCONV_ALLOW_TF32 = False
SPCONV_BWD_SPLITK = [1]
SPCONV_CPP_GEMM = SPCONV_CPP_INDICE_PAIRS = True
SPCONV_CPP_INDICE_PAIRS_IGEMM = SPCONV_DEBUG_WEIGHT = False
SPCONV_DEBUG_SAVE_PATH = ""
SPCONV_DO_SORT = True
SPCONV_FX_TRACE_MODE = False
SPCONV_USE_DIRECT_TABLE = True
