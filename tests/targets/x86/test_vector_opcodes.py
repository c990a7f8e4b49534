"""Every SSE and VEX opcode that has a meaning against real execution, and what needs no LLVM to check."""

import os
import re
from random import Random

import pytest
from execution import needs_execution, printed_numbers, run_program
from support import function_text, target_flags

from mirtool.machine import select_machine
from mirtool.pipeline.files import select_tasks
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.floats import format_of
from mirtool.semantics.physical import PhysicalRegisters
from mirtool.semantics.registry import execute, meaning_of
from mirtool.semantics.state import State, UnsupportedError
from mirtool.syntax import read_function, read_module
from mirtool.targets.x86.semantics import encodings

SEED = int(os.environ.get("MIRTOOL_TEST_SEED", "0"))
MACHINE = select_machine("x86_64-linux-gnu")
RUNS, ROWS = 6, 61
# A row has $ymm0 to $ymm3, 32 bytes of memory, $rax and the flags.
MEMORY, RAX, FLAGS, ROW_BYTES = 128, 160, 168, 192
SINGLES = [0, 1, 5, 31, 32, 0x80, 0x7FFF8000, 0xFFFFFFFF, 0x80000000, 0x3F800000, 0x3FC00000, 0xC0200000, 0x3F000000]
SINGLES += [0x7F800000, 0xFF800000, 0x7FC00000, 0x7F800001, 0x4F000000, 0xCF000000, 0x5F000000, 0x4EFFFFFF]
DOUBLES = [0, 1, 15, 63, 64] + [top << 48 for top in (0x8000, 0x3FF0, 0xBFF8, 0x4004, 0x7FF0, 0xFFF0, 0x7FF8, 0x41E0)]
DOUBLES += [0x43E0 << 48, 0xC3E0 << 48, 0x41DFFFFFFFE00000, 0xC1E0000000100000]
MAKES_NAN = r"V?(?:ADD|SUB|MUL|DIV|SQRT|ROUND|FN?M\w+\d|CVT[SP][SD]2)[SP]([SD]).*"


class Registers(State):
    """Runs single instructions on a row, whose address is zero."""

    def __init__(self, function, row):
        super().__init__(function)
        self.memory = bytearray(row)
        self.file = PhysicalRegisters(self.machine, lambda cell: Concrete.of(0, cell.bits))
        self.faults, self.undefined_bits = [], 0
        for number in range(4):
            self.put(f"$ymm{number}", self.load(Concrete.of(32 * number, 64), 32))
        self.put("$rax", self.load(Concrete.of(RAX, 64), 8))

    def constant(self, value, bits):
        return Concrete.of(value, bits)

    def arbitrary(self, bits):
        self.undefined_bits = bits
        return Concrete.of(0, bits)

    def get(self, name, bits):
        return self.file.get(name, bits)

    def put(self, name, value):
        self.file.put(name, value)

    def load(self, address, size, space=0, active=None):
        return Concrete.of(int.from_bytes(self.memory[address.lane(0) :][:size], "little"), 8 * size)

    def store(self, address, value, space=0, active=None):
        start, size = address.lane(0), value.bits // 8
        self.memory[start : start + size] = value.lane(0).to_bytes(size, "little")

    def undefined_if(self, condition, reason):
        self.faults += [reason] * condition.lane(0)

    def number(self, name):
        return self.read(name).lane(0)


def parsed(lines):
    text = function_text("bb.0:\n" + "".join(f"  {line}\n" for line in lines))
    (task,) = select_tasks(read_module(text), target_flags(MACHINE.triple))
    return read_function(*task)


def after(line, row=bytes(range(ROW_BYTES))):
    function = parsed([line])
    state = Registers(function, row)
    execute(state, next(iter(function.instructions())))
    return state


def spelled(info, rng):
    """The result goes to register 1, or to $rax."""
    words, position, vectors = [], 0, iter([2, 3, 0])
    while position < len(info.operands):
        spec = info.operands[position]
        if spec.kind == "memory":
            words.append(f"$rdi, 1, $noreg, {MEMORY}, $noreg")
            position += 4
        elif not spec.register_class:
            words.append(
                str(
                    rng.randrange(
                        rng.choice([8, 32, 256]) if "CMP" not in info.name else 8 << 2 * (info.name[0] == "V")
                    )
                )
            )
        elif spec.register_class.startswith("gr"):
            words.append("$rax" if spec.register_class == "gr64" else "$eax")
        else:
            number = 1 if position < info.def_count or spec.tied_to is not None else next(vectors)
            words.append(
                f"${'y' if '256' in spec.register_class else 'z' if '512' in spec.register_class else 'x'}mm{number}"
            )
        position += 1
    words += [f"implicit-def {name}" for name in info.implicit_defs] + [
        f"implicit {name}" for name in info.implicit_uses
    ]
    return f"{words.pop(0) + ' = ' if info.def_count else ''}{info.name} {', '.join(words)}"


def input_row(rng):
    def word():
        singles = [
            rng.choice([rng.choice(SINGLES), rng.getrandbits(32), 0x40000000 + rng.getrandbits(27)]) for _ in "ab"
        ]
        return rng.choice([rng.choice(DOUBLES), singles[0] << 32 | singles[1], (1 << 62) + rng.getrandbits(57)])

    vectors = [b"".join(word().to_bytes(8, "little") for _ in range(4)) for _ in range(ROW_BYTES // 32)]
    if rng.random() < 0.15:
        vectors[1:5] = [vectors[1]] * 4  # so that comparisons find equal operands
    return b"".join(vectors)


def wrapped(number, line):
    body = [f"$ymm{n} = VMOVUPSYrm $rdi, 1, $noreg, {32 * n}, $noreg" for n in range(4)]
    body += [f"$rax = MOV64rm $rdi, 1, $noreg, {RAX}, $noreg", line]
    body += ["VMOVUPSYmr $rdi, 1, $noreg, 32, $noreg, $ymm1", f"MOV64mr $rdi, 1, $noreg, {RAX}, $noreg, $rax"]
    body += ["PUSHF64 implicit-def $rsp, implicit $rsp, implicit $eflags, implicit $df"]
    body += [f"POP64rmm $rdi, 1, $noreg, {FLAGS}, $noreg, implicit-def $rsp, implicit $rsp", "RET64"]
    return f"---\nname: f{number}\nbody: |\n  bb.0:\n" + "".join(f"    {each}\n" for each in body) + "...\n"


def with_one_nan(value, bits):
    format = format_of(bits)
    parts = [value >> low & (1 << bits) - 1 for low in range(0, 256, bits)]
    return [format.nan if format.is_nan(part) else part for part in parts]


def modelled_opcodes():
    matches = filter(None, map(encodings._NAME.fullmatch, MACHINE.opcode_names()))
    infos = [MACHINE.opcode(match[0]) for match in matches if match[2] in encodings.OPERATIONS]
    return [info for info in infos if meaning_of(info, "x86")]


@needs_execution("x86-64")
def test_every_sse_and_vex_opcode_computes_what_the_processor_does():
    rng = Random(SEED)
    infos = [info for info in modelled_opcodes() if "EVEX" not in info.traits]
    assert len(infos) > 1500
    lines, rows = [spelled(info, rng) for info in infos], [input_row(rng) for _ in range(ROWS)]
    names = [f"f{number}" for number in range(len(lines))]
    driver = f"""
    void {", ".join(f"{name}(void *)" for name in names)};
    void (*const functions[])(void *) = {{{", ".join(names)}}};
    const unsigned char rows[][{ROW_BYTES}] = {{{", ".join("{" + ",".join(map(str, row)) + "}" for row in rows)}}};
    _Alignas(32) uint64_t row[{ROW_BYTES // 8}];
    int main(void) {{
      for (int run = 0; run < {len(lines) * RUNS}; run++) {{
        memcpy(row, rows[run % {ROWS}], sizeof row);
        functions[run / {RUNS}](row);
        for (int i = 4; i < 8; i++) print(row[i]);
        for (int i = {MEMORY // 8}; i <= {FLAGS // 8}; i++) print(row[i]);
      }}
      return 0;
    }}"""
    code = "".join(wrapped(*each) for each in enumerate(lines))
    printed = printed_numbers(run_program(driver, code, "x86-64", "-mcpu=haswell", "-start-after=livedebugvalues"))
    function, wrong = parsed(lines), {}
    instructions = list(function.instructions())
    for run in range(len(lines) * RUNS):
        inst, state, words = instructions[run // RUNS], Registers(function, rows[run % ROWS]), printed[10 * run :][:10]
        execute(state, inst)
        vector, memory = (sum(word << 64 * at for at, word in enumerate(part)) for part in (words[:4], words[4:8]))
        undefined = (1 << 128) - (1 << 128 - state.undefined_bits)
        vectors = [state.number("$ymm1") & ~undefined, vector & ~undefined]
        if match := re.fullmatch(MAKES_NAN, inst.opcode):
            vectors = [with_one_nan(each, 32 if match[1] == "S" else 64) for each in vectors]
        pairs = [vectors, (state.load(Concrete.of(MEMORY, 64), 32).lane(0), memory), (state.number("$rax"), words[8])]
        if "$eflags" in inst.info.implicit_defs:
            pairs.append((state.get("$eflags", 32).lane(0) & 0x8D5, words[9] & 0x8D5))
        if state.faults or any(ours != real for ours, real in pairs):
            wrong[lines[run // RUNS]] = pairs
    assert not wrong, "\n".join(wrong)


def test_every_evex_opcode_computes_what_its_vex_form_does():
    """qemu has no AVX-512, so the VEX forms, which it checks, stand in."""
    rng, compared = Random(SEED), 0
    infos = [info for info in modelled_opcodes() if "EVEX" in info.traits and "RNDSCALE" not in info.name]
    pairs = []
    for info in infos:
        twin = MACHINE.opcode(re.sub(r"Z(128)?(?=[rm])", "", info.name.replace("Z256", "Y"), count=1))
        is_wide = any(spec.register_class in ("vr256x", "vr512") for spec in info.operands)
        is_alike = twin and ("Z256" in info.name or not (is_wide))
        pairs += [spelled(each, Random(len(pairs))) for each in (info, twin if is_alike else info)]
    function = parsed(pairs)
    instructions = list(function.instructions())
    for evex, vex in zip(instructions[::2], instructions[1::2], strict=True):
        row = input_row(rng)
        first, second = Registers(function, row), Registers(function, row)
        execute(first, evex)
        execute(second, vex)
        assert first.memory == second.memory, evex
        assert [first.number(name) for name in ("$zmm1", "$rax")] == [second.number(name) for name in ("$zmm1", "$rax")]
        compared += evex.opcode != vex.opcode
    assert compared > 500


def test_only_a_vex_write_clears_the_bits_above():
    assert after("$xmm1 = MOVAPSrr $xmm2").number("$ymm1") >> 128 == int.from_bytes(bytes(range(48, 64)), "little")
    assert after("$xmm1 = VMOVAPSrr $xmm2").number("$ymm1") == int.from_bytes(bytes(range(64, 80)), "little")


@pytest.mark.parametrize(("opcode", "faults"), [("MOVAPSrm", True), ("VMOVAPSrm", True), ("MOVUPSrm", False)])
def test_a_misaligned_access_faults_where_the_opcode_needs_alignment(opcode, faults):
    assert bool(after(f"$xmm1 = {opcode} $rdi, 1, $noreg, 8, $noreg").faults) == faults


def test_masked_forms_have_no_meaning():
    with pytest.raises(UnsupportedError):
        after("$xmm1 = VPADDDZ128rrkz $k1, $xmm2, $xmm3")
