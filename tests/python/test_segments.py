"""IndexMap, gather and segment_reduce."""

import copy
import pickle

import pytest
import torch
from helpers import DTYPES, LAYER_TOLERANCE, leaf

from benchmarks.accuracy import relative_error
from voxact import IndexMap
from voxact.functional import gather, segment_reduce

pytestmark = pytest.mark.usefixtures("device")
REDUCTIONS = {"sum": "sum", "mean": "mean", "max": "amax"}


def plain(features, ids, count, reduce):
    zeros = features.new_zeros(count, *features.shape[1:])
    places = ids.long().view(-1, *[1] * (features.dim() - 1)).expand_as(features)
    return zeros.scatter_reduce(0, places, features, REDUCTIONS[reduce], include_self=False)


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rest", [(), (5,), (64,), (3, 2)])
def test_a_reduction_matches_torch_with_one_long_segment_and_empty_ones(rest, dtype, reduce):
    features = torch.randn(500, *rest).to(dtype)
    index, ids = torch.randint(500, (5000,)), torch.randint(1, 40, (5000,), dtype=torch.int32)
    ids[::2] = 7
    found = segment_reduce(features, ids, 42, reduce, index=index)
    expected = plain(features.double()[index], ids, 42, reduce)
    assert (found.dtype, found.shape) == (dtype, expected.shape)
    assert relative_error(found, expected) <= LAYER_TOLERANCE[dtype]
    assert not found[[0, 40, 41]].any()
    assert torch.equal(segment_reduce(gather(features, index), ids, 42, reduce), found)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_lengths_stand_for_ids(reduce):
    lengths = torch.randint(4, (3000,))
    lengths[-1] = 0
    ids = torch.repeat_interleave(lengths)
    features = torch.randn(len(ids), 3)
    expected = segment_reduce(features, ids, 3000, reduce)
    assert torch.equal(segment_reduce(features, lengths=lengths, reduce=reduce), expected)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_gradients_of_both_orders(reduce):
    index, ids = torch.tensor([3, 0, 0, 4, 1, 3]), torch.tensor([2, 2, 0, 0, 2, 3])
    for function in (
        lambda x: segment_reduce(x, ids, 5, reduce, index=index),
        lambda x: segment_reduce(gather(x, index), lengths=torch.tensor([2, 0, 4]), reduce=reduce),
    ):
        assert torch.autograd.gradcheck(function, leaf(5, 2))
        assert torch.autograd.gradgradcheck(lambda x, f=function: f(x).square(), leaf(5, 2))


def test_the_same_bits_on_every_run():
    features, upstream = leaf(2000, 16, dtype=torch.float32), torch.randn(9, 16)
    index, ids = torch.randint(2000, (30_000,)), torch.randint(9, (30_000,))
    runs = [segment_reduce(features, ids, 9, index=index) for _ in range(20)]
    gradients = [torch.autograd.grad(run, features, upstream)[0] for run in runs]
    assert all(torch.equal(run, runs[0]) for run in runs)
    assert all(torch.equal(gradient, gradients[0]) for gradient in gradients)


def test_gather_takes_integers_and_any_strides():
    index = torch.tensor([2, 9, 0, 9, 2])[::2]
    for features in (torch.randn(4, 3).t(), 2**60 + torch.arange(3), torch.eye(3).bool()):
        assert torch.equal(gather(features, index), features[index])


def test_no_entries_are_valid():
    none, features = torch.zeros(0, dtype=torch.int64), leaf(3, 2)
    assert gather(features, none).shape == (0, 2)
    assert segment_reduce(features[:0], none, 0).shape == (0, 2)
    assert segment_reduce(features[:0], lengths=torch.tensor([0])).tolist() == [[0, 0]]
    pooled = segment_reduce(features, none, 1, "max", index=none)
    assert pooled.tolist() == [[0, 0]]
    assert not torch.autograd.grad(pooled.sum(), features)[0].any()


def test_a_map_owns_its_lists_and_can_be_copied_and_pickled():
    index, ids = torch.tensor([2, 0, 2]), torch.tensor([1, 1, 0])
    pairs, picks = IndexMap(index, 3, segment_ids=ids, num_segments=2), IndexMap(index, 3)
    index += 10**9
    ids -= 10**9
    features = torch.tensor([1.0, 10, 100])
    assert (len(pairs), pairs.rows, pairs.num_segments, pairs.device) == (3, 3, 2, index.device)
    for twin in (lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))):
        assert segment_reduce(features, twin(pairs)).tolist() == [100, 101]
        assert gather(features, twin(picks)).tolist() == [100, 1, 100]


BAD = {
    "entry 1 of the source index is 3, .* for 3 rows": lambda x, t: gather(x, t([0, 3])),
    "entry 0 of the source index is -1": lambda x, t: gather(x, t([-1])),
    "is 4294967296": lambda x, t: gather(x, t([2**32])),
    "not float32": lambda x, t: gather(x, t([0.0])),
    r"must be \[links\]": lambda x, t: gather(x, t([[0]])),
    "3 rows .* built for 4": lambda x, t: gather(x.long(), IndexMap(t([3]), 4)),
    "has segments": lambda x, t: gather(x, IndexMap(rows=3, lengths=t([3]))),
    "entry 2 of the target index is 2": lambda x, t: segment_reduce(x, t([0, 1, 2]), 2),
    "3 sources but 2 targets": lambda x, t: segment_reduce(x, t([0, 1]), 2),
    "need num_segments": lambda x, t: segment_reduce(x, t([0, 1, 2])),
    "add up to 4, but there are 3 rows": lambda x, t: segment_reduce(x, lengths=t([2, 2])),
    "length 0 is -1": lambda x, t: segment_reduce(x, lengths=t([-1, 3, 1])),
    "reduction": lambda x, t: segment_reduce(x, t([0, 0, 0]), 1, "min"),
    "must be float": lambda x, t: segment_reduce(x.long(), t([0, 0, 0]), 1),
    "num_segments is 2": lambda x, t: segment_reduce(x, IndexMap(rows=3, lengths=t([3])), 2),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_named_and_the_next_call_works(message):
    features = torch.tensor([[1.0], [10], [100]])
    with pytest.raises(ValueError, match=message):
        BAD[message](features, torch.tensor)
    assert segment_reduce(features, torch.tensor([1, 0, 1]), 2).tolist() == [[10], [101]]


@pytest.mark.gpu
def test_lists_on_another_device_are_refused():
    with pytest.raises(ValueError, match=r"cpu.*cuda|cuda.*cpu"):
        gather(torch.ones(2, 1, device="cuda"), torch.tensor([0], device="cpu"))
