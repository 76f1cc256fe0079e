"""The default executor: processes on this machine, one for each GPU if it has any."""

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from typing import Any

import torch

# A CPU tile gains from several threads, and a few large tiles have less halo than many small ones.
_THREADS = 4


def usual_workers(device: torch.device) -> int:
    if device.type == "cpu":
        return max(1, torch.get_num_threads() // _THREADS)
    return torch.cuda.device_count() if device.index is None else 1


def _end_with(lifeline: Connection) -> None:
    with contextlib.suppress(EOFError):
        lifeline.recv()
    os._exit(1)


def _start(lifeline: Connection, started: Any, threads: int, gpus: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=[lifeline], daemon=True).start()
    torch.set_num_threads(threads)
    if gpus:
        with started.get_lock():
            torch.cuda.set_device(started.value % gpus)
            started.value += 1


@contextlib.contextmanager
def processes(workers: int, device: torch.device) -> Iterator[Executor]:
    """The workers stop at once if this process fails or is killed, even in the middle of a tile."""
    # CUDA does not survive a fork.
    context = multiprocessing.get_context("spawn")
    lifeline, held = context.Pipe(duplex=False)
    gpus = torch.cuda.device_count() if device == torch.device("cuda") else 0
    setup = lifeline, context.Value("i"), max(1, torch.get_num_threads() // workers), gpus
    with lifeline, ProcessPoolExecutor(workers, context, _start, setup) as pool, held:
        try:
            yield pool
        except BrokenProcessPool as error:
            raise BrokenProcessPool(
                "a worker of the survey died. If it ran out of memory, lower memory or workers. A "
                'script must call label_survey under `if __name__ == "__main__":`. Run the survey '
                "again to resume it"
            ) from error
        pool.shutdown()
