"""Every RISC-V opcode that computes, loads or stores, in a small function of its own, against qemu."""

import os
import re
import struct
from random import Random

import pytest
from execution import needs_execution, printed_numbers, run_program
from support import function_text, target_flags

from mirtool.execution.interpreter import Interpreter
from mirtool.execution.memory import SHARED
from mirtool.machine import select_machine
from mirtool.pipeline.files import select_tasks
from mirtool.syntax import read_function, read_module
from mirtool.targets.riscv.semantics import SEMANTICS

SEED = int(os.environ.get("MIRTOOL_TEST_SEED", "0"))
MACHINE = select_machine("riscv64")
RUNS, ROWS, INPUTS = 14, 211, 8  # a row has a word for each operand; the last is the memory that is accessed
CELL = 8 * (INPUTS - 1)
IN_PROGRAMS = r"G_.*|ADJ.*|AUIPC|Pseudo(CALL|TAIL|BRIND|L.?A|MovAddr|Jump|BR).*|C_NOP|FENCE.*|SC_.*"
IN_PROGRAMS += "|MEMBARRIER|UNIMP|EBREAK"
INTEGERS = [0, 1, 2, 31, 32, 63, 64, 0x80, 0xFF00, 2**24 + 1, 2**31 - 1, 2**31, 2**32 - 1, 2**53 + 1, 2**63 - 1, 2**63]
FLOATS = [0.0, 0.5, 1.5, 2.5, 0.3, 1e-40, 1 + 2**-24, 2.0**31, 2.0**31 - 0.5, 2.0**32, 2.0**63, 2.0**64, 3.4028234e38]
FLOATS += [float("inf"), float("nan")]
IMMEDIATES = {
    r"(C_)?(S[LR][LA]|ROR|B...)I(_UW)?": range(1, 64),
    r"(S[LR][LA]|ROR)IW": range(32),
    r"C_.*": range(1, 32),
    r"LUI": range(2**20),
    r"PseudoMovImm": range(-(2**31), 2**31),
    r"Select.*": range(6),
    r"FCVT.*|PseudoFROUND.*": [0, 1, 2, 3, 4, 7],
    r"Pseudo.*(Atomic|Xchg).*": [2, 7],
    r"F?[LS][BHWD]U?": [CELL],
    r"F.*": [0, 7],
    r".*": range(-2048, 2048),
}


def word(rng):
    number = rng.choice([1, -1]) * rng.choice([*FLOATS, rng.uniform(0, 9)])
    single, double = struct.pack("<f", number) + b"\xff" * 4, struct.pack("<d", number)
    floats = [int.from_bytes(pattern, "little") for pattern in (single, single, double, double)]
    special = rng.choice([0x7FF0000000000001, 0xFFFFFFFF7F800001, 0x7FE0000000000000, rng.getrandbits(64)])
    return rng.choice([*floats, special, rng.choice(INTEGERS), -rng.choice(INTEGERS), rng.getrandbits(64)]) % 2**64


def input_row(rng):
    row = [word(rng) for _ in range(INPUTS)]
    return rng.choice([row, row, row, [row[0]] * INPUTS, [*row[:3], row[-1], *row[4:]]])


def immediates(info, rng):
    if all(spec.register_class for spec in info.operands) or info.is_branch:
        return [None]
    allowed = next(allowed for pattern, allowed in IMMEDIATES.items() if re.fullmatch(pattern, info.name))
    return allowed if len(allowed) < 8 else [allowed[0], allowed[-1], rng.choice(allowed)]


def address_position(info):
    if info.name.startswith("AMO"):
        return 2
    if info.may_load or info.may_store:
        return max(info.def_count, 1)
    return None


def wrapper(info, immediate, is_virtual):
    """It gets a row in $x10, loads each register operand from it, and stores the result in its first word."""
    before, operands, after = [], [], []
    for position, spec in enumerate(info.operands):
        kind, number = spec.register_class, position if spec.tied_to is None else spec.tied_to
        if kind is None:
            operands.append("%bb.2" if info.is_branch else str(immediate))
            continue
        size = {"fpr32": "W" if is_virtual else "D"}.get(kind, "D")
        prefix = "F" if kind.startswith("fpr") else ""
        whole = f"%{position}:{kind}" if is_virtual else f"$f{number}_d" if prefix else f"$x{11 + number}"
        operands.append(whole.replace("_d", "_f") if kind == "fpr32" else whole)
        if position == address_position(info):
            before.append(f"{whole} = ADDI $x10, {0 if immediate == CELL else CELL}")
        elif position >= info.def_count:
            before.append(f"{whole} = {prefix}L{size} $x10, {8 * min(position, INPUTS - 1)}")
        elif position == 0:
            after.append(f"{prefix}S{size} {whole}, $x10, 0")
    results = [
        f"early-clobber {name}" if spec.early_clobber else name
        for name, spec in zip(operands, info.operands, strict=True)
    ]
    sources = operands[info.def_count :] + [f"implicit {name}" for name in info.implicit_uses]
    line = f"{', '.join(results[: info.def_count])}{' = ' * bool(info.def_count)}{info.name} {', '.join(sources)}"
    if info.is_branch:
        body = ["successors: %bb.1, %bb.2", *before, line, "bb.1:", "SD $x0, $x10, 0", "PseudoRET", "bb.2:"]
    else:
        body = [*before, line, *after]
    return line, [
        "bb.0:",
        *(text if text.startswith("bb.") else f"  {text}" for text in ["liveins: $x10", *body, "PseudoRET"]),
    ]


def driver(count, rows):
    table = ",".join("{" + ",".join(f"{word}ull" for word in row) + "}" for row in rows)
    names = [f"f{index}" for index in range(count)]
    return f"""
    static const uint64_t rows[][{INPUTS}] = {{ {table} }};
    void {", ".join(f"{name}(void *)" for name in names)};
    static void (*const functions[])(void *) = {{ {", ".join(names)} }};
    int main(void) {{
      for (int function = 0; function < {count}; function++)
        for (int run = 0; run < {RUNS}; run++) {{
          uint64_t data[{INPUTS}];
          memcpy(data, rows[(function * {RUNS} + run) % {ROWS}], sizeof data);
          functions[function](data);
          print(data[0]), print(data[{INPUTS - 1}]);
        }}
      return 0;
    }}"""


def interpreted(function, row, address=0x10000):
    run = Interpreter(function, {"$x10": [address]})
    for index, value in enumerate(row):
        run.memory.write((0, SHARED, address + 8 * index), 8, value)
    run.run()
    return [run.memory.read((0, SHARED, address + place), 8)[0] for place in (0, CELL)]


def is_expanded_early(info):
    return bool(re.match("Select|PseudoFROUND|PseudoQuiet", info.name))


@needs_execution("riscv64")
@pytest.mark.parametrize(("is_virtual", "start", "least"), [(False, "prologepilog", 250), (True, "finalize-isel", 10)])
def test_each_opcode_agrees_with_qemu(is_virtual, start, least):
    rng = Random(SEED)
    rows = [input_row(rng) for _ in range(ROWS)]
    names = [name for name in MACHINE.opcode_names() if not re.fullmatch(f"{IN_PROGRAMS}|(Pseudo)?V.*", name)]
    opcodes = [
        info for info in map(MACHINE.opcode, names) if is_expanded_early(info) == is_virtual and SEMANTICS.find(info)
    ]
    cases = [wrapper(info, immediate, is_virtual) for info in opcodes for immediate in immediates(info, rng)]
    assert len(cases) > least
    header = f"tracksRegLiveness: {str(is_virtual).lower()}"
    text = "".join(function_text(body, f"f{index}", header) for index, (_, body) in enumerate(cases))
    flags = f"-start-before={start}", "-mattr=+zba,+zbb,+zbs,+zicond"
    text_for_llc = re.sub(r"(\S+) = CZERO_(EQZ|NEZ) (\S+), (\S+)", _without_zicond, text)
    # qemu 7.2 counts on past the word if that is zero. Bit 32 stops it, and the instruction does not read that bit.
    text_for_llc = re.sub(r"\S+ = CTZW (\S+)", r"\1 = BSETI \1, 32\n    \g<0>", text_for_llc)
    printed = iter(printed_numbers(run_program(driver(len(cases), rows), text_for_llc, "riscv64", *flags)))
    wrong = {}
    for index, task in enumerate(select_tasks(read_module(text), target_flags("riscv64"))):
        function = read_function(*task)
        for run in range(RUNS):
            row, expected = rows[(index * RUNS + run) % ROWS], [next(printed), next(printed)]
            if (found := interpreted(function, row)) != expected:
                wrong[cases[index][0]] = [list(map(hex, words)) for words in (row, expected, found)]
    assert wrong == {}


def _without_zicond(found):
    """Older qemus lack the extension, so it runs as the mask that the manual says it equals."""
    result, test, value, condition = found.groups()
    is_dropped = f"SLTIU {condition}, 1" if test == "EQZ" else f"SLTU $x0, {condition}"
    return f"{result} = {is_dropped}\n    {result} = ADDI {result}, -1\n    {result} = AND {result}, {value}"
