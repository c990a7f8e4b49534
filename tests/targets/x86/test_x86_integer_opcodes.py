"""Every integer opcode that has a meaning, alone in a function, against this machine's own processor."""

import os
import re
from pathlib import Path
from random import Random

import pytest
from execution import TARGETS, needs_execution, printed_numbers, run_program
from support import function_text, target_flags

from mirtool.execution.interpreter import Interpreter, UndefinedBehaviourError
from mirtool.execution.memory import SHARED
from mirtool.machine import select_machine
from mirtool.pipeline.files import select_tasks
from mirtool.syntax import read_function, read_module
from mirtool.targets.x86.semantics import SEMANTICS

CPU_INFO = Path("/proc/cpuinfo")
FEATURES = set(CPU_INFO.read_text().split()) if CPU_INFO.exists() else set()
pytestmark = [
    needs_execution("x86-64"),
    # qemu 7.2 gets some of their flags wrong.
    pytest.mark.skipif(not {"bmi2", "adx", "movbe", "abm"} <= FEATURES, reason="needs an x86 host with BMI2 and ADX"),
]

SEED = int(os.environ.get("MIRTOOL_TEST_SEED", "0"))
RUNS = int(os.environ.get("MIRTOOL_TEST_RUNS", "4"))
MACHINE = select_machine("x86_64-linux-gnu")
REGISTERS = ["$rax", "$rcx", "$rdx", "$rsi", "$r8", "$r9", "$r10"]  # a row has these, the flags and three words
PLACES = [*REGISTERS, "$eflags", "memory below", "memory", "memory above"]
LLC_FLAGS = "-start-before=postrapseudos", "-fixup-byte-word-insts=false"  # that pass would widen narrow moves
FLAGS, MEMORY = 0x8D5, 0x10000
BOUNDARIES = [0, 1, 2, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 0x804]
BOUNDARIES += [(1 << bits) + step for bits in (7, 8, 15, 16, 31, 32, 63) for step in (-1, 0)] + [2**64 - 1, 2**64 - 2]
MODULES = tuple(f"x86.semantics.{name}" for name in ("forms", "arithmetic", "bits", "moves", "atomics"))
# No processor at hand has APX. The others need a context, which test_x86_semantics.py gives them.
ELSEWHERE = r".*_(ND|NF|EVEX).*|C(CMP|TEST).*|SETZU.*|MOVBE..rr.*"
ELSEWHERE += r"|(INC|DEC).*_alt|[A-Z_]+8[rm]i8"  # not in 64-bit mode
ELSEWHERE += r"|COPY|CMOV_.*|PUSH.*|POPP?64.*|LEAVE64|REP_.*|VASTART.*|.*_DB|OR32mi8Locked|LEA32r"


def word(rng):
    return rng.choice([rng.choice(BOUNDARIES), rng.getrandbits(64), rng.getrandbits(64) << 8 & 2**64 - 1])


def input_row(rng, name):
    row = [word(rng) for _ in PLACES]
    if rng.random() < 0.2:
        row = [row[0]] * len(row)
    if "DIV" in name and rng.random() < 0.8:  # a quotient that fits
        row[2] = rng.choice([0, 1, 2**64 - 1])
        row[0] &= rng.choice([0x7FF, 2**64 - 1])
    row[5] = rng.randrange(-64, 128) % 2**64  # $r9 is a bit's position in memory
    row[6], row[7] = 2, rng.getrandbits(12) & FLAGS | 2  # $r10 is the index
    return row


def register(number, kind):
    bits = re.search(r"\d+", kind)[0]
    return {
        "8": ["$ah", "$dl", "$ch"] if "norex" in kind else ["$r8b", "$sil", "$dl"],
        "16": ["$r8w", "$si", "$dx", "$r9w"],
        "32": ["$r8d", "$esi", "$edx", "$r9d"],
        "64": ["$r8", "$rsi", "$rdx", "$r9"],
    }[bits][number]


def constant(name, rng):
    if re.match("CMOV|SETCC", name):
        return rng.randrange(16)
    if re.match("S[HA][LR]|R[OC][LR]|(LOCK_)?BT", name):
        return rng.choice([1, rng.randrange(64), rng.randrange(64)])
    field = re.search(r"i(8|32)", name) or re.search(r"(8|16|32|64)", name)
    bits = int(field[1])
    return (word(rng) + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def instruction(info, rng):
    operands, specs = [], info.operands
    while len(operands) < len(specs):
        position = len(operands)
        spec = specs[position]
        if info.name.startswith("LEA") and position:
            operands += ["$rsi", rng.choice([1, 2, 4, 8]), "$rdx", rng.randrange(-(2**31), 2**31), "$noreg"]
        elif position + 4 < len(specs) and specs[position + 4].register_class == "segment_reg":
            operands += (
                ["$rdi", 1, "$noreg", 8, "$noreg"] if "NOREX" in info.name else ["$rdi", 8, "$r10", -8, "$noreg"]
            )
        elif spec.tied_to is not None:
            operands.append(operands[spec.tied_to])
        elif spec.register_class is None:
            operands.append(constant(info.name, rng))
        elif re.fullmatch(r"XCHG.*rr", info.name):
            operands.append(register(position, spec.register_class))
        elif re.fullmatch(r"BT.*mr", info.name):
            operands.append(register(3, spec.register_class))
        else:
            operands.append(register(rng.randrange("NOREX" in info.name, 3), spec.register_class))
    results, sources = operands[: info.def_count], operands[info.def_count :]
    sources += [f"implicit-def {name}" for name in info.implicit_defs]
    sources += [f"implicit {name}" for name in info.implicit_uses]
    return f"{', '.join(results)}{' = ' if results else ''}{info.name} {', '.join(map(str, sources))}"


def interpreted(function, row, choice):
    inputs = {name: [number] for name, number in zip([*REGISTERS, "$eflags"], row, strict=False)}
    run = Interpreter(function, inputs | {"$rdi": [MEMORY]}, choice=choice)
    places = [(0, SHARED, MEMORY + 8 * index) for index in range(3)]
    for place, number in zip(places, row[-3:], strict=True):
        run.memory.write(place, 8, number)
    run.run()
    registers = [run.read(name).lane(0) for name in REGISTERS]
    return [*registers, run.read("$eflags").lane(0) & FLAGS, *(run.memory.read(place, 8)[0] for place in places)]


def driver(count, cases):
    names = [name[1:] for name in REGISTERS]
    before = "".join(f"mov {8 * index}(%%rbx), %%{name};" for index, name in enumerate(names))
    after = "".join(f"mov %%{name}, {8 * index}(%%rbx);" for index, name in enumerate(names))
    table = ",\n".join(f"{{f{index}, {{{','.join(f'{number}ull' for number in row)}}}}}" for index, row, *_ in cases)
    return f"""
    void {", ".join(f"f{index}(void)" for index in range(count))};
    static struct {{ void (*function)(void); uint64_t row[{len(PLACES)}]; }} cases[] = {{ {table} }};
    int main(void) {{
      for (int each = 0; each < {len(cases)}; each++) {{
        __asm volatile("{before} lea 64(%%rbx), %%rdi; push 56(%%rbx); popf; call *-8(%%rbx); pushf; pop 56(%%rbx);"
                       "{after}" : : "b"(cases[each].row) : "rdi", "memory", "{'", "'.join(names)}");
        cases[each].row[7] &= {FLAGS};
        for (int word = 0; word < {len(PLACES)}; word++) print(cases[each].row[word]);
      }}
      return 0;
    }}"""


def integer_opcodes():
    names = (name for name in MACHINE.opcode_names() if not re.fullmatch(ELSEWHERE, name) and name[0] != "V")
    found = ((info, SEMANTICS.find(info)) for info in map(MACHINE.opcode, names))
    return [info for info, meaning in found if meaning and meaning.__module__.endswith(MODULES)]


def test_every_integer_opcode_agrees_with_the_processor(monkeypatch):
    monkeypatch.setitem(TARGETS, "x86-64", TARGETS["x86-64"]._replace(emulator="env"))
    rng = Random(SEED)
    opcodes = integer_opcodes()
    assert len(opcodes) > 700
    opcodes += [MACHINE.opcode("SETCCr")] * 60
    lines = [instruction(info, rng) for info in opcodes]
    bodies = (["bb.0:", f"  {line}", "  RET64"] for line in lines)
    text = "".join(function_text(body, f"f{index}", "tracksRegLiveness: false") for index, body in enumerate(bodies))
    cases = []
    for index, task in enumerate(select_tasks(read_module(text), target_flags(MACHINE.triple))):
        function = read_function(*task)
        for row in (input_row(rng, opcodes[index].name) for _ in range(RUNS)):
            try:
                cases.append((index, row, interpreted(function, row, 0), interpreted(function, row, 1)))
            except UndefinedBehaviourError:
                assert "DIV" in opcodes[index].name
    numbers = iter(printed_numbers(run_program(driver(len(lines), cases), text, "x86-64", *LLC_FLAGS)))
    wrong = {}
    for index, row, with_zeros, with_ones in cases:
        for place, first, second in zip(PLACES, with_zeros, with_ones, strict=True):
            real = next(numbers)
            if (real ^ first) & ~(first ^ second):  # where the two runs differ, the bit is undefined
                wrong[lines[index]] = f"{place} is {real:#x}, not {first:#x}, for {' '.join(map(hex, row))}"
    assert not wrong, "\n".join(f"{line}: {what}" for line, what in wrong.items())
