"""Short copies and fills of a known length become loads and stores."""

from __future__ import annotations

from mirtool.ir import MemoryOperand, Pointer, Scalar, Type, Vector
from mirtool.transform.accesses import alignment_of, is_simple, part_of
from mirtool.transform.combiner import Combiner
from mirtool.transform.rewrite import rule

_MAX_FORCED_PIECES = 256  # a longer G_MEMCPY_INLINE is left to the legalizer


def _max_pieces(at: Combiner) -> int:
    """How many stores are better than the call."""
    if at.opcode == "G_MEMCPY_INLINE":
        return _MAX_FORCED_PIECES
    attributes = at.function.ir.attributes
    if "minsize" in attributes:
        return 1
    if not at.costs.pairs_stores or "optsize" in attributes:
        return 2
    return 4 if at.opcode == "G_MEMMOVE" else 8


def _widest_access(at: Combiner) -> int:
    """In bytes. A vector register serves only where the function may use those."""
    if at.costs.vector_bytes and "noimplicitfloat" not in at.function.ir.attributes:
        return at.costs.vector_bytes
    return at.machine.pointer_bits() // 8


def _pieces(at: Combiner, length: str, pointers: list[str], widest: int) -> list[tuple[int, int]] | None:
    """The offset and size of each access. The last may overlap the one before it."""
    total, accesses = at.constant(length), at.inst.memory
    if total is None or len(accesses) != len(pointers) or not all(map(is_simple, accesses)):
        return None
    if not at.machine.has_tables or any(_is_special(at, pointer) for pointer in pointers):
        return None
    may_overlap = at.costs.allows_misaligned
    size = widest if may_overlap else min(widest, *(alignment_of(at.function, access) for access in accesses))
    pieces: list[tuple[int, int]] = []
    done, limit = 0, _max_pieces(at)
    while done < total and len(pieces) < limit:
        left = total - done
        if left >= size:
            pieces.append((done, size))
            done += size
        elif may_overlap and pieces and left > size // 2:
            pieces.append((total - size, size))
            done = total
        else:
            size //= 2
    return pieces if done == total else None


def _is_special(at: Combiner, pointer: str) -> bool:
    """A buffer descriptor is no plain address."""
    return not isinstance(at.type_of(pointer), Pointer) or at.width_of(pointer) > 64


def _access(at: Combiner, stores: bool) -> MemoryOperand | None:
    return next((access for access in at.inst.memory if (access.stores, access.loads) == (stores, not stores)), None)


def _store(at: Combiner, value: str, target: str, access: MemoryOperand, offset: int) -> None:
    memory = part_of(at.function, access, offset, at.type_of(value))
    at.emit_into("G_STORE", [], value, at.offset_pointer(target, offset), memory=[memory])


@rule("G_MEMCPY", "G_MEMCPY_INLINE", "G_MEMMOVE")
def inline_copy(at: Combiner, target: str, source: str, length: str, *_tail_call: object) -> tuple[()] | None:
    """A short copy is a load and a store for each piece. A move loads them all first."""
    written, read = _access(at, stores=True), _access(at, stores=False)
    pieces = _pieces(at, length, [target, source], _widest_access(at))
    if pieces is None or written is None or read is None:
        return None
    for batch in [pieces] if at.opcode == "G_MEMMOVE" else [[piece] for piece in pieces]:
        values = {}
        for offset, size in batch:
            memory = part_of(at.function, read, offset, Scalar(8 * size))
            values[offset] = at.emit("G_LOAD", at.offset_pointer(source, offset), type=memory.type, memory=[memory])
        for offset, value in values.items():
            _store(at, value, target, written, offset)
    return ()


@rule("G_MEMSET")
def inline_fill(at: Combiner, target: str, byte: str, length: str, *_tail_call: object) -> tuple[()] | None:
    """A short fill is a store of the repeated byte for each piece."""
    written, widest = _access(at, stores=True), _widest_access(at)
    if (at.constant(length) or 0) < 32:
        widest = min(widest, 8)  # too short to pay for setting up a vector
    pieces = _pieces(at, length, [target], widest)
    if pieces is None or written is None or at.type_of(byte) != Scalar(8):
        return None
    values = _repeated(at, byte, sorted({size for _, size in pieces}, reverse=True))
    for offset, size in pieces:
        _store(at, values[size], target, written, offset)
    return ()


def _repeated(at: Combiner, byte: str, sizes: list[int]) -> dict[int, str]:
    """The byte repeated to each size, given largest first."""
    known, values = at.constant(byte), {}
    word = None
    for size in sizes:
        type: Type = Scalar(8 * min(size, 8))
        spread = int.from_bytes(b"\1" * min(size, 8))
        if known is not None:
            value = at.make_constant(known * spread, type)
        elif size == 1:
            value = byte
        else:
            word = word or at.emit("G_MUL", at.emit("G_ZEXT", byte, type=type), spread)
            value = at.resize(word, at.function.bits(type))
        values[size] = at.merge([value, value], Vector(2, Scalar(64))) if size == 16 else value
    return values
