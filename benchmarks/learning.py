"""Trains the example's network on Voxact and on the plain PyTorch baseline, and scores both.

Both start from the same weights and see the same batches. The baseline runs in float32.
"""

import sys

import torch

from benchmarks import baseline
from examples import train
from examples.run_options import device_and_dtype

ENGINES: dict[str, type[train.OnTensors | baseline.Trainable]] = {
    "voxact": train.OnTensors,
    "baseline": baseline.Trainable,
}


def main() -> None:
    parser = train.make_parser(__doc__)
    parser.add_argument("--engines", nargs="+", choices=list(ENGINES), default=list(ENGINES))
    arguments = parser.parse_args()
    device, dtype = device_and_dtype(arguments)
    training, scoring, classes = train.load_scans(arguments)
    for name in arguments.engines:
        network = ENGINES[name](train.make_model(arguments, classes)).to(device)
        run = train.Run(arguments, device, dtype if name == "voxact" else torch.float32)
        run.fit(network, training)
        print(f"{name}, seed {arguments.seed}: {run.score(network, scoring)}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"learning: {error}")
