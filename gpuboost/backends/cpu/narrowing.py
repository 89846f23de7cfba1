"""Packing whole numbers into the fewest bytes that hold them, to send them to other processes.

Numbers are packed in blocks. A block starts with its width in bytes. Then comes the lowest byte of each number, then
the next byte, and so on. The sign is the lowest bit. Running totals are sent as differences, which are smaller.
"""

from collections.abc import Sequence

import numpy as np

from gpuboost.backends.cpu.runtime.intrinsics import pointer_to, stack_array
from gpuboost.collective import Stretches
from gpuboost.formulas.runtime.compiling import entry_point, inlined
from gpuboost.formulas.runtime.floats import bits_of, from_bits, round_to_int, to_float
from gpuboost.formulas.runtime.pointers import ByteArray, Int64Array, Int64s, advance, int64

_BLOCK = 128
_ALL_BUT_SIGN = 2**63 - 1


class Narrower:
    """Packs stretches into messages, and adds messages to stretches.

    In both methods, `memory` is the host's copy of the stretches' buffer, and a choice selects stretches of each row.
    """

    def __init__(self) -> None:
        self._room = np.empty(0, np.uint8)  # reused, as getting fresh pages costs more than filling them

    def pack(self, memory: np.ndarray, stretches: Stretches, choices: Sequence[np.ndarray]) -> list[memoryview]:
        """Return a message for each choice of stretches. They are valid until the next call."""
        most = 9 * len(stretches.rows) * sum(int(stretches.lengths[chosen].sum()) for chosen in choices)
        if len(self._room) < most:
            self._room = np.empty(most, np.uint8)
        messages, room = [], self._room
        for chosen in choices:
            places = stretches.rows, stretches.starts[chosen], stretches.lengths[chosen]
            n_bytes = _pack(memory.view(np.int64), *places, stretches.are_totals, room)
            messages.append(room[:n_bytes].data)
            room = room[n_bytes:]
        return messages

    def add(self, message: bytes | memoryview, memory: np.ndarray, stretches: Stretches, chosen: np.ndarray) -> None:
        places = stretches.rows, stretches.starts[chosen], stretches.lengths[chosen]
        _add(memory.view(np.int64), *places, stretches.are_totals, np.frombuffer(message, np.uint8))


@inlined
def _write_block(values: Int64s, count: int, message: ByteArray, position: int) -> int:
    """Write one block into the message, and return the position after it."""
    used_bits = int64(0)
    for index in range(count):
        values[index] = (values[index] << 1) ^ (values[index] >> 63)
        used_bits |= values[index]
    width = int64(0)
    while width < 8 and used_bits >> 8 * width:
        width += 1
    message[position] = width
    halves = stack_array(_BLOCK, np.uint32)  # twice as many of these fit a vector
    for byte in range(width):
        for index in range(count if byte & 3 == 0 else 0):
            halves[index] = values[index] >> 8 * byte
        plane, shift = advance(pointer_to(message), position + 1 + byte * count), np.uint32(8 * (byte & 3))
        for index in range(count):
            plane[index] = np.uint32(halves[index] >> shift)
    return position + 1 + width * count


@inlined
def _read_block(values: Int64s, count: int, message: ByteArray, position: int) -> int:
    width = int64(message[position])
    for index in range(count):
        values[index] = 0
    for byte in range(width):
        plane = message[position + 1 + byte * count :]
        for index in range(count):
            values[index] |= int64(plane[index]) << 8 * byte
    for index in range(count):
        values[index] = (values[index] >> 1 & _ALL_BUT_SIGN) ^ -(values[index] & 1)
    return position + 1 + width * count


@entry_point
def _pack(
    memory: Int64Array, rows: Int64Array, starts: Int64Array, lengths: Int64Array, are_totals: int, message: ByteArray
) -> int:
    """Pack the stretches into the message, and return how many bytes were written."""
    values = stack_array(_BLOCK, np.int64)
    position = int64(0)
    for row in rows:
        for stretch in range(len(starts)):
            total = int64(0)
            for first in range(0, lengths[stretch], _BLOCK):
                count = min(lengths[stretch] - first, _BLOCK)
                block = memory[row + starts[stretch] + first :]
                if are_totals:
                    values[0] = round_to_int(from_bits(block[0])) - total
                    for index in range(1, count):
                        values[index] = round_to_int(from_bits(block[index])) - round_to_int(
                            from_bits(block[index - 1])
                        )
                    total = round_to_int(from_bits(block[count - 1]))
                else:
                    for index in range(count):
                        values[index] = block[index]
                position = _write_block(values, count, message, position)
    return position


@entry_point
def _add(
    memory: Int64Array, rows: Int64Array, starts: Int64Array, lengths: Int64Array, are_totals: int, message: ByteArray
) -> None:
    values = stack_array(_BLOCK, np.int64)
    position = int64(0)
    for row in rows:
        for stretch in range(len(starts)):
            total = int64(0)
            for first in range(0, lengths[stretch], _BLOCK):
                count = min(lengths[stretch] - first, _BLOCK)
                block = memory[row + starts[stretch] + first :]
                position = _read_block(values, count, message, position)
                if are_totals:
                    for index in range(count):
                        total += values[index]
                        values[index] = total
                    for index in range(count):
                        block[index] = bits_of(from_bits(block[index]) + to_float(values[index]))
                else:
                    for index in range(count):
                        block[index] += values[index]
