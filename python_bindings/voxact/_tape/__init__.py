"""What a recording holds. Each operation keeps its own rule for adding to it."""

from voxact._tape.coordinates import Coordinates
from voxact._tape.counts import AnyBatchSize, Count, Sample
from voxact._tape.rules import ENGINE, RULES, Rule, cannot_record, records
from voxact._tape.samples import PointSamples, SampleRows, split_by_sample
from voxact._tape.table import Cell, Table
from voxact._tape.tape import Tape
from voxact._tape.values import (
    Arguments,
    Content,
    Inverse,
    Match,
    Node,
    Unrecordable,
    cut_axes,
    either,
)
