"""What the original leaves open: undefined values, and floating-point results that LLVM does not fix.

The original is run again with other choices, to find out which bits depend on them. Only those bits can be excused.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from random import Random
from typing import cast

from mirtool import ir
from mirtool.checks.rules import check_rules
from mirtool.ir import Function, Instruction
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.floats import Format, format_of
from mirtool.semantics.value import ones

from .model import ModelledRun
from .refinement import WHOLE_RUN, Mismatches, Spot

_MOST_PATTERNS = 14
_RANDOM_DRAWS = 4
_GUESSES = 24
_DOUBT = "the results differ only where the original's depend on an undefined value"
_GENERIC_ARITHMETIC = re.compile(r"G_(STRICT_)?F(?!CMP|PTO|NEG|ABS|COPYSIGN|CONSTANT|REEZE|RAME|SH[LR]|ENCE)")
_FUSED = re.compile(r"FMA|MA[CD]")
_INEXACT_FLAGS = frozenset({"reassoc", "arcp", "afn"})
_FLAGS_OF_ATTRIBUTE = {
    "no-signed-zeros-fp-math": {"nsz"},
    "no-nans-fp-math": {"nnan"},
    "no-infs-fp-math": {"ninf"},
    "unsafe-fp-math": {"nsz", "contract", *_INEXACT_FLAGS},
}
_WIDTHS = (16, 32, 64)

# Decides whether a mismatch is one that the original's undefined values allow.
#
# The original is run again with other choices for them. A mismatch is allowed if some choice gives what the rewritten
# function gave, or if it lies in bits that are plain copies of undefined bits: each flips when all undefined bits flip,
# and no two move together. A bit that merely varies proves nothing, so a mismatch in such bits is left in doubt.


Draw = Callable[[int], int]


Rerun = Callable[[Draw], tuple[Mismatches, Mismatches] | None]
"""The original with these choices, against its first run and against the rewritten one. None if it ends badly."""


def beyond_undefined(found: Mismatches, rerun: Rerun, guesses: Sequence[int]) -> Mismatches:
    """What is left of the mismatches. `guesses` are numbers that an undefined value may have been taken to equal."""
    left = dict(found)
    changes: list[Mismatches] = []
    for draw in _draws(guesses):
        runs = rerun(draw)
        if runs is None:
            return {spot: mismatch._replace(doubt=_DOUBT) for spot, mismatch in left.items()}
        change, still = runs
        changes.append(change)
        if not still:
            return {}
        if not any(spot in still for spot in WHOLE_RUN[:2]):
            # A stand-in's narrow result may agree by chance.
            left = {spot: mismatch for spot, mismatch in left.items() if spot in still or mismatch.is_made_up}
        if len(changes) > 2:
            known: dict[tuple[int, ...], bool] = {}
            left = {
                spot: each
                for spot, each in left.items()
                if each.is_poison or not _is_free(spot, each.bits, changes, known)
            }
        if not left or (len(changes) >= _MOST_PATTERNS and all(each.is_made_up for each in left.values())):
            break
    changes_path = any(spot in change for change in changes for spot in WHOLE_RUN)
    for spot, mismatch in left.items():
        varying = [change[spot] for change in changes if spot in change]
        # An undefined value allows any value, but not poison.
        varying = [each for each in varying if each.is_poison or not mismatch.is_poison]
        bits = 0
        for each in varying:
            bits |= _with_carries(each.bits)
        if changes_path or (varying and not mismatch.bits & ~bits) or (spot in WHOLE_RUN and any(changes)):
            left[spot] = mismatch._replace(doubt=_DOUBT)
    return left


def _draws(guesses: Sequence[int]) -> Iterator[Draw]:
    yield lambda bits: 0
    yield lambda bits: -1
    yield from map(_numbering, range(_MOST_PATTERNS - 2))
    for seed in range(_RANDOM_DRAWS):
        yield Random(seed).getrandbits
    for turn in range(_GUESSES):
        pool = guesses[turn : turn + 1] if turn < len(guesses) <= _GUESSES else guesses
        yield _guessing(Random(turn), pool)


def _guessing(random: Random, pool: Sequence[int]) -> Draw:
    return lambda bits: random.choice(pool)


def _numbering(digit: int) -> Draw:
    """Numbers the undefined bits in the order that they are drawn, and gives each one binary digit of its number."""
    drawn, period = 0, 2 << digit

    def draw(bits: int) -> int:
        nonlocal drawn
        phase, drawn = drawn % period, drawn + bits
        span = ((phase + bits) // period + 1) * period
        return ones(span) // ones(period) * (ones(period // 2) << period // 2) >> phase

    return draw


def _is_free(spot: Spot, bits: int, changes: list[Mismatches], known: dict[tuple[int, ...], bool]) -> bool:
    if spot in WHOLE_RUN or any(whole in change for change in changes for whole in WHOLE_RUN[:2]):
        return False
    deltas = [change[spot].bits if spot in change else 0 for change in changes]
    deltas = [delta ^ deltas[0] for delta in deltas[1:]]  # from the run on zeros
    key = bits, *deltas
    if key not in known:
        flipped = [position for position in range(deltas[0].bit_length()) if deltas[0] >> position & 1]
        columns = {position: tuple(delta >> position & 1 for delta in deltas) for position in flipped}
        counts = Counter(columns.values())
        known[key] = not bits & ~sum(1 << position for position, column in columns.items() if counts[column] == 1)
    return known[key]


def without_varying_bits(found: Mismatches, varying: Mismatches) -> Mismatches:
    left = {
        spot: each._replace(bits=each.bits & ~_with_carries(varying[spot].bits)) if spot in varying else each
        for spot, each in found.items()
    }
    return {spot: each for spot, each in left.items() if each.bits}


def _with_carries(bits: int, word: int = 32) -> int:
    """A few samples miss the rare carry, so a bit that varies puts those above it in its word in doubt."""
    words = [bits >> low & ones(word) for low in range(0, bits.bit_length(), word)]
    return sum(((part | -part) & ones(word)) << word * index for index, part in enumerate(words))


# Changes floating-point results within what LLVM leaves open, to find out what depends on that.


def result_format(inst: Instruction) -> Format | None:
    """Of an instruction that computes floating-point numbers, rather than moving their bits."""
    if bits := check_rules(inst.block.function).float_result_bits(inst):
        return format_of(bits)
    return _element_format(inst, 0) if _GENERIC_ARITHMETIC.match(inst.opcode) else None


def _element_format(inst: Instruction, position: int) -> Format | None:
    operand = inst.operands[position] if position < len(inst.operands) else None
    type = inst.block.function.registers.types.get(operand.name) if isinstance(operand, ir.Reg) else None
    element = type.element if isinstance(type, ir.Vector) else type
    return format_of(element.bits) if isinstance(element, ir.Scalar) and element.bits in _WIDTHS else None


def _flags(inst: Instruction) -> set[str]:
    attributes = inst.block.function.ir.attributes
    implied = (flags for name, flags in _FLAGS_OF_ATTRIBUTE.items() if attributes.get(name) == "true")
    return set(inst.flags).union(*implied)


def fast_math_flags(function: Function) -> set[str]:
    flags = {flag for inst in function.instructions() for flag in _flags(inst)}
    return flags & {"nsz", "nnan", "ninf", "contract", *_INEXACT_FLAGS}


def may_flush(function: Function) -> bool:
    return not function.machine.wave_size and any("denormal" in name for name in function.ir.attributes)


def inexact_instructions(old: Sequence[Instruction], new: Sequence[Instruction]) -> set[Instruction]:
    """Of the changed instructions, those whose flags allow another rounding."""
    fused = [sum(bool(_FUSED.search(inst.opcode)) for inst in side) for side in (old, new)]
    licences = _INEXACT_FLAGS | {"contract"} if fused[0] != fused[1] else _INEXACT_FLAGS
    return {inst for inst in old if result_format(inst) and licences & _flags(inst)}


def computes_floats(function: Function) -> bool:
    return any(result_format(inst) or "nnan" in inst.flags for inst in function.instructions())


def vary_nan(run: ModelledRun, inst: Instruction, random: Random) -> None:
    """A NaN result may have any sign and payload."""
    if format := result_format(inst):
        open_bits = format.sign_bit | ones(format.fraction_bits)

        def varied(pattern: int) -> int:
            other = format.infinity | random.getrandbits(format.bits) & open_bits
            return other if format.is_nan(pattern) and format.is_nan(other) else pattern

        result = _result(run, inst)
        parts = [result.extract(low, format.bits) for low in range(0, result.bits - format.bits + 1, format.bits)]
        whole = result
        for index, part in enumerate(parts):
            whole = cast(Concrete, whole.insert(index * format.bits, part.call(varied, format.bits)))
        run.write(inst.reg(0), whole)


def vary_fast_math(run: ModelledRun, inst: Instruction, random: Random, inexact: Collection[Instruction]) -> None:
    flags = _flags(inst) & {"nsz", "nnan", "ninf"}
    if not (flags or inst in inexact) or not inst.defs or inst.is_phi:
        return
    format = result_format(inst) or _element_format(inst, len(inst.operands) - 1)
    if format is None:
        return
    result = _result(run, inst)
    sources = [run.read(reg, run.width(reg, format.bits)) for reg in inst.uses if not reg.implicit]

    def is_excluded(pattern: int) -> bool:
        size = pattern & ones(format.bits - 1)
        return ("nnan" in flags and size > format.infinity) or ("ninf" in flags and size == format.infinity)

    def varied(own: int, *inputs: int) -> int:
        if inst in inexact or any(map(is_excluded, (own, *inputs))):
            return random.getrandbits(result.bits)
        for low in range(0, result.bits - format.bits + 1, format.bits):
            if "nsz" in flags and not own >> low & ones(format.bits - 1):
                own ^= random.getrandbits(1) * format.sign_bit << low
        return own

    if run.is_per_lane(inst.reg(0).name) or all(len(cast(Concrete, each).lanes) == 1 for each in sources):
        run.write(inst.reg(0), result.call(varied, result.bits, *sources))


def _result(run: ModelledRun, inst: Instruction) -> Concrete:
    return cast(Concrete, run.read(inst.reg(0).as_use(), run.width(inst.reg(0), 64)))
