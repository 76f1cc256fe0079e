"""A name from MinkowskiEngine 0.4 gets an error that gives its name in 0.5."""

import inspect
import subprocess
import sys

import pytest
import torch
from minkowski_helpers import line, ones

import voxact.minkowski as ME

OWNERS = {
    "package": lambda: ME,
    "utils": lambda: ME.utils,
    "submodule": lambda: ME.MinkowskiPooling,
    "regions": lambda: ME.RegionType,
    "modes": lambda: ME.SparseTensorOperationMode,
    "tensor": lambda: line([0], [1]),
    "manager": lambda: line([0], [1]).coordinate_manager,
    "key": lambda: line([0], [1]).coordinate_map_key,
    "generator": lambda: ME.KernelGenerator(3, dimension=3),
    "convolution": lambda: ones("Convolution", 1, 1, 3),
    "pooling": lambda: ME.MinkowskiMaxPooling(2, dimension=3),
}


@pytest.mark.parametrize(
    ("owner", "old", "new"),
    [
        ("package", "CoordsKey", "CoordinateMapKey"),
        ("package", "clear_global_coords_man", "clear_global_coordinate_manager"),
        ("utils", "get_coords_map", "stride_map"),
        ("submodule", "MinkowskiMaxPoolingFunction", "MinkowskiLocalPoolingFunction"),
        ("submodule", "CoordsKey", "CoordinateMapKey"),
        ("regions", "HYPERCUBE", "HYPER_CUBE"),
        ("regions", "HYBRID", "CUSTOM"),
        ("modes", "SHARE_COORDS_MANAGER", "SHARE_COORDINATE_MANAGER"),
        ("tensor", "coords_key", "coordinate_map_key"),
        ("tensor", "coords_man", "coordinate_manager"),
        ("tensor", "feats", "features"),
        ("tensor", "to", "device="),
        ("manager", "get_coords", "get_coordinates"),
        ("manager", "get_row_indices_per_batch", "origin_map"),
        ("key", "getTensorStride", "get_tensor_stride"),
        ("generator", "stride", "kernel_stride"),
        ("convolution", "has_bias", "bias is not None"),
        ("pooling", "stride", "kernel_generator.kernel_stride"),
    ],
)
def test_an_old_attribute_is_absent_and_names_its_successor(owner, old, new):
    assert not hasattr(OWNERS[owner](), old)
    with pytest.raises(AttributeError, match=f"{old} is from MinkowskiEngine 0.4.*{new}"):
        getattr(OWNERS[owner](), old)


KEYWORDS = {
    "coords=.*coordinates=": lambda x: ME.SparseTensor(x.F, coords=x.C),
    "feats=.*features=": lambda x: ME.SparseTensor(feats=x.F, coordinates=x.C),
    "coords_key=.*coordinate_map_key=": lambda x: ME.SparseTensor(x.F, coords_key=None),
    "has_bias=.* bias=": lambda x: ones("Convolution", 1, 1, 3, has_bias=True),
    "generate_new_coords=.*expand_coordinates=": lambda x: ones(
        "ConvolutionTranspose", 1, 1, 3, generate_new_coords=True
    ),
    "forward: coords=.*coordinates=": lambda x: ones("Convolution", 1, 1, 3)(x, coords=x.C),
    "min_coords=.*min_coordinate=": lambda x: x.dense(min_coords=0),
    "dimension=.*nothing": lambda x: ME.MinkowskiGlobalMaxPooling(dimension=3),
    "sparse_quantize: coords=.*coordinates=": lambda x: ME.utils.sparse_quantize(coords=x.C),
    "quantization_size by its name": lambda x: ME.utils.sparse_quantize(
        x.C, None, None, 255, False, False, 0.05
    ),
}


@pytest.mark.parametrize("message", KEYWORDS)
def test_an_old_keyword_names_its_successor(message):
    with pytest.raises(TypeError, match=message):
        KEYWORDS[message](line([0], [1]))


def test_an_old_import_names_its_successor():
    with pytest.raises(ImportError, match=r"CoordsKey .* CoordinateMapKey"):
        from voxact.minkowski import CoordsKey  # noqa: F401
    with pytest.raises(ImportError, match=r"OperationType .* BroadcastMode"):
        from voxact.minkowski.MinkowskiBroadcast import OperationType  # noqa: F401
    program = """
import pytest, voxact
voxact.install_aliases()
import MinkowskiEngineBackend
with pytest.raises(AttributeError, match="0.5 has CoordinateMapKey"):
    MinkowskiEngineBackend.CoordsKey
with pytest.raises(ImportError, match="0.5 has PoolingMode"):
    from MinkowskiEngine.MinkowskiPooling import GlobalPoolingMode
import MinkowskiEngine.MinkowskiCoords
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "version 0.5 has MinkowskiCoordinateManager" in result.stderr


def test_a_program_may_use_the_old_names_for_its_own_ends():
    x, layer = line([0], [1]), ones("Convolution", 1, 1, 3)
    x.coords, layer.stride = "mine", torch.nn.Identity()
    assert (x.coords, layer.stride("mine")) == ("mine", "mine")
    assert "coordinates" in inspect.signature(ME.SparseTensor).parameters
