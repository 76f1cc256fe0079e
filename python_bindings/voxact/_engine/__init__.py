"""The compiled engine, its options and errors, and all that is private to torch."""

from voxact._engine.arguments import PerAxis, each, index_in, integers, number, require
from voxact._engine.entry import count_rows, eager, observers, recorded_as
from voxact._engine.library import Handle, VerificationError, build_info, decode, encode, ops
from voxact._engine.options import OUT_FIRST, TF32, ConvRecord, Settings, allows_tf32, settings
