"""`ClassificationTrainValidate`, the loop of SparseConvNet's classification examples."""

import copy
import math

import numpy as np
import pytest
import torch
from sparseconvnet_helpers import column

import voxact.sparseconvnet as scn


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def classifier():
    """Gives the scores (x, -x) for a sample of one site."""
    layer = scn.Convolution(1, 1, 2, 1, 1, False)
    layer.load_state_dict({"weight": torch.tensor([[1.0, -1]])})
    return scn.Sequential(scn.InputLayer(1, 1), layer, scn.SparseToDense(1, 2), torch.nn.Flatten())


def batch(values, targets, **more):
    sites = torch.tensor([[0, sample] for sample in range(len(values))])
    points = scn.InputLayerInput(sites, column(values))
    return {"input": points, "target": torch.tensor(targets), **more}


def data():
    return {"train": [batch([1, 2], [0, 1]), batch([-1], [1])], "val": [batch([1, 1], [0, 1])]}


@pytest.mark.parametrize("use_cuda", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_it_takes_nesterov_steps_at_a_decaying_rate(use_cuda):
    model, p = classifier(), {"n_epochs": 3, "lr_decay": 0.5, "use_gpu": use_cuda}
    scn.ClassificationTrainValidate(model, data(), p)
    weight, velocity = torch.tensor([[1.0, -1]], requires_grad=True), 0
    for epoch in range(3):
        for each in data()["train"]:
            loss = torch.nn.functional.cross_entropy(each["input"][1] @ weight, each["target"])
            gradient = torch.autograd.grad(loss, weight)[0] + 1e-4 * weight
            velocity = 0.9 * velocity + gradient
            weight = weight - 0.1 * math.exp(-0.5 * epoch) * (gradient + 0.9 * velocity)
    torch.testing.assert_close(model[1].weight.cpu().view(1, 2), weight)
    assert (p["use_cuda"], p["momentum"]) == (use_cuda, 0.9)


def test_it_reports_errors_and_writes_confusion_matrices(capsys):
    scn.ClassificationTrainValidate(classifier(), data(), {"n_epochs": 1, "initial_lr": 0})
    printed = capsys.readouterr().out
    assert "1 train: top1=33.33% top5=0.00% nll:1.42" in printed
    assert "1 test:  top1=50.00% top5=0.00% nll:1.13" in printed
    assert "2.000e+00 MultiplyAdds/sample 2.000e+00 HiddenStates/sample" in printed
    sure = 1 / (1 + math.exp(-2))
    matrix = np.loadtxt("test confusion matrix.csv", delimiter=",")
    np.testing.assert_allclose(matrix, [[sure, 1 - sure]] * 2)


def test_it_resumes_from_its_checkpoint(capsys):
    p, trained, resumed = {"n_epochs": 2, "check_point": True}, classifier(), classifier()
    scn.ClassificationTrainValidate(trained, data(), copy.copy(p))
    capsys.readouterr()
    scn.ClassificationTrainValidate(resumed, data(), p)
    assert torch.equal(resumed[1].weight, trained[1].weight)
    assert p["epoch"] == 3
    assert "train:" not in capsys.readouterr().out


def test_repeated_tests_average_each_samples_scores(capsys):
    first = batch([-1, 1], [0, 1], idx=torch.tensor([5, 9]))
    passes = iter([[first], [batch([-3, 3], [1, 0], idx=torch.tensor([9, 5]))]])
    p = {"n_epochs": 1, "initial_lr": 0, "test_reps": 2}
    scn.ClassificationTrainValidate(classifier(), {**data(), "val": lambda: next(passes)}, p)
    lines = [line.split()[2] for line in capsys.readouterr().out.splitlines() if "test:" in line]
    assert lines == ["top1=100.00%", "top1=0.00%"]


def test_what_it_cannot_use_is_named():
    with pytest.warns(UserWarning, match="does not use .'nEpochs'"):
        scn.ClassificationTrainValidate(classifier(), data(), {"n_epochs": 0, "nEpochs": 1})
    with pytest.raises(ValueError, match="'idx'"):
        scn.ClassificationTrainValidate(classifier(), data(), {"test_reps": 2})
    with pytest.raises(ValueError, match=r"'train'\] gave no batches"):
        scn.ClassificationTrainValidate(classifier(), {**data(), "train": []}, {})
