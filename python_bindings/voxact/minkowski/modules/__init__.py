"""Residual blocks, with MinkowskiEngine's checkpoint keys."""

from voxact.minkowski.modules import resnet_block, senet_block

__all__ = ["resnet_block", "senet_block"]
