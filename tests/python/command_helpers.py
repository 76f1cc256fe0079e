import subprocess
from pathlib import Path

import torch

import voxact

COMMAND = Path(voxact.__file__).parent / "lib" / "voxact"


def run(line, status=0, **options):
    result = subprocess.run([COMMAND, *line.split()], capture_output=True, text=True, **options)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


def assert_best(labels, scores):
    """A tie within rounding may go either way."""
    chosen = scores.gather(1, torch.as_tensor(labels).long()[:, None])[:, 0]
    assert len(set(labels.tolist())) > 1
    torch.testing.assert_close(chosen, scores.amax(1))
