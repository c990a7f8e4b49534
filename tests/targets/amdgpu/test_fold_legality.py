"""Offers constants and copies to the sources of real opcodes, and lets llc's verifier judge what was folded."""

import itertools
import random
import re
import subprocess

import pytest
from support import AMDGPU, body, function_text, llc, needs, needs_llc, optimize

from mirtool.machine import select_machine
from mirtool.targets.amdgpu.legality import encoding_of

SAMPLE = 150
VALUES = {
    16: [0, 5, -1, 0x3C00, 0x3118, 100],
    32: [0, 5, -1, 65535, 0x3C00, 0xC040, 0x3F800000, 0x3E22F983, 100, -100],
    64: [0, 5, -1, 0x3FF << 52, 0x4059 << 48, 0x3F800000, 100, -100, 1 << 31],
}
VECTOR = {
    16: ("vgpr_16", "V_MOV_B16_t16_e64 0, {}, 0"),
    32: ("vgpr_32", "V_MOV_B32_e32 {}"),
    64: ("vreg_64_align2", "V_MOV_B64_PSEUDO {}"),
}
SCALAR = {32: ("sgpr_32", "S_MOV_B32 {}"), 64: ("sgpr_64", "S_MOV_B64_IMM_PSEUDO {}")}
NEEDS_SPECIAL_OPERANDS = (
    "MOVREL",
    "SWAP",
    "_PSEUDO",
    "DIV_SCALE",
    "INDIRECT",
    "CMPX",
    "SAVEEXEC",
    "WREXEC",
    "WRITELANE",
    "GPR_IDX",
    "CBRANCH",
)


def arithmetic_opcodes(machine):
    names = (name for name in machine.opcode_names() if name[:2] in ("V_", "S_") and machine.supports(name))
    names = (name for name in names if not any(word in name for word in NEEDS_SPECIAL_OPERANDS))
    return [
        name
        for name in names
        if not name.endswith(("_dpp", "_sdwa")) and not any(map(str.islower, name.split("_")[-1][1:]))
    ]


class Writer:
    """Writes instructions whose every source is a constant or a copy in a register."""

    def __init__(self, machine, rng):
        self.machine, self.rng, self.lines, self.numbers = machine, rng, [], itertools.count()

    def define(self, register_class, text):
        name = f"%{next(self.numbers)}"
        self.lines.append(f"{name}:{register_class} = {text}")
        return name

    def source(self, wanted):
        table = self.machine.registers
        bits = table.register_class(wanted).bits
        for choices, implicit in ((VECTOR, ", implicit $exec"), (SCALAR, "")):
            own, move = choices.get(bits, (None, None))
            if own and self.machine.supports(move.split()[0]) and table.is_subclass(own, wanted):
                if self.rng.random() < 0.6:
                    return self.define(own, move.format(self.rng.choice(VALUES[bits])) + implicit)
                origin = self.rng.choice([own, SCALAR.get(bits, (own,))[0]])
                return self.define(own, "COPY " + self.define(origin, "IMPLICIT_DEF"))
        return self.define(table.allocatable_class(wanted), "IMPLICIT_DEF")

    def instruction(self, info):
        table = self.machine.registers
        results = [(f"%{next(self.numbers)}", spec) for spec in info.operands[: info.def_count]]
        operands = [
            self.source(spec.register_class) if spec.register_class else "0" for spec in info.operands[info.def_count :]
        ]
        operands += [f"implicit-def {name}" for name in info.implicit_defs]
        operands += [f"implicit {'undef ' * (name not in ('$exec', '$mode'))}{name}" for name in info.implicit_uses]
        written = ", ".join(
            f"{'early-clobber ' * spec.early_clobber}{name}:{table.allocatable_class(spec.register_class)}"
            for name, spec in results
        )
        self.lines.append(f"{written}{' = ' * bool(results)}{info.name} {', '.join(operands)}")
        self.lines.append("S_NOP 0" + "".join(f", implicit {name}" for name, _ in results))


def sample_body(machine, rng, count):
    writer = Writer(machine, rng)
    names = arithmetic_opcodes(machine)
    for name in rng.sample(names, min(count, len(names))):
        info = machine.opcode(name)
        is_special = info.is_terminator or info.is_call or info.has_side_effects or info.is_convergent or info.may_load
        classes = [spec.register_class for spec in info.operands if spec.register_class]
        if (
            not is_special
            and all(map(machine.registers.allocatable_class, classes))
            and encoding_of(machine, info).sources
        ):
            writer.instruction(info)
    return writer.lines


@needs_llc
@pytest.mark.parametrize("cpu", ["gfx600", "gfx803", "gfx90a", "gfx950", "gfx1030", "gfx1100", "gfx1200", "gfx1250"])
def test_llc_accepts_whatever_was_folded(cpu):
    lines = sample_body(select_machine(AMDGPU, cpu), random.Random(cpu), SAMPLE)
    folded = optimize(function_text(lines), "fold", cpu=cpu)
    assert len(body(folded)) < 0.9 * len(lines)
    llc(folded, cpu=cpu)


def offered(cpu, pattern, value):
    """Each opcode that matches, with the constant in every source, after `fold`."""
    machine = select_machine(AMDGPU, cpu)
    writer = Writer(machine, None)
    moves = {"vgpr_32": f"V_MOV_B32_e32 {value}, implicit $exec", "sgpr_32": f"S_MOV_B32 {value}"}

    def source(wanted):
        own = next(own for own in moves if machine.registers.common_subclass(own, wanted))
        return writer.define(machine.registers.common_subclass(own, wanted), moves[own])

    writer.source = source
    for name in filter(re.compile(pattern).fullmatch, arithmetic_opcodes(machine)):
        writer.instruction(machine.opcode(name))
    return optimize(function_text(writer.lines), "fold", cpu=cpu)


@pytest.mark.parametrize(("value", "folds"), [(0, False), (5, False), (0x4000, False), (0x4001, True)])
def test_scalar_half_functions_take_no_inline_constant(value, folds):
    lines = [line for line in body(offered("gfx1201", r"V_S_\w+_F16_e64", value)) if "V_S_" in line]
    assert [f"e64 0, {value}," in line for line in lines] == [folds] * 5


@needs("llc-22", "llvm-mc-22")
@pytest.mark.parametrize("cpu", ["gfx950", "gfx1250"])
@pytest.mark.parametrize("value", [0xC040, -100])
def test_negative_16_bit_literals_assemble(cpu, value):
    folded = offered(cpu, r"V_(CVT_F32|SQRT|MUL|MAX)_(BF|F|I|U)16(_fake16)?_e32", value)
    assert re.search(rf"BF16\w* {value % 2**16},", folded)
    listing = llc(folded, "-O0", "-start-before=phi-node-elimination", cpu=cpu)
    code = "\n".join(re.findall(r"^\tv_.*", listing, re.M))
    done = subprocess.run(
        ["llvm-mc-22", f"-triple={AMDGPU}", f"-mcpu={cpu}"], input=code, capture_output=True, text=True
    )
    assert "bf16" in done.stdout and not done.stderr
