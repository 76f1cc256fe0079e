"""What a spconv layer may apply to its result."""

import enum


class Activation(enum.Enum):
    None_ = 0
    ReLU = 1
    Sigmoid = 2
    LeakyReLU = 3
