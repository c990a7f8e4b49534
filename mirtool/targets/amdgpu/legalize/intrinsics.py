"""Intrinsics: instruction selection takes some as they are. Any other needs an expansion, or is refused."""

from __future__ import annotations

import re
from functools import partial

from mirtool.ir import Builder, Imm, Instruction, Intrinsic, Operand, Pointer, Reg, Scalar, Type, Vector
from mirtool.ir.block import LiveIn
from mirtool.machine import Machine
from mirtool.passes.legalize.site import StepSite
from mirtool.semantics.registry import INTRINSIC_OPCODES
from mirtool.targets.amdgpu.semantics.generic_lanes import PRELOADED
from mirtool.transform.policy import S32, Policy, Query, Step, accept, custom, when
from mirtool.transform.powers_of_two import trailing_zeros
from mirtool.transform.rewrite import IN_PLACE, Replacement
from mirtool.transform.values import results, sources

from .shorthands import for_intrinsic

_SELECTED = re.compile(
    r"""
    end\.cf | if\.break | unreachable | kill | endpgm | wqm(\.vote|\.demote)? | softwqm | (strict\.)?wwm | strict\.wqm
    | ps\.live | live\.mask | init\.(exec.*|whole\.wave) | ballot | inverse\.ballot | icmp | fcmp | mbcnt\.(lo|hi)
    | rcp(\.legacy)? | rsq(\.legacy)? | sqrt | sin | cos | log(\.clamp)? | exp2 | fract | class | trig\.preop
    | frexp\.(mant|exp) | div\.(scale|fmas|fixup) | fm(ul|a)\.legacy | fmad\.ftz | cube(id|ma|sc|tc) | cvt\..*
    | mul(hi)?\.[iu]24 | [su]bfe | sffbh | alignbyte | perm | lerp | bitop3 | (m|q|mq)?sad\..* | (s|u|su|f)dot.*
    | mfma\..* | smfmac\..* | wmma\..* | interp\..* | exp(\.compr|\.row)? | lds\.(param|direct)\.load
    | ds\.(swizzle|b?permute|append|consume|ordered\..*|gws\..*) | (global\.)?load\.(lds|to\.lds|tr\..*)
    | s\.(barrier.*|wait.*|sleep.*|nop|setprio|sendmsg.*|sethalt|[gs]etreg|getpc|mem(real)?time|dcache\..*)
    | s\.((inc|dec)perflevel|ttracedata.*|bitreplicate|quadmask|wqm) | buffer\.wbinvl1.*
    | wave\.(barrier|reduce\..*) | sched\.(group\.)?barrier | iglp\.opt | groupstaticsize | reloc\.constant
    """,
    re.VERBOSE,
)
# By name, the positions among the arguments of the values that move between lanes
_LANE_MOVES = {
    "readfirstlane": (0,),
    "readlane": (0,),
    "writelane": (0, 2),
    "permlane16": (0, 1),
    "permlanex16": (0, 1),
    "permlane64": (0,),
    "update.dpp": (0, 1),
    "mov.dpp": (0,),
    "mov.dpp8": (0,),
    "set.inactive": (0, 1),
}
_PREFIX = "llvm.amdgcn."
CONSTANT_POINTER = Pointer(4)

_WORD = 0xFFFF_FFFF
_ARCHITECTED = {"x": ("$ttmp9", _WORD), "y": ("$ttmp7", 0xFFFF), "z": ("$ttmp7", 0xFFFF_0000)}
_SYSTEMS = ("amdhsa", "amdpal", "mesa3d")
_BYTES_BEFORE_ARGUMENTS = 36  # without one of those systems, the grid's sizes come first
_PSEUDOS = {"llvm.amdgcn.if": "SI_IF", "llvm.amdgcn.else": "SI_ELSE", "llvm.amdgcn.loop": "SI_LOOP"}
_TRAP_NUMBERS = {"G_TRAP": 2, "G_DEBUGTRAP": 3}  # of the HSA runtime's handler


def intrinsic_rules(policy: Policy, machine: Machine) -> None:
    policy.on(*INTRINSIC_OPCODES)(_decide)


def _decide(query: Query) -> Step | None:
    if not query.intrinsic.startswith(_PREFIX):
        return None
    name = query.intrinsic.removeprefix(_PREFIX)
    if name in _LANE_MOVES:
        return custom(_move_words)(query)
    if name == "fmed3":
        return custom(_median)(query)
    return accept(query) if _SELECTED.fullmatch(name) else None


def _median(at: StepSite, _: Intrinsic, *values: str) -> Replacement:
    return at.emit("G_AMDGPU_FMED3", *values, flags=at.flags)


def _move_words(at: StepSite, intrinsic: Intrinsic, *arguments: str | Operand) -> Replacement:
    """The lanes exchange one register at a time."""
    type, bits = at.type, at.function.bits(at.type)
    if bits == 32 and (not isinstance(type, Vector) or at.width == 16):
        return IN_PLACE
    if not at.is_plain(at.inst) or (isinstance(type, Vector) and isinstance(type.element, Pointer)):
        return None
    padded = bits + -bits % 32
    words = {
        position: at.unmerge(
            at.resize(_cast(at, at.as_one_word(argument, 32 if bits == padded else bits), Scalar(bits)), padded), S32
        )
        for position, argument in enumerate(arguments)
        if position in _LANE_MOVES[intrinsic.name.removeprefix(_PREFIX)] and isinstance(argument, str)
    }
    moved = []
    for number in range(padded // 32):
        parts = [words[place][number] if place in words else argument for place, argument in enumerate(arguments)]
        moved.append(at.emit(at.opcode, intrinsic, *parts, type=S32))
    return _cast(at, at.resize(at.merge(moved, Scalar(padded)), bits), type)


def _cast(at: StepSite, value: str, type: Type) -> str:
    given = at.type_of(value)
    if given == type:
        return value
    opcode = "G_PTRTOINT" if isinstance(given, Pointer) else "G_INTTOPTR" if isinstance(type, Pointer) else "G_BITCAST"
    return at.emit(opcode, value, type=type)


# What a function was started with, from the registers that `argumentInfo` names


def input_rules(policy: Policy, machine: Machine) -> None:
    on_intrinsic = policy.on("G_INTRINSIC")
    if machine.has("architected-sgprs"):
        for axis, place in _ARCHITECTED.items():
            on_intrinsic(for_intrinsic(f"workgroup.id.{axis}", partial(_architected_id, *place)))
    on_intrinsic(
        for_intrinsic("implicitarg.ptr", _implicit_arguments),
        for_intrinsic("wavefrontsize", lambda at, name: at.machine.wave_size),
        *(for_intrinsic(name, partial(_input, key)) for name, key in PRELOADED.items()),
    )


def preloaded(at: StepSite, key: str, type: Type) -> str | None:
    """None unless this entry of `argumentInfo` names a register of the type's size."""
    described = at.function.info.get("argumentInfo")
    entry = described.get(key) if isinstance(described, dict) else None
    if not isinstance(entry, dict):
        return None
    register, mask = str(entry.get("reg")), str(entry.get("mask", _WORD))
    if at.machine.registers.size(register) != at.function.bits(type) or not mask.isdecimal():
        return None
    if not 0 < int(mask) <= _WORD or (type != S32 and int(mask) != _WORD):
        return None
    return _field(at, _on_entry(at, register, type), int(mask))


def header_number(at: StepSite, key: str) -> int:
    text = str(at.function.info.get(key, 0))
    if not text.isdecimal():
        raise at.inst.error(f"'{key}' in machineFunctionInfo must be a number")
    return int(text)


def _on_entry(at: StepSite, register: str, type: Type) -> str:
    """A copy at the very start, where nothing has overwritten the register yet."""
    entry, header = at.function.blocks[0], at.function.header
    if all(live.register != register for live in entry.liveins):
        entry.set_liveins([*entry.liveins, LiveIn(register)])
    if all(live.get("reg") != register for live in header.entries("liveins")):
        header.append_entries("liveins", [f"{{ reg: '{register}' }}"])
    copy = at.new(type)
    Builder(entry, entry.first).emit("COPY", Reg(copy, is_def=True), Reg(register))
    return copy


def _field(at: StepSite, word: str, mask: int) -> str:
    shift = trailing_zeros(mask)
    if shift:
        word = at.emit("G_LSHR", word, shift)
    return word if mask >> 31 else at.emit("G_AND", word, mask >> shift)


def _input(key: str, at: StepSite, name: Operand) -> str | int | None:
    """An input that the list leaves out is undefined, or an index along an axis that has only one place."""
    described = at.function.info.get("argumentInfo")
    if isinstance(described, dict) and key not in described:
        return 0
    return preloaded(at, key, at.type)


def _architected_id(register: str, mask: int, at: StepSite, name: Operand) -> str | None:
    if at.machine.has("clusters"):  # the registers may number the clusters instead
        return None
    return _field(at, _on_entry(at, register, S32), mask)


def _implicit_arguments(at: StepSite, name: Operand) -> str | int | None:
    """A kernel's follow its own arguments; any other function is given the address."""
    if str(at.function.info.get("isEntryFunction")).lower() != "true":
        return _input("implicitArgPtr", at, name)
    arguments = preloaded(at, "kernargSegmentPtr", CONSTANT_POINTER)
    if arguments is None:
        return None
    triple, size = at.machine.triple, header_number(at, "explicitKernArgSize")
    start = 0 if any(system in triple for system in _SYSTEMS) else _BYTES_BEFORE_ARGUMENTS
    return at.offset_pointer(arguments, start + size + -size % (8 if "amdhsa" in triple else 4))


# Traps, and `llvm.amdgcn.if`, `else` and `loop`, whose pseudos take the place of the branches on them


def control_flow_rules(policy: Policy, machine: Machine) -> None:
    policy.on(*INTRINSIC_OPCODES)(when(lambda query: query.intrinsic in _PSEUDOS, custom(_replace_branch)))
    if "amdhsa" in machine.triple and machine.has("trap-handler"):
        policy.on("G_DEBUGTRAP")(custom(_trap))
        # Before gfx9 the handler must be given the queue; with the bug, the trap may be ignored.
        if machine.generation >= 9 and not machine.has("priv-enabled-trap2-nop-bug"):
            policy.on("G_TRAP")(custom(_trap))


def _trap(at: StepSite) -> Replacement:
    at.emit_into("S_TRAP", [], Imm(_TRAP_NUMBERS[at.opcode]))
    return ()


def _only_reader(at: StepSite, register: str) -> Instruction:
    readers = list(at.registers.uses(register))
    if len(readers) != 1 or readers[0].block is not at.inst.block:
        raise at.inst.error("cannot legalize this intrinsic: only its block's branch may read its flag")
    return readers[0]


def _is_negation(at: StepSite, inst: Instruction) -> bool:
    return inst.opcode == "G_XOR" and any(at.constant(source) == 1 for source in sources(inst))


def _replace_branch(at: StepSite, intrinsic: Intrinsic, condition: str) -> Replacement:
    """Each pseudo jumps where the flag is false: past the region if no lane enters, or back while a lane stays."""
    flag, *saved = at.results
    reader = _only_reader(at, flag)
    is_negated = _is_negation(at, reader)
    branch = _only_reader(at, results(reader)[0]) if is_negated else reader
    block, jump = branch.block, branch.next
    otherwise = at.function.block_after(block) if jump is None else next(iter(jump.targets), None)
    if branch.opcode != "G_BRCOND" or otherwise is None or (jump is not None and jump.opcode != "G_BR"):
        raise at.inst.error("cannot legalize this intrinsic: its block does not end in a branch on its flag")
    (taken,) = branch.targets
    if_true, if_false = (otherwise, taken) if is_negated else (taken, otherwise)

    mask_class = "sreg_64_xexec" if at.machine.wave_size == 64 else "sreg_32_xm0_xexec"
    for mask in (condition, *saved):
        at.registers.set_class(mask, mask_class)
    masks = [at.registers.new_like(mask) for mask in saved]
    at.builder = Builder.before(branch)
    at.emit_into(_PSEUDOS[intrinsic.name], masks, condition, if_false.ref)
    if jump is None:
        at.emit_into("G_BR", [], if_true.ref)
    else:
        jump.set_operand(0, if_true.ref)
    branch.erase()
    if is_negated:
        reader.erase()
    at.builder = Builder.before(at.inst)
    return [at.emit("G_IMPLICIT_DEF", type=at.type), *masks]  # nothing reads the flag any more
