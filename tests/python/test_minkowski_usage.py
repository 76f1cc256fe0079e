"""What MinkowskiEngine's own examples and tests rely on, beyond the recorded cases."""

from unittest.mock import Mock

import pytest
import torch
from export_helpers import cells, shaken
from minkowski_helpers import by_x, column, flat, line, ones, sites
from torch.utils.checkpoint import checkpoint

import voxact.minkowski as ME

pytestmark = pytest.mark.usefixtures("device")


def test_a_targets_tensor_stride_overrules_the_layers():
    fine = line([0, 1, 2, 3], [1, 1, 1, 1])
    manager = fine.coordinate_manager
    coarse = line([0], [5], tensor_stride=4, coordinate_manager=manager)
    for stride in (1, 2, 3, 4):
        assert flat(ones("ConvolutionTranspose", 1, 1, 4, stride)(coarse, fine).F) == [5] * 4
    assert flat(ones("ConvolutionTranspose", 1, 1, 2, 2, 2)(coarse, fine).F) == [5, 0, 5, 0]
    assert flat(ME.MinkowskiPoolingTranspose(2, 2, dimension=3)(coarse, fine).F) == [5] * 4
    assert flat(ME.MinkowskiSumPooling(2, 2, dimension=3)(fine, coarse).F) == [4]

    halved = manager.stride(fine.coordinate_map_key, 2)
    pairs = manager.kernel_map(halved, fine.coordinate_map_key, kernel_size=2, is_transpose=True)
    assert {offset: sorted(both.t().tolist()) for offset, both in pairs.items()} == {
        0: [[0, 0], [1, 2]],
        1: [[0, 1], [1, 3]],
    }
    thirds = line([0, 3], [1, 1], tensor_stride=3, coordinate_manager=manager)
    with pytest.raises(ValueError, match="do not hold whole cells"):
        ME.MinkowskiSumPooling(2, 2, dimension=3)(thirds, coarse)


def test_a_checkpointed_block_may_make_its_own_coordinates():
    down, up = ones("Convolution", 1, 1, 2, 2), ones("ConvolutionTranspose", 1, 1, 2, 2)

    def block(field):
        x = field.sparse()
        return ME.cat(up(down(x)), x).F.square()

    features = column([1, 10, 100]).requires_grad_()
    fields = [ME.TensorField(features, sites([0.5, 1.5, 3.5])) for _ in range(2)]
    results = block(fields[0]), checkpoint(block, fields[1], use_reentrant=False)
    for result in results:
        assert flat(torch.autograd.grad(result.sum(), features)[0]) == [46, 64, 400]


def test_what_is_first_read_in_inference_mode_serves_training():
    x = line([0, 1, 1], [1, 2, 3], requires_grad=True)
    with torch.inference_mode():
        _ = x.C, x.decomposed_features, x.inverse_mapping, x.unique_index
    parts = x.decomposed_features[0], x.F[x.inverse_mapping], x.F[x.unique_index], x.F * x.C[:, 1:2]
    torch.cat(parts).sum().backward()
    assert flat(x.F.grad) == [3, 5]


def test_a_field_copies_its_coordinates():
    points = sites([0.5])
    field = ME.TensorField(column([1]), points)
    points[:, 1] += 10
    assert (field.C[0, 1], field.sparse().C[0, 1]) == (0.5, 0)


def test_a_fractional_batch_index_is_floored():
    assert line([0, 0], [1, 2], [0.5, 33.3]).C[:, 0].tolist() == [0, 33]


def test_a_mismatch_is_an_assertion_error_too():
    with pytest.raises(AssertionError, match="different coordinate managers"):
        line([0], [1]) + line([0], [1])


def test_integer_features_add_on_different_keys():
    a = ME.SparseTensor(torch.tensor([[2**40], [2]]), sites([0, 1]))
    b = ME.SparseTensor(torch.tensor([[1], [7]]), sites([0, 2]), coordinate_manager=a._manager)
    assert by_x(a + b) == {0: 2**40 + 1, 1: 2, 2: 7}


def test_the_global_pooling_function_takes_a_fields_key():
    field = ME.TensorField(column([1, 3, 10]), sites([0.5, 0.6, 0.5], [0, 0, 1]))
    mode, key = ME.PoolingMode.GLOBAL_AVG_POOLING_DEFAULT, field.coordinate_field_map_key
    pooled = ME.MinkowskiGlobalPoolingFunction.apply(field.F, mode, key, None, field._manager)
    assert flat(pooled) == [2, 10]


def test_spmm_takes_whole_floats_as_indices_and_follows_autocast(device):
    index, values, matrix = torch.tensor([0.0, 1.0]), torch.tensor([2.0, 3.0]), column([1, 10])
    assert flat(ME.spmm(index, index, values, (2, 2), matrix)) == [2, 30]
    with torch.autocast(device.type, torch.bfloat16):
        assert flat(ME.spmm(index, index, values, (2, 2), matrix.bfloat16())) == [2, 30]
    with pytest.raises(ValueError, match="whole numbers"):
        ME.spmm(index / 2, index, values, (2, 2), matrix)


@pytest.mark.parametrize("path", ["conv1", "norm2", "norm1.bn", "relu.module"])
@torch.no_grad()
def test_a_part_of_a_block_may_be_a_function(path):
    model = shaken(ME.modules.resnet_block.BasicBlock(3, 3, dimension=3))
    x = ME.SparseTensor(*cells(channels=3))
    expected = model(x)
    owner, _, name = path.rpartition(".")
    owner, function = model.get_submodule(owner), Mock(wraps=model.get_submodule(path))
    delattr(owner, name)
    setattr(owner, name, function)
    torch.testing.assert_close(model(x).F, expected.F, rtol=1e-12, atol=1e-12)
    assert function.called
