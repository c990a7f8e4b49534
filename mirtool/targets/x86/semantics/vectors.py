"""SSE and AVX instructions that move bits without computing: loads, stores, blends, shuffles, inserts and extracts."""

from __future__ import annotations

from functools import partial

from mirtool.ir import Instruction
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State
from mirtool.semantics.value import Value, join

from .encodings import LANE, WIDEST, define, each, padded, write_vector
from .table import SEMANTICS

INTEGER_BITS = {"B": 8, "W": 16, "D": 32, "Q": 64}
_PARTS = {"128": 128, "32X4": 128, "64X2": 128, "32X8": 256, "64X4": 256}
_VEX_REGISTERS = 16

# Constants and moves


@SEMANTICS.family(r"(?:V|AVX[12]?|AVX512_\d+)_SET(0|ALLONES)|(?:AVX512_)?FsFLD0(?:S[HSD]|F128)")
def _constant(filling: str | None) -> Meaning:
    def meaning(state: State, inst: Instruction) -> None:
        value = state.constant(-(filling == "ALLONES"), state.width(inst.reg(0)))
        write_vector(state, inst.operands[0], value, state.machine.has("avx") or inst.opcode.startswith("AVX"))

    return meaning


@SEMANTICS.opcode("VZEROUPPER", "VZEROALL")
def _zero_registers(state: State, inst: Instruction) -> None:
    for number in range(_VEX_REGISTERS):
        low = state.get(f"$xmm{number}", LANE) if inst.opcode == "VZEROUPPER" else state.constant(0, LANE)
        state.put(f"$zmm{number}", padded(low, WIDEST))


def _move_low(element: int, _: int, *sources: Value) -> Value:
    """Into the low element of the first of two sources, or of zeros."""
    low = sources[-1].trunc(element)
    return sources[0].insert(0, low) if len(sources) > 1 else padded(low)


def _move_high(_: int, *sources: Value) -> Value:
    return sources[0].insert(64, sources[1].trunc(64)) if len(sources) > 1 else sources[0].extract(64, 64)


define("MOVAPS MOVAPD MOVDQA MOVDQA32 MOVDQA64", lambda _, value: value, is_aligned=True)
define("MOVNTPS MOVNTPD MOVNTDQ MOVNTDQA", lambda _, value: value, is_aligned=True)
define("MOVUPS MOVUPD MOVDQU MOVDQU8 MOVDQU16 MOVDQU32 MOVDQU64 LDDQU", lambda _, value: value, is_aligned=False)
define("MOVSS MOVDI2PDI MOVDI2SS MOVPDI2DI MOVSS2DI", partial(_move_low, 32), 32)
define("MOVSD MOVLPS MOVLPD MOVQI2PQI MOVPQI2QI MOVZPQILo2PQI", partial(_move_low, 64), 64)
define("MOV64toPQI MOV64toSD MOVPQIto64 MOVSDto64", partial(_move_low, 64), 64)
define("MOVHPS MOVHPD MOVLHPS", _move_high, 64)
define("MOVHLPS", lambda _, first, second: first.insert(0, second.extract(64, 64)))

# Broadcasts, inserts and extracts


def _broadcast(element: int, bits: int, value: Value) -> Value:
    return join([value.trunc(element)] * (bits // element))


def _insert(element: int, _: int, vector: Value, part: Value, index: int) -> Value:
    return vector.insert(index * element % vector.bits, part.trunc(element))


def _extract(element: int, _: int, vector: Value, index: int) -> Value:
    return vector.extract(index * element % vector.bits, element)


def _insert_single(_: int, vector: Value, source: Value, code: int) -> Value:
    """The immediate names the source's element, its place, and the elements to clear. Memory has only one."""
    elements = vector.split(32)
    elements[code >> 4 & 3] = source.extract(32 * (code >> 6) % source.bits, 32)
    return join([element.constant(0) if code >> index & 1 else element for index, element in enumerate(elements)])


def _signs(element: int, _: int, vector: Value) -> Value:
    return join([part.sign() for part in vector.split(element)])


for _letter, _bits in INTEGER_BITS.items():
    define(f"PBROADCAST{_letter} PBROADCAST{_letter}r", partial(_broadcast, _bits), _bits)
    define(f"PINSR{_letter}", partial(_insert, _bits), _bits)
    define(f"PEXTR{_letter}", partial(_extract, _bits), _bits)
for _part, _bits in _PARTS.items():
    define(f"BROADCASTF{_part} BROADCASTI{_part}", partial(_broadcast, _bits), _bits)
    define(f"INSERTF{_part} INSERTI{_part}", partial(_insert, _bits), _bits)
    define(f"EXTRACTF{_part} EXTRACTI{_part}", partial(_extract, _bits), _bits)
define("BROADCASTSS", partial(_broadcast, 32), 32)
define("BROADCASTSD BROADCASTF32X2 BROADCASTI32X2", partial(_broadcast, 64), 64)
define("EXTRACTPS", partial(_extract, 32), 32)
define("INSERTPS", _insert_single, 32)
for _stem, _bits in {"PMOVMSKB": 8, "MOVMSKPS": 32, "MOVMSKPD": 64}.items():
    define(_stem, partial(_signs, _bits))

# Blends and shuffles. Most work on each lane of 128 bits apart.


def _blend(element: int, _: int, first: Value, second: Value, mask: int) -> Value:
    pairs = zip(first.split(element), second.split(element), strict=True)
    return join([pair[mask >> index % 8 & 1] for index, pair in enumerate(pairs)])


def _unpack(element: int, low: int, first: Value, second: Value) -> Value:
    places = range(low, low + LANE // 2, element)
    return join([source.extract(place, element) for place in places for source in (first, second)])


def _pick_four(low: Value, high: Value, code: int) -> Value:
    """Two quarters of each source, by two bits of the immediate each."""
    size = low.bits // 4
    return join([part.extract(size * (code >> 2 * at & 3), size) for at, part in enumerate((low, low, high, high))])


def _permute_four(value: Value, code: int) -> Value:
    return _pick_four(value, value, code)


def _permute_words(low: int, value: Value, code: int) -> Value:
    return value.insert(low, _permute_four(value.extract(low, 64), code))


def _shuffle_doubles(bits: int, even: Value, odd: Value, code: int) -> Value:
    sources = (even, odd)
    return join([sources[at & 1].extract(64 * (at & ~1 | code >> at & 1), 64) for at in range(bits // 64)])


def _duplicate(element: int, which: int, bits: int, value: Value) -> Value:
    return join([value.extract(element * (index & ~1 | which), element) for index in range(bits // element)])


def _permute_lanes(_: int, first: Value, second: Value, code: int) -> Value:
    lanes = first.split(LANE) + second.split(LANE)
    return join([first.constant(0, LANE) if half & 8 else lanes[half & 3] for half in (code, code >> 4)])


def _element_at(table: Value, element: int, index: Value) -> Value:
    """Only the low bits of the index count. A tree of choices keeps one element's poison from the others."""
    choices, position = table.split(element), 0
    while len(choices) > 1:
        bit = index.bit(position)
        choices = [bit.select(odd, even) for even, odd in zip(choices[::2], choices[1::2], strict=True)]
        position += 1
    return choices[0]


def _permute(element: int, _: int, indices: Value, table: Value) -> Value:
    return join([_element_at(table, element, index) for index in indices.split(element)])


def _shuffle_bytes(table: Value, indices: Value) -> Value:
    return join([index.sign().select(0, _element_at(table, 8, index)) for index in indices.split(8)])


def _bytes_from(value: Value, first: int) -> Value:
    """Sixteen bytes. Those outside the value are zero."""
    inside = range(value.bits // 8)
    return join([value.extract(8 * at, 8) if at in inside else value.constant(0, 8) for at in range(first, first + 16)])


for _stems, _bits in {"PBLENDW": 16, "BLENDPS PBLENDD": 32, "BLENDPD": 64}.items():
    define(_stems, partial(_blend, _bits))
for _stem, _bits in {"PBLENDVB": 8, "BLENDVPS": 32, "BLENDVPD": 64}.items():
    define(_stem, each(_bits, lambda first, second, mask: mask.sign().select(second, first)))
for _half, _low in (("L", 0), ("H", 64)):
    for _stems, _bits in {"PUNPCK?BW": 8, "PUNPCK?WD": 16, "PUNPCK?DQ UNPCK?PS": 32, "PUNPCK?QDQ UNPCK?PD": 64}.items():
        define(_stems.replace("?", _half), each(LANE, partial(_unpack, _bits, _low)), element=_bits)
    define(f"PSHUF{_half}W", each(LANE, partial(_permute_words, _low)))
define("SHUFPS", each(LANE, _pick_four))
define("SHUFPD", _shuffle_doubles)
define("PSHUFD", each(LANE, _permute_four))
define("PSHUFB", each(LANE, _shuffle_bytes))
define("MOVSLDUP", partial(_duplicate, 32, 0))
define("MOVSHDUP", partial(_duplicate, 32, 1))
define("MOVDDUP", partial(_duplicate, 64, 0), narrowest_memory_bits=64)
define("PERM2F128 PERM2I128", _permute_lanes)
define("PERMD PERMPS", partial(_permute, 32), element=32)
define("PALIGNR", each(LANE, lambda high, low, count: _bytes_from(low.concat(high), count)))
define("PSRLDQ", each(LANE, _bytes_from))
define("PSLLDQ", each(LANE, lambda value, count: _bytes_from(value, -count)))

# These take their order from an immediate or from a vector.


def _permute_singles(value: Value, order: Value | int) -> Value:
    return _permute_four(value, order) if isinstance(order, int) else _permute(32, LANE, order, value)


def _permute_pairs(bits: int, value: Value, order: Value | int) -> Value:
    if isinstance(order, int):
        return _shuffle_doubles(bits, value, value, order)
    lanes = value.split(LANE)
    return join([_element_at(lanes[at // 2], 64, index.bit(1)) for at, index in enumerate(order.split(64))])


def _permute_quadwords(bits: int, first: Value, second: Value | int) -> Value:
    if isinstance(second, int):
        return join([_permute_four(half, second) for half in first.split(256)])
    return _permute(64, bits, first, second)


define("PERMILPS", each(LANE, _permute_singles), element=32)
define("PERMILPD", _permute_pairs, element=64)
define("PERMQ PERMPD", _permute_quadwords, element=64)
