"""Starts the `voxact` program in the wheel. It is outside the package, which would load torch."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parents[1] / "voxact" / "lib" / "voxact"
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, ["voxact", *sys.argv[1:]])
