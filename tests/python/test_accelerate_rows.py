"""An accelerated model's gradients through unions, pruning, rankings and sums over rows."""

import pytest
import torch
from accelerate_helpers import Twins
from export_helpers import Of
from row_helpers import as_a_codec, as_a_detector, centred, layers, named, prune, response_norm

import voxact.minkowski as ME

pytestmark = pytest.mark.usefixtures("device")


def codec(m, x):
    scores = m.grow(m.down(x))
    return scores, m.conv(as_a_codec(scores, [len(c) for c in x.decomposed_coordinates]))


@named(
    {
        "union": lambda m, x: (m.conv(x * (y := m.grow(m.down(x)))), ME.MinkowskiUnion()(y, x)),
        "prune": lambda m, x: m.norm(m.conv(prune(x, x.F[:, 0] > 0))),
        "detector": lambda m, x: m.conv(as_a_detector(x, x.F[:, :1].detach(), 25)),
        "codec": codec,
        "picks": lambda m, x: (
            x.F[x.F[:, 0].topk(10).indices],
            torch.where(x.F > 0, x.F, x.F.square()) * x.C[:, 1:],
            torch.cat([x.F[x.F[:, 1] < 0], x.F]),
            x.F * x.F[:, 2].topk(5).values[-1],
        ),
        "reductions": lambda m, x: (
            (x.F - x.F.mean(0)) / x.F.std(0),
            x.F.softmax(0) + x.F.sum() * x.F.max(0).values,
            x.F - x.F.mean(0).detach(),
            response_norm(x.F),
        ),
        "equal maxima": lambda m, x: x.F * torch.cat([x.F, (1 * x.F).detach()]).amax(0),
        "a channel of zeros": lambda m, x: response_norm(x.F * x.F.new_tensor([1, 0, 1])),
        "each sample": lambda m, x: (
            centred(x),
            torch.stack([f.amax(0) for f in x.decomposed_features]),
        ),
    }
)
def test_gradients_match_eager(function):
    model = Of(
        lambda m, features, rows: function(m, m.stem(ME.SparseTensor(features, rows))),
        stem=ME.MinkowskiConvolution(3, 3, 3, dimension=3),
        **layers(),
    )
    Twins(model.train()).assert_replays()
