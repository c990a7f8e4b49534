"""Keeps each lane's value where a scalar register or a lane mask would lose it: at joins, and beyond divergent loops.

A comparison writes its whole mask, so a boolean crosses these places as a 32-bit value. Masks that llc has merged
already are left as they are.
"""

from __future__ import annotations

from collections.abc import Sequence

from mirtool.ir import Builder, Instruction, Intrinsic, Pointer, Predicate, Reg, Scalar, Type, Vector
from mirtool.passes.regbank import Selector, after_phis, end_of
from mirtool.targets.amdgpu.intrinsics import Result, signature_of
from mirtool.targets.amdgpu.uniformity import Uniformity, is_invariant
from mirtool.transform.emitter import Emitter
from mirtool.transform.policy import S1, S16, S32

SGPR, VGPR, AGPR, VCC = "sgpr", "vgpr", "agpr", "vcc"
PACKED = Vector(2, S16)


def widen_boolean_phis(banks: Selector) -> None:
    registers = banks.registers
    phis = [phi for block in banks.function.blocks for phi in block.phis if phi.opcode == "G_PHI"]
    wide = {phi.reg(0).name: registers.new(type=S32) for phi in phis if registers.types[phi.reg(0).name] == S1}
    for phi in phis:
        if (name := phi.reg(0).name) not in wide:
            continue
        operands = [Reg(wide[name], is_def=True), *phi.operands[1:]]
        for index, (value, source) in enumerate(phi.incoming):
            operands[2 * index + 1] = Reg(wide.get(value.name) or _as_word(banks, end_of(source), value.name))
        phi.rewrite(operands=operands)
        _test_word(banks, after_phis(phi), wide[name], name)
        banks.log.count("boolean-phi")


def _as_word(banks: Selector, place: Builder, boolean: str) -> str:
    at = banks.emitter(place)
    if (value := at.constant(boolean)) is not None:
        return at.make_constant(value, S32)
    return at.emit("G_ZEXT", boolean, type=S32)


def _test_word(banks: Selector, place: Builder, word: str, boolean: str) -> None:
    at = banks.emitter(place)
    at.emit_into("G_ICMP", [boolean], Predicate("ne"), word, at.make_constant(0, S32))


def keep_last_rounds(banks: Selector, uniformity: Uniformity) -> None:
    """Give the readers beyond a divergent loop a vector copy, which a lane no longer writes once it has left."""
    registers = banks.registers
    for name, late in _shield_sources(banks, uniformity).items():
        maker, type = registers.definition(name), registers.types.get(name)
        if maker is None or type is None:
            continue
        if _is_merged_mask(banks, maker) if type == S1 else name in uniformity.divergent:
            continue
        users = [user for user in late if type == S1 or banks.is_generic(user)]
        at = banks.emitter(after_phis(maker))
        value = at.emit("G_ZEXT", name, type=S32) if type == S1 else name
        kept = registers.new(VGPR, at.type_of(value))
        at.emit_into("COPY", [kept], value, Reg("$exec", implicit=True))  # this stops llc from folding the copy away
        for user in users:
            for position, use in enumerate(user.operands):
                if isinstance(use, Reg) and use.name == name:
                    user.set_operand(position, Reg(_boolean_for(banks, user, position, kept) if type == S1 else kept))
        banks.log.count("loop-exit-copy")


def _shield_sources(banks: Selector, uniformity: Uniformity) -> dict[str, dict[Instruction, None]]:
    """Keep scalars that change in a loop out of all that is computed there for later. Returns the reads to guard.

    llc matches patterns and folds copies across a loop's exit, and would read such a scalar after its last round.
    """
    registers = banks.registers
    guarded = {name: dict(users) for name, users in uniformity.late_uses.items()}
    waiting, seen = list(guarded), set(guarded)
    while waiting:
        name = waiting.pop()
        maker = registers.definition(name)
        if maker is None or not banks.is_generic(maker) or _is_always_scalar(maker):
            continue
        if maker.is_phi:
            if banks.bank_of(name) is None and registers.types[name] != S1:
                registers.set_class(name, VGPR)
            continue
        for use in maker.uses:
            source = registers.definition(use.name)
            if source is None or use.name in uniformity.masks or not uniformity.is_in_divergent_loop(source.block):
                continue
            if _is_always_scalar(source) and not is_invariant(source):
                guarded.setdefault(use.name, {})[maker] = None
            elif use.name not in seen:
                seen.add(use.name)
                waiting.append(use.name)
    return guarded


def _is_always_scalar(inst: Instruction) -> bool:
    signature = signature_of(inst.intrinsic)
    return signature is not None and signature.result is Result.SCALAR


def _boolean_for(banks: Selector, user: Instruction, position: int, word: str) -> str:
    boolean = banks.registers.new_like(user.reg(position).name)
    if user.is_phi:
        place = end_of(user.incoming[position // 2][1])
    else:
        place = end_of(user.block) if user.info.is_terminator else Builder.before(user)
    _test_word(banks, place, word, boolean)
    return boolean


def _is_merged_mask(banks: Selector, maker: Instruction) -> bool:
    seen = {maker}
    while maker.opcode == "COPY":
        source = banks.registers.definition(maker.reg(1).name)
        if source is None or source in seen:
            return False
        seen.add(maker := source)
    return not maker.opcode.startswith("G_")


# Values of any type as 32-bit words, which is how the vector unit moves them


def to_words(at: Emitter, value: str) -> list[str]:
    type = at.type_of(value)
    if at.function.bits(type) > 32:
        return at.unmerge(value, S32)
    if isinstance(type, Scalar):
        return [at.resize(value, 32)]
    return [at.emit("G_PTRTOINT" if isinstance(type, Pointer) else "G_BITCAST", value, type=S32)]


def from_words(at: Emitter, words: Sequence[str], type: Type) -> str:
    if isinstance(type, Vector):
        step = at.function.bits(type.element) // 32
        if not step:
            part = Vector(32 // at.function.bits(type.element), type.element)
            return at.merge([at.emit("G_BITCAST", word, type=part) for word in words], type)
        return at.merge([from_words(at, words[i : i + step], type.element) for i in range(0, len(words), step)], type)
    if len(words) > 1:
        return at.merge(words, type)
    return at.emit("G_INTTOPTR", words[0], type=type) if isinstance(type, Pointer) else at.resize(words[0], type.bits)


def read_first_lane(at: Emitter, source: str, target: str) -> list[tuple[str, str]]:
    """Set the scalar `target` from a vector register. Returns each word as a vector and as a scalar."""
    at.bank = VGPR
    if at.registers.classes[source] != VGPR:
        source = at.emit("COPY", source)
    words = to_words(at, source)
    at.bank = SGPR
    read = Intrinsic("llvm.amdgcn.readfirstlane")
    firsts = [at.emit("G_INTRINSIC_CONVERGENT", read, word, type=S32) for word in words]
    at.emit_into("COPY", [target], from_words(at, firsts, at.type_of(source)))
    return list(zip(words, firsts, strict=True))
