"""Export, and the runtime from Python. Importing a file of rules registers them."""

from voxact._graph import (  # noqa: F401
    channel_rules,
    column_rules,
    composite_rules,
    grid_convolution,
    grid_resampling,
    grid_rules,
    grid_voxels,
    mask_rules,
    rank_rules,
    row_rules,
    summary_rules,
    torch_rules,
)
