"""The two operation counters, which scripts reset and read on the package."""

import sys
from typing import Any

from torch import Tensor

package: Any = sys.modules["voxact.sparseconvnet"]


def count(multiply_adds: int, result: Tensor) -> None:
    package.forward_pass_multiplyAdd_count += multiply_adds
    package.forward_pass_hidden_states += result.numel()
