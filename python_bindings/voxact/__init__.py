"""Sparse convolution whose maps are verified before any kernel follows them."""

from voxact import functional, models, nn
from voxact._aliases import install_aliases
from voxact._cloud_file import PointCloud, read_cloud
from voxact._coordinates import CoordinateMap
from voxact._export import compile, export, load
from voxact._field import PointField
from voxact._index_map import IndexMap
from voxact._kernel_map import KernelMap, kernel_map
from voxact._kernel_shape import KernelShape
from voxact._native import VerificationError, build_info
from voxact._options import ConvRecord, options, trace
from voxact._tensor import SparseTensor
from voxact._verify import Fault, Report, verify_pairs, verify_table
from voxact._voxels import Voxels, insert_coordinates, voxelize

__version__ = "0.1.0"

__all__ = [
    "ConvRecord",
    "CoordinateMap",
    "Fault",
    "IndexMap",
    "KernelMap",
    "KernelShape",
    "PointCloud",
    "PointField",
    "Report",
    "SparseTensor",
    "VerificationError",
    "Voxels",
    "build_info",
    "compile",
    "export",
    "functional",
    "insert_coordinates",
    "install_aliases",
    "kernel_map",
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
