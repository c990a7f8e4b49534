"""What to launch a kernel on when nobody says: contents for its buffers, and numbers for its sizes.

An integer parameter is taken for a size, a stride or a count of turns. Kernels are mostly compiled for sizes that are
multiples of 16, so those come first. No two parameters get the same number, or one could stand in for the other.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from random import Random

from mirtool.analysis.control_flow import BlockOrder
from mirtool.checks.rules import check_rules
from mirtool.execution.kernel import launching
from mirtool.ir import Function, Instruction

from .inputs import constants_of

Fill = Callable[[int, object], bytes]

_UNIT = 16
_USUAL_BLOCK, _ANY_BLOCK = 256, 1024
_PLAUSIBLE = range(2, 4097)
_MOST_CONSTANTS = 6
_PER_WORK_ITEM = 16  # elements that one is taken to handle at most
_TURNS = (64, 128, 160, 96, 32, 224)  # with tiles of 32, each way through a loop that is peeled and unrolled twice
_PERIOD = 2 * 3 * 5 * 7 * 11 * 13 * 8  # of a buffer's bytes: no stride that is a power of two sees it repeat soon
_EDGES = (0, 0, 1, 2, 0x8000, 0x7C00, 0x3F80_0000, 0x7F80_0000, 0xFF80_0000, 0x7FFF_FFFF, 0x8000_0000, 0xFFFF_FFFF)
_TAME_HIGH_BYTE = bytes(byte & 0x83 | 0x3C for byte in range(256))


def tame_bytes(size: int, seed: object) -> bytes:
    """As f16, bf16, f32 or f64, each element has either sign and is below 2: no sum overflows, and none is a NaN."""
    content = bytearray(Random(str(seed)).randbytes(_PERIOD))
    content[1::2] = content[1::2].translate(_TAME_HIGH_BYTE)
    return _repeated(bytes(content), size)


def index_bytes(size: int, seed: object) -> bytes:
    """For a kernel that takes indices or counts from memory: 64-bit numbers below 16."""
    content = bytearray(_PERIOD)
    content[::8] = bytes(byte % _UNIT for byte in Random(str(seed)).randbytes(_PERIOD // 8))
    return _repeated(bytes(content), size)


def edge_bytes(size: int, seed: object) -> bytes:
    """What tame numbers hide: zeros, subnormals, infinities, NaNs and the ends of the integers, among random words."""
    random = Random(str(seed))
    words = (random.choice(_EDGES) if random.getrandbits(1) else random.getrandbits(32) for _ in range(_PERIOD // 64))
    return _repeated(b"".join(word.to_bytes(4, "little") for word in words), size)


def _repeated(content: bytes, size: int) -> bytes:
    return (content * (size // len(content) + 1))[:size]


def blocks(function: Function) -> list[tuple[int, ...]]:
    """The likeliest first. A kernel that states a limit is mostly written for just that many work-items."""
    rules, module = launching(function), function.ir.module
    declared = module.signature(function.name)
    attached = declared.attributes.get("!reqd_work_group_size") if declared else None
    if isinstance(attached, tuple) and attached:
        return [module.numbers(attached[0])]
    largest = rules.largest_block(function)
    usual = _USUAL_BLOCK if largest == _ANY_BLOCK else largest
    has_rows = len(check_rules(function).entry_promises(function)) > 1 and usual % _UNIT == 0
    shapes = [*[(_UNIT, usual // _UNIT)] * has_rows, (usual,), (function.machine.wave_size,), (largest,)]
    return [each for each in dict.fromkeys(shapes) if not rules.block_refusal(function, (each[0], (*each, 1)[1], 1))]


def has_loop(function: Function) -> bool:
    place = {block: number for number, block in enumerate(function.analysis(BlockOrder).postorder)}
    return any(place[after] >= place[block] for block in place for after in block.successors)


def full_size(work_items: int) -> int:
    """One that gives every lane of a workgroup work."""
    return work_items * _PER_WORK_ITEM


def sizes(function: Function, changed: Sequence[Instruction], work_items: int) -> list[int]:
    """The most promising first. Without loops a large size costs nothing."""
    full = full_size(work_items)
    first = (
        [*_TURNS[:2], 3 * _UNIT + 3, *_TURNS[2:], full] if has_loop(function) else [full, 2 * full, full // 5 | 3, 48]
    )
    tests = [inst for inst in function.instructions() if inst.info.is_compare]
    constants = [number for number in constants_of([*changed, *tests]) if number in _PLAUSIBLE][:_MOST_CONSTANTS]
    return list(dict.fromkeys([*first, *(size for number in constants for size in _around(number)), 1, 0]))


def _around(number: int) -> Iterator[int]:
    yield number
    yield (number // _UNIT + 1) * _UNIT


def spread(size: int, count: int, turn: int) -> list[int]:
    """Numbers for `count` parameters. On most turns the earlier ones are the larger, as a stride is."""
    step = _UNIT if size >= _UNIT else 1
    numbers = [size + step * position for position in range(count)]
    return numbers if turn % 4 == 2 else numbers[::-1]
