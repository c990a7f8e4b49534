"""What instruction selection takes on RISC-V 64, without the vector extension's registers.

Integers live in 64-bit registers, floats in those of the formats that the CPU has, and vectors dissolve into scalars.
What has no instruction becomes a library call.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from mirtool.ir import (
    Builder,
    ConstantRef,
    Function,
    Imm,
    Intrinsic,
    JumpTableRef,
    LiveIn,
    MemoryOperand,
    Pointer,
    Predicate,
    PseudoSource,
    Scalar,
    Type,
    TypedInt,
    Vector,
)
from mirtool.machine import Machine
from mirtool.passes.legalize.calls import emit_call, record_calls, require_free_registers
from mirtool.passes.legalize.library import LIBM, ROUNDING_TO_INTEGERS
from mirtool.passes.legalize.lower_integers import count_of_nonzero
from mirtool.passes.legalize.site import StepSite
from mirtool.semantics.abi import abi_of
from mirtool.semantics.registry import INTRINSIC_OPCODES
from mirtool.semantics.value import ones, signed
from mirtool.transform.accesses import part_of, size_of
from mirtool.transform.emitter import Emitter
from mirtool.transform.policy import (
    S8,
    S16,
    S32,
    S64,
    S128,
    Action,
    Clause,
    Policy,
    Query,
    Step,
    accept,
    custom,
    fit,
    legal,
    libcall,
    lower,
    only,
    scalarize,
    up_to,
    when,
    widen_half,
)
from mirtool.transform.powers_of_two import trailing_zeros
from mirtool.transform.rewrite import IN_PLACE, Replacement

from .atomics import update_within_word

P0 = Pointer(0)
# These read the low 32 bits of each source, and sign-extend their result.
_WORD_FORMS = {
    "G_SHL": "G_SLLW",
    "G_LSHR": "G_SRLW",
    "G_ASHR": "G_SRAW",
    "G_ROTL": "G_ROLW",
    "G_ROTR": "G_RORW",
    "G_SDIV": "G_DIVW",
    "G_UDIV": "G_DIVUW",
    "G_UREM": "G_REMUW",
    "G_CTLZ": "G_CLZW",
    "G_CTTZ": "G_CTZW",
}
_EXTENSION_FOR_SHIFT = {"G_SHL": "G_ANYEXT", "G_LSHR": "G_ZEXT", "G_ASHR": "G_SEXT"}
_AMOUNT_BITS = 5

_ALWAYS_LOWERED = """
    G_UADDO G_USUBO G_SADDO G_SSUBO G_UADDE G_USUBE G_SADDE G_SSUBE G_UMULO G_SMULO
    G_UADDSAT G_USUBSAT G_SADDSAT G_SSUBSAT G_USHLSAT G_SSHLSAT G_SDIVREM G_UDIVREM
    G_FSHL G_FSHR G_BITREVERSE G_SCMP G_UCMP G_ABDS G_ABDU G_SBFX G_UBFX
"""
_FEATURES = {S16: "zfh", S32: "f", S64: "d"}
_ARITHMETIC = ("G_FADD", "G_FSUB", "G_FMUL", "G_FDIV")
_INSTRUCTIONS = (*_ARITHMETIC, "G_FMA", "G_FSQRT", "G_FMINNUM", "G_FMAXNUM", "G_FMINIMUMNUM", "G_FMAXIMUMNUM")
_TOWARDS_ZERO = Imm(1)
_UPDATES = ("XCHG", "ADD", "AND", "OR", "XOR", "MIN", "MAX", "UMIN", "UMAX")
_LOWERED = """
    G_EXTRACT_VECTOR_ELT G_INSERT_VECTOR_ELT G_SHUFFLE_VECTOR G_EXTRACT_SUBVECTOR G_INSERT_SUBVECTOR
    G_BUILD_VECTOR_TRUNC G_BITCAST G_EXTRACT G_INSERT
"""
_TABLE_ENTRIES = {"custom32": S32, "label-difference32": S32, "block-address": S64}
_SLOT = 8
_LONGEST_INLINE = 4


def policy(machine: Machine) -> Policy:
    rules = Policy()
    for add_rules in (_integer_rules, _float_rules, _memory_rules, _shape_rules, _control_rules):
        add_rules(rules, machine)
    rules.emit_call = emit_call
    rules.finally_run += [require_free_registers, record_calls, pool_long_constants]
    return rules


# Shorthands


def for_scalars(policy: Policy, *opcodes: str) -> Callable[..., None]:
    """Like `Policy.on`. Fixed vectors go element by element first, and scalable ones get no answer."""

    def add(*clauses: Clause) -> None:
        policy.on(*opcodes)(scalarize(), *(when(_has_no_vector, clause) for clause in clauses))

    return add


def _has_no_vector(query: Query) -> bool:
    return not any(isinstance(type, Vector) for type in query.types)


def is_fixed(query: Query) -> bool:
    return not any(isinstance(type, Vector) and type.scalable for type in query.types)


def provided(has_feature: bool, clause: Clause) -> Clause:
    return clause if has_feature else lambda query: None


# Integers. A 32-bit operation that has a word instruction of its own becomes that.


def _integer_rules(policy: Policy, machine: Machine) -> None:
    on = partial(for_scalars, policy)
    multiplies, divides, zbb = map(machine.has, ("zmmul", "m", "zbb"))
    permutes = zbb or machine.has("zbkb")
    as_word = only(custom(_word_form), S32)

    on(*_WORD_FORMS.values())(legal(S64))
    on("G_CONSTANT")(legal(S64, P0), fit(64))
    on("G_IMPLICIT_DEF", "G_FREEZE", "G_CONSTANT_FOLD_BARRIER", "G_PHI")(legal(S32, S64, P0), fit(64))
    on("G_SELECT")(legal((S32, S64), (S64, S64), (P0, S64)), only(fit(64, index=1), S32, S64, P0), fit(64))
    on("G_ADD", "G_SUB")(legal(S64), only(custom(_word_sum), S32), fit(64))
    on("G_AND", "G_OR", "G_XOR")(legal(S64), fit(64))
    on("G_SHL", "G_LSHR", "G_ASHR")(legal((S64, S64)), only(custom(_word_shift), S32), fit(64), fit(64, index=1))
    on("G_ICMP")(
        legal((S64, S64), (S64, P0)),
        when(lambda query: query.types[1] == S32, custom(_word_comparison)),
        fit(64, index=1),
        fit(64),
    )

    on("G_TRUNC")(up_to(64, accept, index=1), fit(64, index=1))
    on("G_ZEXT", "G_SEXT", "G_ANYEXT")(legal((S64, S32), (S64, S16), (S32, S16)), fit(64))
    on("G_SEXT_INREG")(only(custom(_extend_in_place), S64), fit(64))
    on("G_ASSERT_SEXT", "G_ASSERT_ZEXT", "G_ASSERT_ALIGN")(legal(S32, S64, P0), custom(lambda at, value, _: value))

    on("G_MUL")(provided(multiplies, legal(S64)), provided(not multiplies, only(libcall, S64, S128)), fit(64))
    on("G_SMULH", "G_UMULH")(provided(multiplies, legal(S64)), lower)
    on("G_SDIV", "G_UDIV", "G_UREM")(provided(divides, as_word))
    on("G_SDIV", "G_UDIV", "G_UREM", "G_SREM")(
        provided(divides, legal(S64)), only(libcall, S64, S128), up_to(128, fit(64, 128))
    )

    on("G_SMIN", "G_SMAX", "G_UMIN", "G_UMAX")(provided(zbb, legal(S64)), provided(zbb, up_to(64, fit(64))), lower)
    on("G_ABS")(provided(zbb, up_to(64, custom(_larger_of_both_signs))), lower)
    on("G_BSWAP")(provided(permutes, legal(S64)), provided(permutes, up_to(64, fit(64))), lower)
    on("G_ROTL", "G_ROTR")(
        provided(permutes, legal((S64, S64))),
        provided(permutes, as_word),
        provided(permutes, only(fit(64, index=1), S64)),
        lower,
    )
    if zbb:
        on("G_CTLZ", "G_CTTZ")(when(lambda query: query.types[1] == S32, custom(_word_form)))
        on("G_CTLZ", "G_CTTZ", "G_CTPOP")(legal((S64, S64)), fit(64, index=1), fit(64))
        on("G_CTLZ_ZERO_UNDEF", "G_CTTZ_ZERO_UNDEF")(custom(count_of_nonzero))
    else:
        counts = "G_CTLZ", "G_CTTZ", "G_CTPOP", "G_CTLZ_ZERO_UNDEF", "G_CTTZ_ZERO_UNDEF"
        on(*counts)(up_to(64, lower, index=1), fit(64, index=1))
    on("G_UMULO", "G_SMULO")(up_to(32, fit(64)))
    on(*_ALWAYS_LOWERED.split())(lower)


def _word_form(at: StepSite, *sources: str) -> str:
    wide = [at.resize(each, 64, "G_ZEXT" if at.width_of(each) < _AMOUNT_BITS else "G_ANYEXT") for each in sources]
    return at.resize(at.emit(_WORD_FORMS[at.opcode], *wide), at.width, "G_ZEXT")


def _word_sum(at: StepSite, left: str, right: str) -> str:
    """The extension costs nothing, since `addw` and `subw` include it, and later ones become redundant."""
    total = at.emit(at.opcode, at.resize(left, 64), at.resize(right, 64))
    return at.resize(at.emit("G_SEXT_INREG", total, Imm(32)), 32)


def _word_shift(at: StepSite, value: str, amount: str) -> str:
    """The selector finds the word instruction for a constant amount by itself, and better ones too."""
    known = at.constant(amount)
    if known is None:
        return _word_form(at, value, amount)
    return at.resize(at.emit(at.opcode, at.resize(value, 64, _EXTENSION_FOR_SHIFT[at.opcode]), known), 32)


def _word_comparison(at: StepSite, predicate: Predicate, left: str, right: str) -> str:
    """Sign extension keeps the unsigned order too, and is the cheaper one."""
    answer = at.compare(predicate.name, at.resize(left, 64, "G_SEXT"), at.resize(right, 64, "G_SEXT"), S64)
    return at.resize(answer, at.width, "G_ZEXT")


def _extend_in_place(at: StepSite, value: str, bits: Imm) -> Replacement:
    if bits.value == 32 or (bits.value in (8, 16) and at.machine.has("zbb")):
        return IN_PLACE
    amount = at.make_constant(64 - bits.value, S64)
    return at.emit("G_ASHR", at.emit("G_SHL", value, amount), amount)


def _larger_of_both_signs(at: StepSite, value: str) -> str:
    wide = at.resize(value, 64, "G_SEXT")
    return at.resize(at.emit("G_SMAX", wide, at.emit("G_SUB", 0, wide)), at.width)


# Floats


def _float_rules(policy: Policy, machine: Machine) -> None:
    on = partial(for_scalars, policy)
    native = [type for type, feature in _FEATURES.items() if machine.has(feature)]
    convertible = {*native, S16} if machine.has("zfhmin") else set(native)

    def reads_native(query: Query) -> bool:
        return query.types[1] in native

    on(*_INSTRUCTIONS)(legal(*native))
    on("G_FMA")(widen_half(S64))  # in single precision the sum would be rounded twice
    on(*_ARITHMETIC, *LIBM, "G_FPOWI", "G_FLDEXP")(widen_half(S32), libcall)
    on("G_FFREXP", "G_FMODF")(widen_half(S32), libcall)
    on(*ROUNDING_TO_INTEGERS)(only(custom(_round_to_long), S32), widen_half(S32, 1), only(libcall, S64))
    on("G_FSINCOS")(lower)
    on("G_FNEG", "G_FABS", "G_FCONSTANT")(legal(*native), lower)
    on("G_FCOPYSIGN")(legal(*((value, sign) for value in native for sign in native)), lower)
    on("G_FCANONICALIZE")(legal(*native))
    on("G_FMINIMUM", "G_FMAXIMUM", "G_FMAD", "G_FPTOSI_SAT", "G_FPTOUI_SAT")(lower)

    on("G_FCMP")(legal(*((S64, type) for type in native)), when(reads_native, fit(64)), widen_half(S32, 1), libcall)
    on("G_FCLASS")(legal(*((S64, type) for type in native)))
    on("G_IS_FPCLASS")(when(reads_native, custom(_classify)), lower)

    on("G_FPEXT", "G_FPTRUNC")(legal(*((new, old) for new in convertible for old in convertible)))
    on("G_FPEXT")(when(lambda query: query.types[1] == S16 and query.types[0] != S32, custom(_through_single)), libcall)
    on("G_FPTRUNC")(libcall)
    on("G_FCVT_W_RV64", "G_FCVT_WU_RV64")(legal(*((S64, type) for type in native)))
    on("G_FPTOSI", "G_FPTOUI")(
        legal(*((S64, type) for type in native)),
        when(reads_native, up_to(32, custom(_convert_to_word))),
        widen_half(S32, 1),
        up_to(128, fit(32, 64, 128)),
        libcall,
    )
    on("G_SITOFP", "G_UITOFP")(
        legal(*((type, S64) for type in native)),
        only(up_to(64, fit(64, index=1), index=1), *native),
        widen_half(S32),  # exact for every integer that does not overflow a half
        up_to(128, fit(32, 64, 128, index=1), index=1),
        libcall,
    )


def _convert_to_word(at: StepSite, value: str) -> str:
    opcode = "G_FCVT_W_RV64" if at.opcode == "G_FPTOSI" else "G_FCVT_WU_RV64"
    return at.resize(at.emit(opcode, value, _TOWARDS_ZERO, type=S64), at.width)


def _round_to_long(at: StepSite, value: str) -> str:
    return at.resize(at.emit(at.opcode, value, type=S64), at.width)


def _through_single(at: StepSite, half: str) -> str:
    return at.emit("G_FPEXT", at.emit("G_FPEXT", half, type=S32), type=at.type)


def _classify(at: StepSite, value: str, classes: Imm) -> str:
    """`fclass` numbers the classes in LLVM's order, but with the two kinds of NaN last instead of first."""
    mask = (classes.value >> 2 & 0xFF) | (classes.value & 3) << 8
    return at.compare("ne", at.emit("G_AND", at.emit("G_FCLASS", value, type=S64), mask), 0, at.type)


# Pointers, loads, stores and atomics


def _memory_rules(policy: Policy, machine: Machine) -> None:
    on = partial(for_scalars, policy)
    on("G_FRAME_INDEX", "G_GLOBAL_VALUE", "G_JUMP_TABLE", "G_CONSTANT_POOL", "G_BLOCK_ADDR")(legal(P0))
    on("G_PTR_ADD", "G_PTRMASK", "G_INTTOPTR")(legal((P0, S64)), only(fit(64, index=1), P0))
    on("G_PTRTOINT")(legal((S64, P0)), fit(64))

    # A whole s16 or s32 stays as it is, because it may be a float.
    on("G_LOAD", "G_STORE")(when(_fills_its_register, only(when(_is_one_access, accept), S16, S32, P0)))
    # A byte is stored from an s16. Without that truncation, llc may leave a float's low byte in a float register.
    on("G_STORE")(when(_is_one_access, legal(S16)), when(_is_one_access, only(fit(16), S8)))
    on("G_LOAD", "G_STORE", "G_SEXTLOAD", "G_ZEXTLOAD")(
        when(_is_one_access, legal(S64)), when(_is_plain_memory, fit(64)), when(_is_plain_memory, lower)
    )
    on("G_MEMCPY", "G_MEMMOVE", "G_MEMSET")(only(libcall, P0))
    on("G_MEMCPY_INLINE")(only(custom(_copy_without_call), (P0, P0)))

    on("G_ATOMIC_CMPXCHG_WITH_SUCCESS")(lower)
    if machine.has("zaamo"):
        on(*(f"G_ATOMICRMW_{name}" for name in _UPDATES))(when(_is_word_or_double, custom(_in_whole_registers)))
        on("G_ATOMICRMW_SUB")(custom(_add_negated))
    if machine.has("zalrsc"):
        on("G_ATOMIC_CMPXCHG", "G_ATOMICRMW_NAND")(when(_is_word_or_double, custom(_in_whole_registers)))
    if machine.has("zaamo") and machine.has("zalrsc"):
        updates = (f"G_ATOMICRMW_{name}" for name in (*_UPDATES, "NAND"))
        on("G_ATOMIC_CMPXCHG", *updates)(when(_is_one_access, custom(update_within_word)))


def _is_plain_memory(query: Query) -> bool:
    return query.types[1] == P0 and len(query.accesses) == 1


def _fills_its_register(query: Query) -> bool:
    return _is_plain_memory(query) and query.accesses[0].bits == query.bits()


def _is_one_access(query: Query) -> bool:
    if not _is_plain_memory(query):
        return False
    bits, alignment, is_atomic = query.accesses[0]
    any_address = query.machine.has("unaligned-scalar-mem") and not is_atomic
    return bits in (8, 16, 32, 64) and (any_address or 8 * alignment >= bits)


def _is_word_or_double(query: Query) -> bool:
    return _is_one_access(query) and query.accesses[0].bits >= 32


def _add_negated(at: StepSite, pointer: str, amount: str) -> str:
    return at.emit("G_ATOMICRMW_ADD", pointer, at.emit("G_SUB", 0, amount), type=at.type, memory=at.inst.memory)


def _in_whole_registers(at: StepSite, pointer: str, *values: str) -> Replacement:
    """`lr.w` sign-extends what it loads, and a loop compares all 64 bits with the expected value."""
    if at.type == S64:
        return IN_PLACE
    if at.type == P0:
        words = [at.emit("G_PTRTOINT", value, type=S64) for value in values]
    else:
        words = [*(at.resize(expected, 64, "G_SEXT") for expected in values[:-1]), at.resize(values[-1], 64)]
    old = at.emit(at.opcode, pointer, *words, type=S64, memory=at.inst.memory)
    return at.emit("G_INTTOPTR", old, type=P0) if at.type == P0 else at.resize(old, at.width)


def _copy_without_call(at: StepSite, target: str, source: str, length: str) -> Replacement:
    total = at.constant(length)
    written, read = ([access for access in at.inst.memory if access.stores is stores] for stores in (True, False))
    if total is None or len(written) != 1 or len(read) != 1:
        return None
    for offset in range(0, total, 8):
        type = Scalar(8 * min(8, total - offset))
        load, store = (part_of(at.function, access, offset, type) for access in (*read, *written))
        value = at.emit("G_LOAD", at.offset_pointer(source, offset), type=type, memory=[load])
        at.emit_into("G_STORE", [], value, at.offset_pointer(target, offset), memory=[store])
    return ()


# Vectors and values in pieces


def _shape_rules(policy: Policy, machine: Machine) -> None:
    reductions = [name for name in machine.opcode_names() if name.startswith("G_VECREDUCE_")]
    policy.on(*_LOWERED.split(), *reductions)(when(is_fixed, lower))
    policy.on("G_MERGE_VALUES")(_in_words(0))
    policy.on("G_UNMERGE_VALUES")(_in_words(1), scalarize())


def _in_words(whole: int) -> Clause:
    """Parts that are no whole words are shifted into words, or out of them."""

    def clause(query: Query) -> Step | None:
        if not isinstance(query.types[whole], Scalar) or query.bits(1 - whole) == 64:
            return None
        return Step(Action.LOWER) if query.bits(whole) == 64 else Step(Action.WIDEN, 1, S64)

    return clause


# Branches, jump tables, the stack pointer, variable arguments and intrinsics


def _control_rules(policy: Policy, machine: Machine) -> None:
    on = policy.on
    on("G_BR", "G_FENCE", "G_TRAP", "G_DEBUGTRAP", "G_INVOKE_REGION_START")(accept)
    on("G_BRCOND")(legal(S64), fit(64))
    on("G_BRINDIRECT")(legal(P0))
    on("G_BRJT")(only(custom(_jump_through_table), P0))
    on("G_STACKSAVE", "G_STACKRESTORE", "G_DYN_STACKALLOC")(only(lower, P0))
    on("G_VASTART")(only(custom(_start_arguments), P0))
    on("G_VAARG")(custom(_next_argument))
    on("G_PREFETCH")(custom(lambda at, *_: ()))
    on(*INTRINSIC_OPCODES)(custom(_intrinsic))


def _load(at: StepSite, address: str, type: Type, align: int | None = None) -> str:
    return at.emit("G_LOAD", address, type=type, memory=[MemoryOperand(True, False, type, align=align)])


def _store(at: StepSite, value: str, address: str) -> tuple[()]:
    at.emit_into("G_STORE", [], value, address, memory=[MemoryOperand(False, True, at.type_of(value))])
    return ()


def _jump_through_table(at: StepSite, table: str, _which: JumpTableRef, index: str) -> Replacement:
    kind = str(at.function.header.mapping("jumpTable").get("kind"))
    entry = _TABLE_ENTRIES.get(kind)
    if entry is None:
        return None
    offset = at.emit("G_SHL", at.resize(index, 64, "G_ZEXT"), size_of(at.function, entry).bit_length() - 1)
    access = MemoryOperand(True, False, entry, PseudoSource("jump-table"))
    load = "G_LOAD" if entry == S64 else "G_SEXTLOAD"
    word = at.emit(load, at.emit("G_PTR_ADD", table, offset), type=S64, memory=[access])
    is_relative = kind == "label-difference32"
    target = at.emit("G_PTR_ADD", table, word) if is_relative else at.emit("G_INTTOPTR", word, type=P0)
    at.emit_into("G_BRINDIRECT", [], target)
    return ()


def _start_arguments(at: StepSite, cursor: str) -> Replacement:
    """The first variable argument is in the registers' save area, or else after the named ones on the stack.

    `varArgsFrameIndex` cannot tell: llc numbers fixed objects backwards each time that it reads and writes them.
    """
    fixed = [each for each in at.function.frame.objects if each.ref.fixed]
    saved = [each for each in fixed if each.offset < 0 and each.offset + each.size == 0]
    first = max(saved or fixed, key=lambda each: each.offset, default=None)
    return None if first is None else _store(at, at.emit("G_FRAME_INDEX", first.ref, type=P0), cursor)


def _next_argument(at: StepSite, cursor: str, alignment: Imm) -> str | None:
    size = size_of(at.function, at.type)
    if size > 2 * _SLOT:
        return None
    most = abi_of(at.function).full_convention(at.function, "").stack_alignment
    address, align = _load(at, cursor, P0), max(_SLOT, min(alignment.value, most))
    if align > _SLOT:
        address = at.emit("G_PTRMASK", at.offset_pointer(address, align - 1), at.make_constant(-align, S64))
    _store(at, at.offset_pointer(address, size + -size % _SLOT), cursor)
    return _load(at, address, at.type, align)


def _frame_address(at: StepSite, depth: int) -> str:
    """Below each frame's address are its return address, and then its caller's frame address."""
    at.function.frame.set_info("isFrameAddressTaken", "true")
    address = at.emit("COPY", "$x8", type=P0)
    for _ in range(depth):
        address = _load(at, at.offset_pointer(address, -2 * _SLOT), P0)
    return address


def _return_address(at: StepSite, depth: int) -> str:
    at.function.frame.set_info("isReturnAddressTaken", "true")
    if depth:
        return _load(at, at.offset_pointer(_frame_address(at, depth), -_SLOT), P0)
    entry, address = at.function.blocks[0], at.new(P0)
    entry.set_liveins(dict.fromkeys([*entry.liveins, LiveIn("$x1")]))
    Builder(entry, entry.first).emit("COPY", address, "$x1")  # before any call overwrites it
    return address


def _intrinsic(at: StepSite, intrinsic: Intrinsic, *sources: object) -> Replacement:
    if sources and isinstance(depth := sources[0], Imm) and 0 <= depth.value <= 0xFFFF:
        if intrinsic.name.startswith("llvm.frameaddress"):
            return _frame_address(at, depth.value)
        if intrinsic.name.startswith("llvm.returnaddress"):
            return _return_address(at, depth.value)
    registers = [source for source in sources if isinstance(source, str)]
    if intrinsic.name.startswith("llvm.va_copy"):
        return _store(at, _load(at, registers[1], P0), registers[0])
    fits = all(at.type_of(register) in (S64, P0) for register in [*at.results, *registers])
    return IN_PLACE if fits and intrinsic.name.startswith("llvm.riscv.") else None


# A constant that takes many instructions to build is loaded from the constant pool.
# This comes last, so that every expansion still sees the constant.


def _steps(value: int) -> int:
    """With `lui`, `addi` and `slli`."""
    low = signed(value & ones(12), 12)
    if -(1 << 31) <= value < 1 << 31:
        return 1 + (low not in (0, value))
    high = signed((value - low) & ones(64), 64)
    shift = trailing_zeros(high)
    by_lui = -(1 << 19) <= high >> shift < 1 << 19
    return (1 if by_lui else _steps(high >> shift)) + 1 + (low != 0)


def build_cost(value: int) -> int:
    """How many instructions the selector needs, at most. It may also build it at the top and shift it down."""
    spare = 64 - value.bit_length() if value > 0 else 0
    raised = [signed(value << spare | fill, 64) for fill in (0, ones(spare))] if spare else []
    return min([_steps(value), *(_steps(each) + 1 for each in raised)])


def pool_long_constants(function: Function) -> None:
    long = [
        (inst, literal)
        for inst in function.instructions()
        if inst.opcode == "G_CONSTANT"
        and isinstance(literal := inst.operands[1], TypedInt)
        and not -(1 << 31) <= literal.value < 1 << 31
        and function.registers.types.get(inst.reg(0).name) == S64
        and build_cost(signed(literal.value & ones(64), 64)) > _LONGEST_INLINE
    ]
    if not long:
        return
    taken = [str(entry.get("id")) for entry in function.header.entries("constants")]
    first = max((int(number) for number in taken if number.isdecimal()), default=-1) + 1
    numbers: dict[TypedInt, int] = {}
    emitter = Emitter(function)
    access = MemoryOperand(True, False, S64, PseudoSource("constant-pool"), flags=("dereferenceable", "invariant"))
    for inst, literal in long:
        emitter.start(Builder.before(inst))
        entry = ConstantRef(numbers.setdefault(literal, first + len(numbers)))
        address = emitter.emit("G_CONSTANT_POOL", entry, type=P0)
        emitter.replace(inst, [emitter.emit("G_LOAD", address, type=S64, memory=[access])])
    entries = [f"{{ id: {number}, value: '{literal}', alignment: 8 }}" for literal, number in numbers.items()]
    function.header.append_entries("constants", entries)


LEGALIZE = policy
