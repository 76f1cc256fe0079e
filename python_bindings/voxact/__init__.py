"""Sparse convolution whose maps are verified before any kernel follows them."""

import torch as _torch

from voxact import functional, models, nn
from voxact._cloud_file import PointCloud, read_cloud
from voxact._dialect.aliases import install_aliases
from voxact._engine.library import VerificationError, build_info
from voxact._engine.options import ConvRecord, options, trace
from voxact._field import PointField
from voxact._graph.export import compile, export
from voxact._graph.live.accelerate import accelerate
from voxact._graph.loaded import LoadedModel, load
from voxact._maps.coordinates import CoordinateMap
from voxact._maps.index_map import IndexMap
from voxact._maps.kernel_map import KernelMap, kernel_map
from voxact._maps.kernel_shape import KernelShape
from voxact._maps.verify import Fault, Report, verify_pairs, verify_table
from voxact._ops.voxelize import Voxels, insert_coordinates, voxelize
from voxact._survey.label import label_survey
from voxact._tensor import SparseTensor

__version__ = "0.1.0"

__all__ = [
    "ConvRecord",
    "CoordinateMap",
    "Fault",
    "IndexMap",
    "KernelMap",
    "KernelShape",
    "LoadedModel",
    "PointCloud",
    "PointField",
    "Report",
    "SparseTensor",
    "VerificationError",
    "Voxels",
    "accelerate",
    "build_info",
    "compile",
    "export",
    "functional",
    "insert_coordinates",
    "install_aliases",
    "kernel_map",
    "label_survey",
    "load",
    "models",
    "nn",
    "options",
    "read_cloud",
    "trace",
    "verify_pairs",
    "verify_table",
    "voxelize",
]

# Pickles should name public homes, which do not move.
for _kind in (IndexMap, KernelShape, PointCloud, PointField):
    _kind.__module__ = __name__
for _package in (functional, nn):
    for _name in _package.__all__:
        getattr(_package, _name).__module__ = _package.__name__
_torch.serialization.add_safe_globals([IndexMap, PointField])
