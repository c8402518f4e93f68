"""Transposing vectors in registers."""

from collections.abc import Sequence

from poolwright.codegen.values import Value, concatenate

SHUFFLE_BYTES = 16  # wider vectors are shuffled fastest within parts of this size
LEAST_SIDE = 4  # of a tile that is worth transposing


def transpose(vectors: Sequence[Value]) -> list[Value]:
    """Vector i of the result holds lane i of each. Both sides are powers of two above one.

    No vector that is given is longer than `SHUFFLE_BYTES`.
    """
    height = vectors[0].lanes
    side = min(len(vectors), SHUFFLE_BYTES // vectors[0].type.size)
    squares = len(vectors) // side
    # Each square is dealt over registers, and has a part of `lanes` in each of them.
    lanes = min(SHUFFLE_BYTES // vectors[0].type.size, side * height // 2)
    each = lanes // height
    registers = [
        concatenate([vectors[s * side + first + i] for s in range(squares) for i in range(each)])
        for first in range(0, side, each)
    ]
    wide = squares * lanes
    low = [s * lanes + i // 2 + i % 2 * wide for s in range(squares) for i in range(lanes)]
    high = [lane + lanes // 2 for lane in low]
    for _ in range(side.bit_length() - 1):  # a perfect shuffle moves one bit of the position
        half = len(registers) // 2
        pairs = zip(registers[:half], registers[half:], strict=True)
        registers = [a.shuffle(picks, b) for a, b in pairs for picks in (low, high)]
    return [
        register.shuffle([s * lanes + start + i for s in range(squares) for i in range(side)])
        for register in registers
        for start in range(0, lanes, side)
    ]
