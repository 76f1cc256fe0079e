"""The command gives the model's labels, whatever a cloud's place, names and scales."""

import re

import numpy as np
import pytest
import torch
from command_helpers import assert_best, run
from export_helpers import shaken

import voxact
import voxact.minkowski as ME
import voxact.sparseconvnet as scn
from voxact import nn


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(places, **fields):
    table = torch.column_stack([places.double() + 0.5, *fields.values()])
    header = ",".join(["x", "y", "z", *fields])
    np.savetxt("scan.csv", table.numpy(), delimiter=",", header=header, comments="")


def labels(options=""):
    run(f"run m scan.csv -o out.npy {options}")
    return np.load("out.npy")


def batched(places):
    return torch.nn.functional.pad(places, (1, 0)).int()


@pytest.mark.parametrize("mode", ["RANDOM_SUBSAMPLE", "UNWEIGHTED_SUM", "MAX_POOL"])
def test_points_are_combined_as_the_examples_were(mode):
    places, values = torch.randint(6, (900, 3)), torch.randn(900, 1).double()
    mode = ME.SparseTensorQuantizationMode[mode]
    x = ME.SparseTensor(values, batched(places), quantization_mode=mode)
    model = shaken(ME.MinkowskiConvolution(1, 4, 3, dimension=3))
    voxact.export(model, x, "m", voxel_size=1, fields=["time"])
    save(places, time=values)
    assert_best(labels(), model(x).F[x.inverse_mapping])


def test_a_model_that_allows_one_point_in_a_voxel_refuses_two():
    places, mode = torch.arange(30).view(10, 3), ME.SparseTensorQuantizationMode.NO_QUANTIZATION
    x = ME.SparseTensor(torch.ones(10, 1), batched(places), quantization_mode=mode)
    voxact.export(ME.MinkowskiLinear(1, 2).eval(), x, "m", voxel_size=1, fields=["1"])
    save(places)
    assert len(labels()) == 10
    save(places[[0, 1, 2, 1]])
    assert "points 1 and 3 share a voxel" in run("run m scan.csv -o out.npy", status=1)


def test_a_bounded_model_gets_a_cloud_where_it_is_or_whole_strides_away():
    down, up = scn.Convolution(3, 1, 8, 3, 3, False), scn.Deconvolution(3, 8, 4, 3, 3, False)
    model = shaken(scn.Sequential(scn.InputLayer(3, 18, 4), down, up, scn.OutputLayer(3)))
    places, ones = torch.randint(4, 18, (900, 3)), torch.ones(900, 1).double()
    voxact.export(model, [places, ones], "m", voxel_size=1, fields=["1"])
    for move in ([0, 0, 0], [-9, 3000, 0]):
        save(places + torch.tensor(move))
        assert_best(labels(), model([places, ones]))
    save(torch.tensor([[-1, 0, 0], [16, 0, 0]]))
    alone = [model([torch.tensor([[x, 0, 0]]), ones[:1]]).argmax() for x in (2, 1)]
    assert labels().tolist() == alone


def test_a_far_cloud_moves_by_strides_that_are_no_power_of_two():
    layers = nn.Conv(1, 8, 3, stride=3), nn.Conv(8, 8, 5, stride=5)
    layers += nn.ConvTranspose(8, 8, 5, stride=5), nn.ConvTranspose(8, 4, 3, stride=3)
    model, places = shaken(torch.nn.Sequential(*layers)), torch.randint(30, (900, 3))
    voxels = voxact.insert_coordinates(batched(places))
    x = voxact.SparseTensor(voxels.reduce(torch.ones(900, 1).double()), voxels.coordinate_map)
    voxact.export(model, x, "m", voxel_size=1, fields=["1"])
    save(places + 15 * torch.tensor([10**8, -(10**10), 0]))
    assert_best(labels(), model(x).features[voxels.inverse()])


def export_for(fields, top=1):
    """Returns places, values from 0 to 1, and the model's scores for those values times `top`."""
    places, values = torch.randint(8, (900, 3)), torch.rand(900, len(fields)).double()
    voxels, model = voxact.insert_coordinates(batched(places)), shaken(nn.Conv(len(fields), 4))
    x = voxact.SparseTensor(voxels.reduce(top * values), voxels.coordinate_map)
    voxact.export(model, x, "m", voxel_size=1, fields=fields)
    return places, values, model(x).features[voxels.inverse()]


@pytest.mark.parametrize(
    ("exported", "saved"),
    [
        (["r", "Remission"], ["r", "Remission"]),
        (["r", "remission"], ["red", "intensity"]),
        (["reflectance", "intensity"], ["reflectance", "intensity"]),
        (["Height (m)", "scalar_Gps-Time"], ["Height (m)", "scalar_Gps-Time"]),
    ],
)
def test_fields_are_found_under_the_files_own_names(exported, saved):
    places, values, scores = export_for(exported)
    save(places, **dict(zip(saved, values.t(), strict=True)))
    assert_best(labels(), scores)


def test_one_field_does_not_stand_for_two():
    places, values, _ = export_for(["intensity", "reflectance"])
    save(places, intensity=values[:, 0])
    assert 'needs the field "reflectance"' in run("run m scan.csv -o out.npy", status=1)


@pytest.mark.parametrize(
    ("ours", "theirs", "factor"), [(1, 255, "1/255"), (255, 1, "255"), (255, 65535, "1/257")]
)
def test_another_scale_is_refused_with_a_cure_that_works(ours, theirs, factor):
    places, values, scores = export_for(["intensity", "g"], ours)
    save(places, intensity=theirs * values[:, 0], green=theirs * values[:, 1])
    cure = re.search(r"rescale it with (.*) \(", run("run m scan.csv -o out.npy", status=1))[1]
    assert cure == f"--scale intensity={factor} --scale green={factor}"
    assert_best(labels(cure), scores)
    assert_best(labels(f"--scale i,g={factor}"), scores)
    assert len(labels("--scale intensity,green=1")) == 900
    assert "once scaled" in run("run m scan.csv -o out.npy --scale i,g=1e6", status=1)


def test_dark_scenes_reflectors_and_other_fields_are_not_another_scale():
    places, values, _ = export_for(["intensity", "time"])
    bright = values[:, 0].index_fill(0, torch.arange(5), 40_000)
    for intensity in (values[:, 0] / 30, 0 * bright, bright):
        save(places, intensity=intensity, time=1e6 * values[:, 1])
        assert len(labels()) == 900


def test_a_scale_that_would_do_nothing_is_an_error():
    places, values, _ = export_for(["intensity"])
    save(places, intensity=values, red=values)
    for option, status, message in (
        ("red=2", 1, "the model reads only"),
        ("blue=2", 1, "the model reads only"),
        ("i,intensity=2", 1, "two scales"),
        ("i=2 --scale i=3", 2, "given twice"),
        ("i=1/0", 2, "is not like"),
        ("255", 2, "is not like"),
    ):
        assert message in run(f"run m scan.csv -o out.npy --scale {option}", status)


def test_a_withheld_point_gets_no_label():
    places, values, _ = export_for(["intensity"])
    save(places, intensity=values, withheld=torch.arange(900) == 7)
    assert np.flatnonzero(labels() < 0).tolist() == [7]
