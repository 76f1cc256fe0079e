import pytest
import torch
from helpers import K2S2, K3, assert_baseline_works, line, random_cloud, summed, values

import voxact
from benchmarks import baseline

RIGHT = 14  # The offset (1, 0, 0).


@pytest.fixture
def x(device):
    """Two samples, each with x = 0, 1, 3."""
    coordinates = torch.tensor([[b, x, 0, 0] for b in (0, 1) for x in (0, 1, 3)])
    return voxact.SparseTensor(torch.tensor([[1.0], [10], [100]]).repeat(2, 1), coordinates)


@pytest.fixture
def table(x):
    return voxact.kernel_map(x.coordinate_map, K3).table().long()


def test_another_engines_pairs_pass_and_can_be_used(device):
    x = random_cloud(4)
    report = voxact.verify_pairs(
        baseline.neighbour_pairs(x.coordinates().long()), x.coordinate_map, K3
    )
    assert report
    assert "is correct" in str(report)
    weight = torch.randn(27, 4, 5)
    assert torch.equal(
        voxact.functional.conv(x, weight, report.map).features,
        voxact.functional.conv(x, weight, K3).features,
    )


def test_a_mapping_may_leave_out_empty_offsets(device):
    fine = line([0, 1, 3], [1, 10, 100]).coordinate_map
    pairs = {0: torch.tensor([[0], [0]]), 1: torch.tensor([[1, 2], [0, 1]], dtype=torch.int32)}
    assert voxact.verify_pairs(pairs, fine, K2S2).value().output == fine.after(K2S2)
    with pytest.raises(ValueError, match="has offset 8, but the kernel has 8"):
        voxact.verify_pairs({8: pairs[0]}, fine, K2S2)


def test_a_verified_map_owns_its_indices(x, table):
    verified = voxact.verify_table(table, x.coordinate_map, K3).value()
    table.data.fill_(10**6)
    verified.table().fill_(10**6)
    assert values(voxact.functional.conv(x, torch.ones(27, 1, 1), verified)) == values(summed(x))


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (6, "input_out_of_range"),
        (-2, "input_out_of_range"),
        (2**32 + 1, "input_out_of_range"),
        (2, "wrong_neighbour"),
        (4, "other_sample"),
    ],
)
def test_a_wrong_entry_is_named(x, table, value, kind):
    table[RIGHT, 0] = value
    report = voxact.verify_table(table, x.coordinate_map, K3)
    found = [(f.kind, f.count, f.offset, f.row, f.value, f.bound) for f in report.faults]
    assert found == [(kind, 1, RIGHT, 0, value, 6), ("missing_pair", 1, RIGHT, 0, 1, 6)]
    assert not report
    with pytest.raises(
        voxact.VerificationError, match=f"size-3 map.*\n.*offset 14, output row 0: .* {value} "
    ):
        report.value()
    assert_baseline_works()


def test_wrong_tables_are_caught(x, table):
    def kinds(table):
        return [fault.kind for fault in voxact.verify_table(table, x.coordinate_map, K3).faults]

    other_cloud = line([0, 2, 3, 7, 8, 9], [0] * 6).coordinate_map
    assert kinds(table) == []
    assert kinds(table[:, :-1]) == kinds(table[:-1]) == ["wrong_shape"]
    assert kinds(table.flip(0)) == ["wrong_neighbour", "missing_pair"]
    assert "wrong_neighbour" in kinds(voxact.kernel_map(other_cloud, K3).table())


@pytest.mark.parametrize(
    ("inputs", "outputs", "kinds"),
    [
        ([1, 4], [0, 3], []),
        ([1], [0], ["missing_pair"]),
        ([1, 4, 1], [0, 3, 0], ["repeated_pair"]),
        ([1, 4, 1], [0, 3, 6], ["output_out_of_range"]),
        ([1, 4, -1], [0, 3, 2], ["input_out_of_range"]),
        ([1, 4], [0], ["wrong_shape"]),
    ],
)
def test_wrong_pair_lists_are_caught(x, inputs, outputs, kinds):
    pairs = voxact.kernel_map(x.coordinate_map, K3).pairs()
    pairs[RIGHT] = torch.tensor(inputs), torch.tensor(outputs)
    assert [
        fault.kind for fault in voxact.verify_pairs(pairs, x.coordinate_map, K3).faults
    ] == kinds


def test_a_map_cannot_be_made_without_the_verifier():
    with pytest.raises(TypeError, match="verify_table"):
        voxact.KernelMap()
