"""spconv 2.3's API. Write `import voxact.spconv.pytorch as spconv`; see docs/spconv.md."""

from voxact.spconv import constants, pytorch, utils
from voxact.spconv.core import AlgoHint, ConvAlgo

__version__ = "2.3.8"
SPCONV_VERSION_NUMBERS = [int(part) for part in __version__.split(".")]

__all__ = ["SPCONV_VERSION_NUMBERS", "AlgoHint", "ConvAlgo", "constants", "pytorch", "utils"]
