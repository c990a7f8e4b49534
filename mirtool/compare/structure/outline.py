"""Writes a function as lines in one fixed spelling. All that LLVM reads from it is there, and nothing else."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from mirtool.ir import Block, BlockRef, Function, Imm, Instruction, Operand, Reg, Registers, TargetFlagged

from .header import call_site_lines, header_lines, quoted
from .lines import HOLE, Line


def outline(function: Function, exact: bool) -> list[Line]:
    """With `exact`, a label keeps the name of its IR block."""
    body: list[Line] = []
    registers = function.registers
    undefined = frozenset(name for name in registers.classes if not registers.defs(name))
    calls = call_site_lines(function)
    for block in function.blocks:
        body += _heading(block, exact)
        for inst in block:
            body.append(_instruction(inst, registers, undefined))
            if inst in calls:
                body += calls[inst]
            if inst.bundled and not (inst.next and inst.next.bundled):
                body.append(Line("    }"))
    name = Line(f"name: {quoted(function.name)}", number=function.header.line)
    return [name, *header_lines(function, body), Line("body:"), *body]


def _heading(block: Block, exact: bool) -> Iterator[Line]:
    # Before LLVM 16, the name alone said which IR block's address was taken.
    is_named = exact or "address-taken" in block.attributes
    attributes = [word for word in block.attributes if is_named or not word.startswith("%ir-block.")]
    name = f".{block.name}" if block.name and is_named else ""
    listed = f" ({', '.join(attributes)})" if attributes else ""
    yield Line(f"  {HOLE}{name}{listed}:", (f"bb.{block.number}",), (0,), block.line)
    yield from _successors(block)
    if block.liveins:
        liveins = (name if lanes is None else f"{name}:0x{lanes:016X}" for name, lanes in block.liveins)
        yield Line(f"    liveins: {', '.join(liveins)}")


def _successors(block: Block) -> Iterator[Line]:
    counts = [line.item_count for line in block.heading if line.kind == "successors"]
    is_uncertain = _may_hide_a_barrier(block)
    if not (counts if is_uncertain else block.successors):
        return
    is_even = len(set(block.probabilities)) <= 1 and len(counts) <= 1
    if all(share is None for share in block.probabilities) or is_even:
        edges, counts = [f"%{HOLE}"] * len(block.successors), [len(block.successors)]
    else:
        edges = [f"%{HOLE}" if share is None else f"%{HOLE}(0x{share:08x})" for share in block.probabilities]
    start = 0
    for count in counts:  # LLVM rescales the probabilities after each line, so the division counts
        names = tuple(f"bb.{successor.number}" for successor in block.successors[start : start + count])
        yield Line(f"    successors: {', '.join(edges[start : start + count])}".rstrip(), names)
        start += count


def _may_hide_a_barrier(block: Block) -> bool:
    """Whether the tables cannot say which successors LLVM would infer. Then a list never equals an omitted one."""
    following = block.function.block_after(block)
    if following is None:
        return False
    for inst in reversed(block):
        if block.function.machine.opcode(inst.opcode) is None:
            branches = (inst for inst in block if not inst.is_phi and not inst.bundled)
            return not any(following in branch.targets for branch in branches)
        if not (inst.is_debug or inst.bundled):
            break
    return False


def _instruction(inst: Instruction, registers: Registers, undefined: frozenset[str]) -> Line:
    """A register's class and type stand at its definitions, or at its uses if it has none."""
    words: list[str] = []
    names: list[str] = []
    defines = []
    leading = 0
    for operand in inst.operands:
        if type(operand) is not Reg:
            words.append(str(operand) if type(operand) is Imm else _other_operand(operand, names))
            continue
        name, annotation = operand.name, ""
        is_leading = operand.is_def and leading == len(words) and not operand.implicit
        leading += is_leading
        if name[0] == "%":
            if operand.is_def:
                defines.append(len(names))
            if operand.is_def or name in undefined:
                annotation = f":{registers.classes[name]}"
                if name in registers.types:
                    annotation += f"({registers.types[name]})"
            names.append(name)
            name = HOLE
        words.append(_register(name, operand[1:], annotation, is_leading))
    text = "      " if inst.bundled else "    "
    if leading:
        text += f"{', '.join(words[:leading])} = "
    text += " ".join((*inst.flags, inst.opcode))
    arguments = words[leading:] + [f"{key} {value}" for key, value in inst.attributes]
    if arguments:
        text += f" {', '.join(arguments)}"
    if inst.memory:
        text += f" :: {', '.join(map(str, inst.memory))}"
    if not inst.bundled and inst.next is not None and inst.next.bundled:
        text += " {"
    return Line(text, tuple(names), tuple(defines), inst.line)


@lru_cache(maxsize=4096)
def _register(name: str, details: tuple[object, ...], annotation: str, is_leading: bool) -> str:
    return Reg._make((name, *details)).spell(annotation, is_leading)


def _other_operand(operand: Operand, names: list[str]) -> str:
    if type(operand) is BlockRef:
        names.append(f"bb.{operand.number}")
        return f"%{HOLE}"
    if type(operand) is TargetFlagged:
        return f"target-flags({', '.join(operand.flags)}) {_other_operand(operand.operand, names)}"
    return str(operand)
