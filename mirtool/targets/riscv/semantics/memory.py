"""Loads, stores, fences and the A extension. No other thread runs, so a store-conditional always succeeds."""

from __future__ import annotations

from collections.abc import Callable

from mirtool.ir import Instruction, Intrinsic
from mirtool.semantics.generic.memory import UPDATES, announced_load, announced_store
from mirtool.semantics.generic.operands import require
from mirtool.semantics.ordering import Order
from mirtool.semantics.registry import Meaning
from mirtool.semantics.state import State, UnsupportedError, immediate
from mirtool.semantics.value import Value
from mirtool.targets.riscv.atomics import MASKED_INTRINSIC

from .operands import SEMANTICS, XLEN, get, offset, put, put_float

_BYTES = {"B": 1, "H": 2, "W": 4, "D": 8}
_GENERIC_NAMES = {"SWAP": "XCHG", "MINU": "UMIN", "MAXU": "UMAX"}
_SUFFIX = r"(?:_(AQ|RL|AQRL))?"
_ORDERINGS = {None: "monotonic", "AQ": "acquire", "RL": "release", "AQRL": "seq_cst"}
_ORDERING_CODES = {2: "monotonic", 4: "acquire", 5: "release", 6: "acq_rel", 7: "seq_cst"}
_READS, _WRITES = 2, 1  # in a fence's two sets
_FENCES = {(_READS, _READS | _WRITES): "acquire", (_READS | _WRITES, _WRITES): "release", (3, 3): "seq_cst"}


def _address(state: State, inst: Instruction) -> Value:
    return get(state, inst.operands[1]) + offset(state, inst.operands[2])


@SEMANTICS.family(r"()L([BHWD])(U?)")
@SEMANTICS.family(r"(F)L([WD])()")
def load(is_float: str, size: str, unsigned: str) -> Meaning:
    count = _BYTES[size]

    def meaning(state: State, inst: Instruction) -> None:
        value = announced_load(state, inst, _address(state, inst), count, 0, None)
        if is_float:
            put_float(state, inst.reg(0), value)
        else:
            put(state, inst.operands[0], value.zext(XLEN) if unsigned else value)

    return meaning


@SEMANTICS.family(r"S([BHWD])")
@SEMANTICS.family(r"FS([WD])")
def store(size: str) -> Meaning:
    bits = 8 * _BYTES[size]
    return lambda state, inst: announced_store(
        state, inst, _address(state, inst), state.read(inst.operands[0], bits), 0, None
    )


@SEMANTICS.opcode("FENCE")
def fence(state: State, inst: Instruction) -> None:
    sets = immediate(inst, 0), immediate(inst, 1)
    require(sets in _FENCES, "no ordering of LLVM's stands for this fence")
    state.effect("fence", [], order=Order((_FENCES[sets],)))


@SEMANTICS.opcode("MEMBARRIER")
def compiler_barrier(state: State, inst: Instruction) -> None:
    state.effect("fence", [], order=Order(("seq_cst",), "singlethread"))


@SEMANTICS.opcode("FENCE_TSO")
def total_store_order_fence(state: State, inst: Instruction) -> None:
    state.effect("fence", [], order=Order(("acq_rel",)))


def _announce(state: State, inst: Instruction, action: str, ordering: str, values: list[Value]) -> None:
    """The memory operand has the order that was asked for. It counts only if the instruction gives that much."""
    given = Order(("seq_cst" if state.machine.has("ztso") else ordering,))
    asked = Order.of_access(inst.memory[0]) if inst.memory else None
    is_volatile = any("volatile" in access.flags for access in inst.memory)
    order = asked if asked and given.covers(asked._replace(orderings=asked.orderings[:1])) else given
    state.effect(f"volatile {action}" if is_volatile else action, values, state.active(), order)


def _update(state: State, inst: Instruction, address: Value, bits: int, change: Callable[[Value], Value]) -> None:
    """The first result is the old value. Any others are scratch registers."""
    old = state.load(address, bits // 8)
    state.store(address, change(old))
    for scratch in inst.operands[1 : inst.info.def_count]:
        put(state, scratch, state.arbitrary(XLEN))
    put(state, inst.operands[0], old)


def _read_modify_write(state: State, inst: Instruction, name: str, ordering: str, address: Value, given: Value) -> None:
    name = _GENERIC_NAMES.get(name, name)
    _announce(state, inst, f"atomicrmw_{name.lower()}", ordering, [address, given])
    _update(state, inst, address, given.bits, lambda old: UPDATES[name](old, given))


@SEMANTICS.family(rf"AMO(SWAP|ADD|AND|OR|XOR|MINU?|MAXU?)_([WD]){_SUFFIX}")
def atomic_operation(name: str, size: str, suffix: str | None) -> Meaning:
    def meaning(state: State, inst: Instruction) -> None:
        given, address = (get(state, operand) for operand in inst.operands[1:3])
        _read_modify_write(state, inst, name, _ORDERINGS[suffix], address, given.trunc(8 * _BYTES[size]))

    return meaning


@SEMANTICS.family(rf"LR_([WD]){_SUFFIX}")
def load_reserved(size: str, suffix: str | None) -> Meaning:
    def meaning(state: State, inst: Instruction) -> None:
        address = get(state, inst.operands[1])
        _announce(state, inst, f"reserving load of {8 * _BYTES[size]} bits", _ORDERINGS[suffix], [address])
        put(state, inst.operands[0], state.load(address, _BYTES[size]))

    return meaning


@SEMANTICS.family(rf"SC_([WD]){_SUFFIX}")
def store_conditional(size: str, suffix: str | None) -> Meaning:
    def meaning(state: State, inst: Instruction) -> None:
        value, address = get(state, inst.operands[1]).trunc(8 * _BYTES[size]), get(state, inst.operands[2])
        _announce(state, inst, f"conditional store of {value.bits} bits", _ORDERINGS[suffix], [address, value])
        state.store(address, value)
        # Asked of the state, so that no analysis takes the success for granted.
        put(state, inst.operands[0], state.load(address, _BYTES[size]).ne(value).zext(XLEN))

    return meaning


# The pseudos that become loops of LR and SC. The last operand is the ordering.


def _loop_operands(state: State, inst: Instruction) -> tuple[str, list[Value]]:
    last = len(inst.info.operands) - 1
    require(immediate(inst, last) in _ORDERING_CODES)
    values = [get(state, operand) for operand in inst.operands[inst.info.def_count : last]]
    return _ORDERING_CODES[immediate(inst, last)], values


@SEMANTICS.family(r"PseudoAtomic(?:Load)?(Swap|Add|Sub|And|Or|Xor|Nand)(32|64)")
@SEMANTICS.family(r"PseudoAtomicLoad(U?Min|U?Max)(64)")
def atomic_loop(name: str, bits: str) -> Meaning:
    def meaning(state: State, inst: Instruction) -> None:
        ordering, (address, given) = _loop_operands(state, inst)
        _read_modify_write(state, inst, name.upper(), ordering, address, given.trunc(int(bits)))

    return meaning


@SEMANTICS.family(r"PseudoCmpXchg(32|64)")
def compare_and_exchange(width: str) -> Meaning:
    """The loop compares whole registers, so a word that is expected must come sign-extended."""
    bits = int(width)

    def meaning(state: State, inst: Instruction) -> None:
        ordering, (address, expected, new) = _loop_operands(state, inst)
        _announce(state, inst, "atomic_cmpxchg", ordering, [address, expected.trunc(bits), new.trunc(bits)])
        _update(state, inst, address, bits, lambda old: old.sext(XLEN).eq(expected).select(new.trunc(bits), old))

    return meaning


def _merged(old: Value, new: Value, mask: Value) -> Value:
    return old ^ ((old ^ new.trunc(32)) & mask.trunc(32))


def _masked_compare_and_exchange(state: State, inst: Instruction, ordering: str, values: list[Value]) -> None:
    address, expected, new, mask = values
    _announce(state, inst, "masked atomic_cmpxchg", ordering, values)
    _update(
        state, inst, address, 32, lambda old: (old.sext(XLEN) & mask).eq(expected).select(_merged(old, new, mask), old)
    )


def _masked(name: str, state: State, inst: Instruction, ordering: str, values: list[Value]) -> None:
    """On a field of a word. The signed extremes are also told how far its sign lies below the register's top."""
    require(len(values) == 3 + (name in ("CMPXCHG", "MIN", "MAX")))
    if name == "CMPXCHG":
        _masked_compare_and_exchange(state, inst, ordering, values)
        return
    address, given, mask, *distances = values

    def change(old: Value) -> Value:
        field = old.sext(XLEN) & mask if name.endswith(("MIN", "MAX")) else old.sext(XLEN)
        for distance in distances:
            field = field.shl(distance & 63).ashr(distance & 63)
        return _merged(old, UPDATES[name](field, given), mask)

    _announce(state, inst, f"masked atomicrmw_{name.lower()}", ordering, values)
    _update(state, inst, address, 32, change)


@SEMANTICS.family(r"PseudoMasked(?:Atomic(?:Load)?)?(CmpXchg|Swap|Add|Sub|Nand|U?Min|U?Max)32")
def masked_atomic_loop(spelling: str) -> Meaning:
    name = _GENERIC_NAMES.get(spelling.upper(), spelling.upper())
    return lambda state, inst: _masked(name, state, inst, *_loop_operands(state, inst))


@SEMANTICS.opcode("G_INTRINSIC_W_SIDE_EFFECTS")
def intrinsic(state: State, inst: Instruction) -> None:
    """The masked loops, before they are selected."""
    called = inst.operands[len(inst.defs)]
    found = MASKED_INTRINSIC.fullmatch(called.name) if isinstance(called, Intrinsic) else None
    if found is None:
        raise UnsupportedError(f"{called} is not modelled")
    code = immediate(inst, len(inst.operands) - 1)
    require(len(inst.defs) == 1 and code in _ORDERING_CODES)
    values = [get(state, operand) for operand in inst.operands[2:-1]]
    _masked(found[1].upper(), state, inst, _ORDERING_CODES[code], values)
