"""SparseConvNet 0.2's Python API on Voxact's engine: `import voxact.sparseconvnet as scn`."""

from typing import NoReturn

from voxact.sparseconvnet import SCN
from voxact.sparseconvnet import _export as _export
from voxact.sparseconvnet import _live as _live
from voxact.sparseconvnet._containers import (
    AddTable,
    CheckpointedSequential,
    ConcatTable,
    JoinTable,
    Sequential,
)
from voxact.sparseconvnet._convolutions import (
    Convolution,
    Deconvolution,
    FullConvolution,
    NetworkInNetwork,
    PermutohedralSubmanifoldConvolution,
    ShapeContext,
    SubmanifoldConvolution,
    TransposeConvolution,
    ValidConvolution,
    permutohedral_basis,
)
from voxact.sparseconvnet._input_batch import InputBatch
from voxact.sparseconvnet._io import (
    BLInputLayer,
    BLOutputLayer,
    DenseToSparse,
    InputLayer,
    InputLayerInput,
    OutputLayer,
    SparseToDense,
)
from voxact.sparseconvnet._metadata import Metadata
from voxact.sparseconvnet._networks import (
    BatchNormELU,
    FullConvolutionalNetIntegratedLinear,
    FullyConvolutionalNet,
    MultiscaleShapeContext,
    SparseResNet,
    SparseVggNet,
    UNet,
)
from voxact.sparseconvnet._norms import (
    BatchNormalization,
    BatchNormLeakyReLU,
    BatchNormReLU,
    MeanOnlyBNLeakyReLU,
    SparseGroupNorm,
)
from voxact.sparseconvnet._per_site import (
    ELU,
    SELU,
    BatchwiseDropout,
    Dropout,
    Identity,
    LeakyReLU,
    ReLU,
    Sigmoid,
    Tanh,
)
from voxact.sparseconvnet._pooling import AveragePooling, MaxPooling, UnPooling
from voxact.sparseconvnet._sites import Sparsify, SparsifyFCS
from voxact.sparseconvnet._spectral_norm import spectral_norm
from voxact.sparseconvnet._tensor import SparseConvNetTensor
from voxact.sparseconvnet._training import ClassificationTrainValidate
from voxact.sparseconvnet.utils import (
    AddCoords,
    add_feature_planes,
    append_tensors,
    batch_location_tensors,
    checkpoint_restore,
    checkpoint_save,
    compare_sparse,
    concatenate_feature_planes,
    has_only_one_nonzero_digit,
    is_power2,
    is_square,
    pad_with_batch_idx,
    prepare_BLInput,
    toLongTensor,
)

__all__ = [
    "ELU",
    "SCN",
    "SELU",
    "AddCoords",
    "AddTable",
    "AveragePooling",
    "BLInputLayer",
    "BLOutputLayer",
    "BatchNormELU",
    "BatchNormLeakyReLU",
    "BatchNormReLU",
    "BatchNormalization",
    "BatchwiseDropout",
    "CheckpointedSequential",
    "ClassificationTrainValidate",
    "ConcatTable",
    "Convolution",
    "Deconvolution",
    "DenseToSparse",
    "Dropout",
    "FullConvolution",
    "FullConvolutionalNetIntegratedLinear",
    "FullyConvolutionalNet",
    "Identity",
    "InputBatch",
    "InputLayer",
    "InputLayerInput",
    "JoinTable",
    "LeakyReLU",
    "MaxPooling",
    "MeanOnlyBNLeakyReLU",
    "Metadata",
    "MultiscaleShapeContext",
    "NetworkInNetwork",
    "OutputLayer",
    "PermutohedralSubmanifoldConvolution",
    "ReLU",
    "Sequential",
    "ShapeContext",
    "Sigmoid",
    "SparseConvNetTensor",
    "SparseGroupNorm",
    "SparseResNet",
    "SparseToDense",
    "SparseVggNet",
    "Sparsify",
    "SparsifyFCS",
    "SubmanifoldConvolution",
    "Tanh",
    "TransposeConvolution",
    "UNet",
    "UnPooling",
    "ValidConvolution",
    "add_feature_planes",
    "append_tensors",
    "batch_location_tensors",
    "checkpoint_restore",
    "checkpoint_save",
    "compare_sparse",
    "concatenate_feature_planes",
    "has_only_one_nonzero_digit",
    "is_power2",
    "is_square",
    "pad_with_batch_idx",
    "permutohedral_basis",
    "prepare_BLInput",
    "spectral_norm",
    "toLongTensor",
]

# Convolutions and NetworkInNetwork add to these: site pairs times weights, and output elements.
forward_pass_multiplyAdd_count = 0
forward_pass_hidden_states = 0

# Pickles should name their public home.
for _name in __all__:
    globals()[_name].__module__ = __name__


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(
        f"voxact.sparseconvnet has no {name}; docs/sparseconvnet.md lists what it leaves out of "
        "SparseConvNet 0.2"
    )
