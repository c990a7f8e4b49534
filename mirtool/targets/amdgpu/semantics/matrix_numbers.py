"""Matrix products of a concrete wave, in NumPy: gather the matrices, multiply in double precision, round once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mirtool.semantics.concrete import Concrete

from .matrix_shapes import ELEMENT_BITS, Shape

Array = NDArray[Any]

_NATIVE = {"F16": "<f2", "F32": "<f4", "F64": "<f8", "I32": "<i4"}
_SMALLEST_NORMAL = {"F16": 2.0**-14, "BF16": 2.0**-126, "F32": 2.0**-126}
_XF32_KEPT = 0xFFFFE000
_BFLOAT_DIGITS, _BFLOAT_LOWEST_EXPONENT = 8, -125


class Controls(NamedTuple):
    """What the instruction's other operands and the GPU add to a shape."""

    signed: tuple[bool, bool] = (True, True)  # whether the integers of A and of B are
    negated: tuple[int, int] = (0, 0)  # of A and of B: bit 0 for the even items, bit 1 for the odd ones
    absolute_addend: bool = False
    negated_addend: bool = False
    saturates: bool = False
    high_half: bool = False  # where gfx11 keeps a 16-bit C and D
    shared_blocks: int = 1  # so many neighbouring blocks take one A,
    shared_block: int = 0  # which is this one of theirs
    lane_pattern: int = 0  # of B
    unsigned_zero: bool = False  # 8-bit floats have a bias one higher, and their only NaN in place of -0
    flushes: bool = False


def multiply_and_add(shape: Shape, controls: Controls, left: Concrete, right: Concrete, addend: Concrete) -> Concrete:
    """An element is poison if its row of A, its column of B or its element of C has any."""
    places = _places(shape, controls.shared_blocks, controls.shared_block, controls.lane_pattern)
    bits = ELEMENT_BITS[shape.left]
    factors = []
    with np.errstate(all="ignore"):
        for side, (value, type) in enumerate(((left, shape.left), (right, shape.right))):
            numbers = _decode(_items(value.lanes, shape, value.bits, bits), type, controls, controls.signed[side])
            for parity in (0, 1):
                if controls.negated[side] >> parity & 1:
                    numbers[parity::2] *= -1
            factors.append(numbers[places[side]])
        addends = _decode(_addends(addend.lanes, shape, controls), shape.result, controls, True)
        addends = np.abs(addends) if controls.absolute_addend else addends
        # Not `@`: a BLAS would make the last place depend on the host, and start threads.
        products = np.einsum("bik,bkj->bij", *factors).ravel()[places.results]
        result = _encode(products - addends if controls.negated_addend else products + addends, shape.result, controls)
    poison = None
    if left.poison or right.poison or addend.poison:
        rows = _items(left.poison or (0,), shape, left.bits, bits)[places.left].any(axis=2, keepdims=True)
        columns = _items(right.poison or (0,), shape, right.bits, bits)[places.right].any(axis=1, keepdims=True)
        spoilt = (rows | columns).ravel()[places.results] | (_addends(addend.poison or (0,), shape, controls) != 0)
        poison = _lanes(-spoilt.astype(result.dtype), shape, controls)
    return Concrete(addend.bits, _lanes(result, shape, controls), poison, left.marks | right.marks | addend.marks)


class Places(NamedTuple):
    left: Array  # for each block, row and step: where among the wave's items the factor is
    right: Array  # for each block, step and column
    results: Array  # for each of the wave's items: which element of the product it is


@cache
def _places(shape: Shape, shared_blocks: int, shared_block: int, lane_pattern: int) -> Places:
    block, row, step = np.indices((shape.blocks, shape.size, shape.depth))
    lane, item = shape.factor_place(block - block % shared_blocks + shared_block, row, step)
    left = lane * shape.factor_items + item
    lane, item = shape.factor_place(block, row, step)
    patterns = lane, lane % 32, lane % 32 + 32, (lane + 16) % 64, *(lane % 16 + first for first in range(0, 64, 16))
    right = patterns[lane_pattern] * shape.factor_items + item
    lane, item = shape.result_place(*np.indices((shape.blocks, shape.size, shape.size)))
    return Places(left, right.transpose(0, 2, 1).copy(), np.argsort((lane * shape.result_items + item).ravel()))


# Between a wave's registers and arrays of items


def _items(lanes: Sequence[int], shape: Shape, lane_bits: int, bits: int) -> Array:
    size = lane_bits // 8
    data = b"".join([lane.to_bytes(size, "little") for lane in lanes]) * (shape.lanes // len(lanes))
    items = np.frombuffer(data, f"<u{max(bits // 8, 1)}")
    return np.stack([items & 15, items >> 4], axis=1).ravel() if bits == 4 else items


def _addends(lanes: Sequence[int], shape: Shape, controls: Controls) -> Array:
    bits = ELEMENT_BITS[shape.result]
    items = _items(lanes, shape, shape.result_items * shape.result_stride, bits)
    return items[int(controls.high_half) :: shape.result_stride // bits]


def _lanes(items: Array, shape: Shape, controls: Controls) -> list[int]:
    data = (items.astype(f"<u{shape.result_stride // 8}") << 16 * controls.high_half).tobytes()
    size = len(data) // shape.lanes
    return [int.from_bytes(data[start : start + size], "little") for start in range(0, len(data), size)]


# Between items and doubles, which also hold every sum of integers exactly


def _decode(items: Array, type: str, controls: Controls, is_signed: bool) -> Array:
    numbers: Array
    if type in ("FP8", "BF8"):
        numbers = _small_floats(type, controls.unsigned_zero)[items]
    elif type in ("I8", "IU8", "IU4"):
        sign = is_signed << ELEMENT_BITS[type] - 1
        numbers = (items ^ sign).astype(float) - sign
    elif type == "BF16":
        numbers = (items.astype("<u4") << 16).view("<f4").astype(float)
    elif type == "XF32":
        numbers = (items & _XF32_KEPT).view("<f4").astype(float)
    else:
        numbers = items.view(_NATIVE[type]).astype(float)
    return _flushed(numbers, type) if controls.flushes else numbers


def _flushed(numbers: Array, type: str) -> Array:
    return np.where(np.abs(numbers) < _SMALLEST_NORMAL[type], numbers * 0, numbers)


@cache
def _small_floats(type: str, unsigned_zero: bool) -> Array:
    """The value of each byte. FP8 is E4M3 and BF8 is E5M2."""
    digits, bias = (3, 7) if type == "FP8" else (2, 15)
    exponent, fraction = np.divmod(np.arange(128), 1 << digits)
    significand = (exponent > 0) + fraction / (1 << digits)
    values = significand * 2.0 ** (np.maximum(exponent, 1) - bias - unsigned_zero)
    if unsigned_zero:
        return np.concatenate([values, [np.nan], -values[1:]])
    values[-1] = np.nan
    if type == "BF8":
        values[-4:] = np.inf, np.nan, np.nan, np.nan
    return np.concatenate([values, -values])


def _encode(numbers: Array, type: str, controls: Controls) -> Array:
    if type == "I32":
        bounded = np.clip(numbers, -(2**31), 2**31 - 1) if controls.saturates else numbers
        return bounded.astype(np.int64).astype("<u4")
    numbers = np.where(np.isnan(numbers), np.nan, _flushed(numbers, type) if controls.flushes else numbers)
    if type == "BF16":
        unit = np.maximum(np.frexp(numbers)[1], _BFLOAT_LOWEST_EXPONENT) - _BFLOAT_DIGITS
        rounded: Array = np.ldexp(np.rint(np.ldexp(numbers, -unit)), unit).astype("<f4")
        return rounded.view("<u2")[1::2]
    return numbers.astype(_NATIVE[type]).view(f"<u{ELEMENT_BITS[type] // 8}")
