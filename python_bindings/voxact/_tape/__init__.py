"""What a recording holds. Each operation keeps its own rule for adding to it."""

from voxact._tape.tape import ENGINE, RULES, Arguments, Rule, Tape, cannot_record, records
from voxact._tape.values import Coordinates, Inverse, Match, Node, Table, Unrecordable
