"""Measures how many faults in given files `mirtool equiv` catches.

Each mutant has one opcode, constant or operand changed at random. A plain differential run, which shares neither its
inputs nor its comparison with `equiv`, decides whether the result changes. Only those mutants count.

    python tools/mutants.py FILE.mir [--count 200] [--seed 0] [--runs 200] [-j N]
"""

from __future__ import annotations

import argparse
import re
import struct
from collections import Counter
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import NamedTuple

from mirtool.checks.equivalence import DEFAULT_PROOF_SECONDS, compare
from mirtool.checks.equivalence.inputs import input_registers
from mirtool.checks.equivalence.model import ModelledRun
from mirtool.errors import MirError
from mirtool.execution.interpreter import Inputs, NoSemanticsError
from mirtool.ir import Function, Imm, Instruction, Reg, TypedInt
from mirtool.machine import Machine, Opcode
from mirtool.pipeline.files import select_tasks
from mirtool.pipeline.runner import Task
from mirtool.pipeline.workers import available_cores, map_in_workers
from mirtool.semantics.registry import meaning_of
from mirtool.syntax import format_instruction, read_function, read_module
from mirtool.targets.selection import TargetFlags

STEP_LIMIT = 20_000
SCALAR_RUNS_FOR_A_WAVE = 32
ATTEMPTS_FOR_A_MUTANT = 50


class Result(NamedTuple):
    verdict: str
    story: str


def is_live(inst: Instruction) -> bool:
    registers = inst.block.function.registers
    is_read = any(not reg.dead and (reg.is_physical or registers.uses(reg.name)) for reg in inst.defs)
    return not (inst.info.is_terminator or inst.info.is_call or inst.is_debug) and (is_read or inst.info.may_store)


def _shape(info: Opcode) -> object:
    return info.operands, info.def_count, info.implicit_uses, info.implicit_defs, info.may_load, info.may_store


@cache
def siblings(machine: Machine, info: Opcode) -> list[str]:
    """The other opcodes with semantics that take the same operands. The name's ending keeps the types alike."""
    ending = re.search(r"(_[A-Z]\d+\w*)?$", info.name)
    assert ending is not None
    names = (name for name in machine.opcode_names() if name[:2] == info.name[:2] and name.endswith(ending[0]))
    others = (machine.opcode(name) for name in names if name != info.name and machine.supports(name))
    return [each.name for each in others if each and _shape(each) == _shape(info) and meaning_of(each, machine.arch)]


def change_opcode(inst: Instruction, random: Random) -> bool:
    others = [] if inst.info.is_variadic or inst.opcode == "COPY" else siblings(inst.block.function.machine, inst.info)
    if others:
        inst.rewrite(random.choice(others))
    return bool(others)


def change_constant(inst: Instruction, random: Random) -> bool:
    """Modifiers and other settings are left alone, since most of their values are invalid."""
    settings = {position for name, position in inst.info.index.items() if not re.fullmatch(r"src\d|offset", name)}
    constants = [
        (position, operand)
        for position, operand in enumerate(inst.operands)
        if isinstance(operand, Imm | TypedInt) and position not in settings
    ]
    if not constants:
        return False
    position, old = random.choice(constants)
    bits = old.bits if isinstance(old, TypedInt) else 31
    value = random.choice([old.value + 1, old.value - 1, old.value ^ 1 << random.randrange(bits)])
    inst.set_operand(position, TypedInt(bits, value) if isinstance(old, TypedInt) else Imm(value))
    return True


def change_operand(inst: Instruction, random: Random) -> bool:
    """To a register of the same class and type that the block has defined already."""
    registers = inst.block.function.registers
    reads = [
        position for position, each in enumerate(inst.operands) if each in inst.uses and inst.reg(position).is_virtual
    ]
    if not reads or inst.is_phi:
        return False
    position = random.choice(reads)
    old, others, earlier = inst.reg(position), [], inst.prev
    while earlier is not None:
        others += [reg.name for reg in earlier.defs if reg.is_virtual and reg.name != old.name]
        earlier = earlier.prev
    kind = registers.classes.get(old.name), registers.types.get(old.name)
    others = [name for name in others if (registers.classes.get(name), registers.types.get(name)) == kind]
    if others:
        inst.set_operand(position, Reg(random.choice(others), old.sub))
    return bool(others)


def _number(random: Random, kind: int) -> int:
    """64 bits."""
    if kind == 0:
        return random.getrandbits(64)
    if kind == 1:
        return random.choice([1, -1]) * random.getrandbits(random.randint(1, 64))
    real = random.choice([random.gauss(0, 2), random.gauss(0, 1000), float(random.randint(-4, 4))])
    packed = struct.pack("<d", real) if kind == 2 else struct.pack("<f", real) * 2
    return int.from_bytes(packed, "little")


def plain_inputs(function: Function, random: Random) -> Inputs:
    registers = function.analysis(input_registers)
    inputs: dict[str, list[int]] = {register.name: [] for register in registers}
    for _ in range(function.machine.wave_size or 1):
        kind, supply = random.randrange(4), 0
        for index, register in enumerate(registers):
            supply = supply >> 32 if index % 2 and kind == 2 and register.bits == 32 else _number(random, kind)
            inputs[register.name].append(supply)
    return inputs


def behaviour(function: Function, inputs: Inputs, seed: int, choice: int) -> object:
    """None if the run does not end well."""
    run = ModelledRun(function, inputs, seed, choice)
    try:
        run.run(STEP_LIMIT)
    except NoSemanticsError:
        raise
    except MirError:
        return None
    lanes = run.wave_size or 1
    return (
        [value.numbers(lanes) for value in run.results.values()],
        [(effect.name, [value.numbers(lanes) for value in effect.values]) for effect in run.effects],
        [{place: stores.memory.byte(place) for place in stores.places} for stores in run.stores()],
    )


def changes_result(original: Function, mutant: Function, runs: int, random: Random) -> bool:
    """Only a run of the original counts that has no poison and does not depend on undefined values."""
    for _ in range(runs if original.machine.wave_size else runs * SCALAR_RUNS_FOR_A_WAVE):
        inputs, seed = plain_inputs(original, random), random.getrandbits(32)
        expected = behaviour(original, inputs, seed, 0)
        if "None" in repr(expected) or behaviour(mutant, inputs, seed, 0) == expected:
            continue
        if all(behaviour(original, inputs, seed, choice) == expected for choice in (1, 2)):
            return True
    return False


def try_mutant(tasks: list[Task], arguments: argparse.Namespace, number: int) -> Result | None:
    """Draws mutants until one changes the result."""
    random = Random(f"{arguments.seed} {number}")
    for _ in range(ATTEMPTS_FOR_A_MUTANT):
        task = random.choice(tasks)
        original, mutant = read_function(*task), read_function(*task)
        live = [inst for inst in mutant.instructions() if is_live(inst)]
        random.shuffle(live)
        change = random.choice([change_opcode, change_constant, change_operand])
        changed = next((inst for inst in live if change(inst, random)), None)
        try:
            if changed is None or not changes_result(original, mutant, arguments.runs, random):
                continue
        except NoSemanticsError:
            continue
        verdict = compare(original, mutant, proof_seconds=arguments.proof_seconds)
        place = f"{original.name}, line {changed.line}: {format_instruction(changed).strip()}"
        return Result(verdict.kind, f"{place}\n  {verdict.kind}: {verdict.detail}")
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--count", type=int, default=200, help="mutants that change the result")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=200, help="waves of inputs that decide whether the result changes")
    parser.add_argument("--proof-seconds", type=float, default=DEFAULT_PROOF_SECONDS)
    parser.add_argument("-j", "--jobs", type=int, default=available_cores())
    arguments = parser.parse_args()
    tasks = [task for path in arguments.files for task in select_tasks(read_module(path.read_text()), TargetFlags())]
    counts: Counter[str] = Counter()
    work = partial(try_mutant, tasks, arguments)
    for result in filter(None, map_in_workers(work, range(arguments.count), arguments.jobs)):
        counts[result.verdict] += 1
        if result.verdict != "differs":
            print(result.story, flush=True)
    total = counts.total()
    print(f"equiv caught {counts['differs']} of {total} mutants ({counts['differs'] / max(total, 1):.1%})")


if __name__ == "__main__":
    main()
