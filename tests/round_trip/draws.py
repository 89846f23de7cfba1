"""Random choices that depend only on a seed and a purpose."""

import zlib

import numpy as np


class Draws(np.random.Generator):
    """Each purpose has a stream of its own, so a new parameter or a new check changes no other draw of a seed."""

    def __init__(self, seed, purpose):
        super().__init__(np.random.PCG64([seed, zlib.crc32(purpose.encode())]))

    def pick(self, *choices):
        return choices[self.integers(len(choices))]

    def chance(self, probability):
        return bool(self.random() < probability)

    def some(self, choices, probability):
        """At least one, in their order."""
        return [each for each in choices if self.chance(probability)] or [self.pick(*choices)]
