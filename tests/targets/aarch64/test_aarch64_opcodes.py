"""Every AArch64 opcode that has a meaning, in a small function of its own, against qemu."""

import os
import re
from random import Random

from execution import needs_execution, printed_numbers, run_program
from support import function_text, target_flags

from mirtool.execution.interpreter import Interpreter
from mirtool.execution.memory import SHARED
from mirtool.machine import select_machine
from mirtool.pipeline.files import select_tasks
from mirtool.syntax import read_function, read_module
from mirtool.targets.aarch64.semantics import SEMANTICS

pytestmark = needs_execution("aarch64")

SEED = int(os.environ.get("MIRTOOL_TEST_SEED", "0"))
MACHINE = select_machine("aarch64")
RUNS, ROWS = 5, 101  # each function runs on a few consecutive rows of inputs
SLOTS = 12  # of 16 bytes: one for each operand, which also takes its result, the flags, and memory to access
FLAGS, BASE = 5, 9
DOUBLES = [0x3FF8, 0xBFE0, 0x4004, 0xC00C, 0x7FF0, 0xFFF0, 0x7FF8, 0x7FF4, 0x8000, 0x41E0, 0xC1E0, 0x43E0, 0x43F0]
WORDS = [0, 1, 31, 32, 63, 64, 0x80, 0xFF, 0x8000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF, 0xFFFFFFFE]
WORDS += [0x3FC00000, 0xC0200000, 0x7F800000, 0x7FA00000, 0x4F000000, 0x3E00C100, 0x7C007D00]

# They need symbols or other instructions, or give no result.
IN_PROGRAMS = r"COPY|INSERT_SUBREG|BL?R?|BLRNoIP|TCRETURN.*|JumpTable.*|MOVaddr.*|ADRP?|LOADgot"
IN_PROGRAMS += r"|HINT|BRK|STL?X[RP].|CMP_SWAP.*"
CONDITION, NIBBLE, BIT, BYTE = range(16), range(16), range(2), range(256)


def immediates(name):
    """What the encoding holds, for each immediate in turn."""
    bits = 64 if "X" in name[3:] else 32
    lane = int((re.findall(r"i(8|16|32|64)", name) or [64])[0])
    lanes = range(128 // lane)
    patterns = [
        size // 64 << 12 | rotation << 6 | (-2 * size & 63) | length
        for size in (2, 4, 8, 16, 32, 64)[: 5 + bits // 64]
        for rotation in (0, 1, size - 1)
        for length in (0, size // 2 - 1, size - 2)
    ]
    table = {
        r"(ADD|SUB)S?[WX]ri": [range(4096), (0, 12)],
        r"(ADD|SUB)S?[WX]rs": [[kind << 6 | amount for kind in range(3) for amount in range(bits)]],
        r".*[WX]rs": [[kind << 6 | amount for kind in range(4) for amount in range(bits)]],
        r".*Xrx64": [(24, 27, 56, 60)],
        r".*[WX]rx": [[kind << 3 | amount for kind in (0, 1, 2, 4, 5, 6) for amount in range(5)]],
        r"(ANDS?|ORR|EOR)[WX]ri": [patterns],
        r".?BFM.*|EXTR.*": [range(bits), range(bits)],
        r"TBN?Z.": [range(bits - 32, bits)],
        r"CCM..i": [range(32), NIBBLE, CONDITION],
        r"F?CCM.*|F?CS.*|Bcc": [NIBBLE, CONDITION],
        r"MOVi..imm": [range(-(2**31), 2**31)],
        r"MOV[ZNK].i": [range(2**16), range(0, bits, 16)],
        r".*_msl": [BYTE, (264, 272)],
        r"(MOVI|MVNI|FMOV|ORR|BIC)(?!DX).*": [BYTE, range(0, lane, 8)],
        r"FMOVDXHighr": [(1,)],
        r".*_idx0": [(0,)],
        r".*ro[WX]": [BIT, BIT],
        r"(LD|ST)N?P.*": [range(-1, 2)],
        r".*ui": [range(3)],
        r"(LD|ST)U?R.*|PRFUMi": [range(-32, 33)],
        r"(FCVTZ.|.CVTF)S.*": [range(1, 33)],
        r"EXTv8i8": [range(8)],
        r".?SHL.*": [range(lane)],
        r".?S[HR][RA].*": [range(1, lane + 1)],
        r"[DI][MS]B": [(9, 11, 15)],
    }
    found = next((ranges for key, ranges in table.items() if re.fullmatch(key, name)), [lanes, lanes])
    return iter([NIBBLE, *found] if name.startswith("PRF") else found)


def input_rows(rng):
    def word():
        return rng.choice([rng.choice(WORDS), rng.getrandbits(32)])

    def double():
        return rng.choice([rng.choice(DOUBLES) << 48, word() << 32 | word(), word() << 32 | word(), word()])

    def row():
        slots = [double() << 64 | double() for _ in range(SLOTS)]
        if rng.random() < 0.25:
            slots[:3] = [slots[0]] * 3  # so that comparisons find equal operands
            slots[BASE] = slots[0]
        slots[FLAGS] = rng.getrandbits(4) << 28
        return slots

    return [row() for _ in range(ROWS)]


def wrapper(info, rng):
    """The instruction, and a function around it that loads whole registers from $x0 and stores them back."""
    name, before, after, operands, ranges = info.name, [], [], [], immediates(info.name)
    for position, spec in enumerate(info.operands):
        kind = spec.register_class
        if kind is None:
            is_target = info.is_branch and position == len(info.operands) - 1
            operands.append("%bb.2" if is_target else str(rng.choice(next(ranges))))
            continue
        slot, bits = position if spec.tied_to is None else spec.tied_to, int(re.search(r"\d+", kind)[0])
        letter, whole, offset = (
            ("wx"[bits // 64], "X", 2 * slot) if "gpr" in kind else ("bhsdq"[bits.bit_length() - 4], "Q", slot)
        )
        register = f"${whole.lower()}{slot + 1}"
        operands.append(f"${letter}{slot + 1}")
        if position < info.def_count:
            after.append(f"STR{whole}ui {register}, $x0, {offset}")
        if kind == "gpr64sp" and re.match("LD|ST|CAS|SWP", name):
            before.append(f"{register} = ADDXri $x0, {16 * BASE}, 0")
        elif position == 2 and re.search("ro[WX]", name):
            before.append(f"{register} = MOVZXi {rng.randrange(3)}, 0")
        else:
            before.append(f"{register} = LDR{whole}ui $x0, {offset}")
    if "$nzcv" in info.implicit_uses:
        before += [f"$x9 = LDRXui $x0, {2 * FLAGS}", "$nzcv = COPY $x9"]
    if "$nzcv" in info.implicit_defs:
        after += ["$x9 = COPY $nzcv", f"STRWui $w9, $x0, {4 * FLAGS}"]
    results, sources = operands[: info.def_count], operands[info.def_count :]
    sources += [f"implicit-def {each}" for each in info.implicit_defs] + [
        f"implicit {each}" for each in info.implicit_uses
    ]
    line, leave = f"{', '.join(results)}{' = ' if results else ''}{name} {', '.join(sources)}", "RET $lr"
    blocks = [[*before, line, *after, leave]]
    if info.is_branch:
        blocks = [["successors: %bb.1, %bb.2", *before, line], ["STRXui $x0, $x0, 0", leave], [leave]]
    lines = [text for number, block in enumerate(blocks) for text in [f"bb.{number}:", *(f"  {x}" for x in block)]]
    return line, function_text(lines, f"run_{name}", "tracksRegLiveness: false")


def driver(names, rows):
    table = ",\n".join("{" + ",".join(f"{slot % 2**64}ull,{slot >> 64}ull" for slot in row) + "}" for row in rows)
    return f"""
    _Alignas(16) uint64_t data[{2 * SLOTS}];
    static const uint64_t rows[][{2 * SLOTS}] = {{ {table} }};
    void {", ".join(f"run_{name}(void *)" for name in names)};
    static void (*const functions[])(void *) = {{ {", ".join(f"run_{name}" for name in names)} }};
    int main(void) {{
      __asm volatile("msr fpcr, %0" : : "r"(1ul << 25));  // the default NaN
      print((uintptr_t)data);
      for (int function = 0; function < {len(names)}; function++)
        for (int row = function % {ROWS - RUNS}, end = row + {RUNS}; row < end; row++) {{
          memcpy(data, rows[row], sizeof data);
          functions[function](data);
          uint64_t hash = 0;
          for (int word = 0; word < {2 * SLOTS}; word++) hash = (hash ^ hash >> 32 ^ data[word]) * 0x9E3779B97F4A7C15;
          print(hash);
        }}
      return 0;
    }}"""


def interpreted_hash(function, address, row):
    run, result = Interpreter(function, {"$x0": [address]}), 0
    run.memory.write((0, SHARED, address), 16 * SLOTS, sum(slot << 128 * index for index, slot in enumerate(row)))
    run.run()
    data = run.memory.read((0, SHARED, address), 16 * SLOTS)[0]
    for word in range(2 * SLOTS):
        result = (result ^ result >> 32 ^ data >> 64 * word) * 0x9E3779B97F4A7C15 % 2**64
    return result


def test_every_opcode_agrees_with_qemu():
    opcodes = map(MACHINE.opcode, MACHINE.opcode_names())
    opcodes = [info for info in opcodes if SEMANTICS.find(info) and not re.fullmatch(IN_PROGRAMS, info.name)]
    opcodes = [info for info in opcodes if not info.name.startswith("G_")]  # no processor runs those
    assert len(opcodes) > 1500
    rng = Random(SEED)
    rows = input_rows(rng)
    lines, functions = zip(*(wrapper(info, rng) for info in opcodes), strict=True)
    text, flags = "".join(functions), ["-mattr=+lse,+rcpc,+fullfp16", "-O0", "-start-before=postrapseudos"]
    output = run_program(driver([info.name for info in opcodes], rows), text, "aarch64", *flags)
    address, *hashes = printed_numbers(output)
    wrong = []
    for index, task in enumerate(select_tasks(read_module(text), target_flags("aarch64"))):
        function, first = read_function(*task), index % (ROWS - RUNS)
        found = [interpreted_hash(function, address, row) for row in rows[first : first + RUNS]]
        if found != hashes[index * RUNS : (index + 1) * RUNS]:
            wrong.append(lines[index])
    assert index + 1 == len(opcodes)
    assert not wrong, "\n".join(wrong)
