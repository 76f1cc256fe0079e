"""Features that a convolution need not keep for its gradient, since it can work them out again."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from voxact._normalization import Norm, normalize_into

# `remake(*tensors)` gives the features, from tensors that are kept anyway.
Recipe = tuple[Callable[..., Tensor], tuple[Any, ...]]


def _itself(features: Tensor) -> Tensor:
    return features


def kept_for_gradient(features: Tensor, recipe: Recipe | None, needed: bool) -> Recipe:
    """What to save: the features, or what remakes them, or nothing."""
    if not needed:
        return _itself, ()
    # A checkpointed layer must save the same when it runs again, when the recipe may be gone.
    if recipe is None or torch._C._autograd._top_saved_tensors_default_hooks(False) is not None:
        return _itself, (features,)
    return recipe


def joined_recipe(left: Recipe | None, right: Tensor) -> Recipe | None:
    """Of a norm's result with `right` beside it."""
    if left is None or not isinstance(left[0], Norm) or left[1][0].dtype != right.dtype:
        return None
    return partial(_join, left[0]), (right, *left[1])


def _join(norm: Norm, right: Tensor, *tensors: Any) -> Tensor:
    if torch.is_grad_enabled():
        return torch.cat([norm(*tensors), right], dim=1)
    rows, width = tensors[0].shape
    out = right.new_empty((rows, width + right.shape[1]))
    normalize_into(out[:, :width], norm, None, *tensors, None)
    out[:, width:] = right
    return out
