"""Whether the runtime's results are those that a recorded run of the model gave."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from voxact._engine import allows_tf32
from voxact._graph import outputs, precision
from voxact._graph.forms import Leaf
from voxact._graph.recording import Recording
from voxact._maps import CoordinateMap

# By relative norm. The runtime rounds less often than the model, since it fuses.
_TOLERANCE = {torch.float16: 1e-2, torch.bfloat16: 8e-2, torch.float32: 1e-4, torch.float64: 1e-9}
_LIKE = 3  # The errors of two ways to round lie within this factor of each other.


def narrowest_of(dtypes: set[torch.dtype], run: Recording, on_gpu: bool) -> torch.dtype:
    """Of the dtypes that a run computes in, and of those that a GPU rounds as without saying so."""
    if on_gpu and (allows_tf32() or run.tape.rounds_to_tf32):
        dtypes = dtypes | {torch.float16}
    # Torch's CUDA kernels for these multiply by a float32 sixth, even in float64.
    if on_gpu and any(node.op in ("hardsigmoid", "hardswish") for node in run.nodes):
        dtypes = dtypes | {torch.float32}
    return max(dtypes, key=lambda dtype: _TOLERANCE.get(dtype, 0))


def _narrowest(run: Recording) -> torch.dtype:
    dtypes = precision.stated_dtypes(run.nodes, [leaf.features.dtype for leaf in run.leaves])
    return narrowest_of(dtypes, run, run.cloud.features.is_cuda)


def tolerance(run: Recording) -> float:
    return _TOLERANCE[_narrowest(run)]


def _leaves(result: Any) -> list[Leaf]:
    found = list[Leaf]()
    outputs.flatten(result, found)
    return found


def _sites(leaf: Leaf) -> Tensor:
    if not isinstance(leaf.rows, CoordinateMap):
        return torch.tensor(leaf.features.shape[:1], device="cpu")
    sites = leaf.rows.coordinates().cpu()
    return sites // sites.new_tensor([1, *leaf.rows.stride])


def _error(found: Leaf, right: Leaf) -> float | None:
    """By relative norm. None if the two have other rows."""
    if found.features.shape != right.features.shape or not _sites(found).equal(_sites(right)):
        return None
    values, wanted = (leaf.features.double().cpu() for leaf in (found, right))
    # A model may mask a class with an infinity.
    error = (values - wanted)[~(wanted.isinf() & (values == wanted))].norm()
    return float(error / wanted[wanted.isfinite()].norm()) if error else 0.0


def difference(result: Any, run: Recording) -> str | None:
    """From what the recorded run gave, in words."""
    found, given, limit = _leaves(result), _leaves(run.result), tolerance(run)
    if len(found) != len(given):
        return f"there are {len(found)} outputs in place of {len(given)}"
    for number, (ours, theirs) in enumerate(zip(found, given, strict=True)):
        if (error := _error(ours, theirs)) is None:
            return f"output {number} has other rows"
        wanted = theirs.features
        if wanted.isnan().any() or (wanted.numel() and not wanted.isfinite().any()):
            raise ValueError(f"export cannot check output {number}, since it is not finite")
        if not error <= limit:
            return f"output {number} is off by {error:.1e}, but the limit is {limit:g}"
    return None


def is_rounding(result: Any, run: Recording, rerun: Callable[[torch.dtype], Any]) -> bool:
    """For a deep model, which may amplify its rounding past the tolerance. `rerun` runs the file in
    another dtype.

    Measured from the file's results in float64, the model must be about as near as the file is in
    the model's narrowest dtype, which a wrong graph would not be. And the file must be about as
    near as the model, which a wrong kernel would not be.
    """
    narrowest, limit = _narrowest(run), tolerance(run)
    if narrowest == torch.float64:
        return False
    results = [*map(_leaves, (rerun(torch.float64), run.result, result, rerun(narrowest)))]
    if len({*map(len, results)}) > 1:
        return False
    for exact, *others in zip(*results, strict=True):
        errors = [_error(leaf, exact) for leaf in others]
        finite = [error for error in errors if error is not None and math.isfinite(error)]
        if len(finite) < len(errors):
            return False
        of_model, of_file, of_rounding = finite
        is_near = of_model + of_file <= limit
        if not (is_near or (of_model <= _LIKE * of_rounding and of_file <= _LIKE * of_model)):
            return False
    return True
