"""All that a dialect may import. A dialect adds names, weight layouts and the rule that picks a
layer's output rows; it reaches the engine through these names alone."""

import voxact.functional as functional
from voxact._engine.arguments import each, integers, require, require_within_limit
from voxact._engine.entry import count_rows, eager, read_sizes, recorded_as
from voxact._engine.library import build_info
from voxact._engine.torch_private import (
    Upgrading,
    in_backward_pass,
    norm_tensors,
    parameter,
    part,
    parts,
    stock_test,
    write_count,
)
from voxact._features import check_fit, copy_features, holds_features, show_features
from voxact._graph.forms import Call, Cloud, Form, Leaf, Output, form_of
from voxact._graph.grid_voxels import record_generator
from voxact._graph.live.edges import Edge, Maker, Rows, Scene, Step, Unreplayable, points_of
from voxact._graph.live.numbers import Number, formula_of, value_of
from voxact._graph.live.tape import LiveTape, highest
from voxact._maps import CoordinateMap, KernelShape, Points
from voxact._maps.index_map import IndexMap, entry_weights, rows_by_segment, united
from voxact._maps.kernel_map import KernelMap, count_pairs, find_map, find_windows, kernel_map
from voxact._ops.activation import LEAKY_RELU, NO_ACTIVATION, RELU
from voxact._ops.batch_norm import batch_norm, take_over
from voxact._ops.broadcast import broadcast
from voxact._ops.convolution import convolve, dense_weight
from voxact._ops.dense import batch_size_of, extent, gather_from_grid, occupied, scatter_to_grid
from voxact._ops.interpolation import corners_of, interpolate
from voxact._ops.normalization import normalize
from voxact._ops.pooling import Pooling, copy_rows, floored_max, pool
from voxact._ops.union import record_sum, side_by_side
from voxact._ops.voxelize import (
    Reduction,
    Voxels,
    all_rows,
    combine,
    generate_voxels,
    insert_coordinates,
    reduction_index,
    voxelize,
    voxels_of,
)
from voxact._tape import (
    AnyBatchSize,
    Content,
    Coordinates,
    Match,
    Node,
    Table,
    Tape,
    Unrecordable,
    split_by_sample,
)
from voxact._tape.grid import hold_from_grid, hold_grid
from voxact._tape.rows import batch_indices, is_sites
from voxact._tensor import SparseTensor as NativeTensor
