"""Names of spconv's algorithms. Voxact chooses its own kernels, so they change nothing."""

import enum


class ConvAlgo(enum.Enum):
    """One of spconv's choices of implementation. It has no effect here."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


class AlgoHint(enum.Enum):
    """One of spconv's choices of implementation. It has no effect here."""

    NoHint = 0
    Fowrard = 1  # As spconv spells it.
    BackwardInput = 2
    BackwardWeight = 4
