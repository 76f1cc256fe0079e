"""Modules that take and return sparse tensors."""

from voxact.nn._conv import Conv, ConvTranspose
from voxact.nn._conv_norm import ConvNorm
from voxact.nn._norm import BatchNorm, InstanceNorm, SyncBatchNorm
from voxact.nn._pointwise import LeakyReLU, Linear, Pointwise, ReLU
from voxact.nn._pool import GlobalPool, Pool, PoolTranspose

__all__ = [
    "BatchNorm",
    "Conv",
    "ConvNorm",
    "ConvTranspose",
    "GlobalPool",
    "InstanceNorm",
    "LeakyReLU",
    "Linear",
    "Pointwise",
    "Pool",
    "PoolTranspose",
    "ReLU",
    "SyncBatchNorm",
]
