"""Whole programs: calls, frames, globals and their limits; and the fast forms against the plain ones."""

import json
import subprocess
from random import Random

import pytest
from click.testing import CliRunner
from support import function_text, needs, parse_function

from mirtool.cli import mirtool
from mirtool.execution import layout
from mirtool.execution.interpreter import Interpreter
from mirtool.execution.memory import SHARED, FlatMemory, Memory
from mirtool.ir import Global
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.physical import PhysicalRegisters, WholeRegisters

PROGRAM = r"""
typedef __SIZE_TYPE__ size;
#define APART __attribute__((noinline))
static unsigned counts[3000] = {1, 2, 3};
APART unsigned fib(unsigned n) { return n < 2 ? n : fib(n - 1) * 3 + fib(n - 2); }
APART unsigned many(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k) {
  return a + 2 * b + 3 * c + d + e + f + 5 * g + 7 * h + 11 * i + 13 * j + 17 * k;
}
APART unsigned tail(unsigned n) { return fib(n + 1); }
APART unsigned sum(unsigned char *p, size n) { return p[0] + p[n - 1]; }
APART unsigned grow(unsigned n) {
  unsigned char room[n];
  __builtin_memset(room, n, n);
  return many(1, 2, 3, 4, 5, 6, 7, 8, n, 10, 11) + sum(room, n);
}
unsigned (*volatile chosen)(unsigned) = tail;
unsigned f(unsigned n) {
  __builtin_memmove(counts + 1, counts, n * 4);
  return chosen(n) + grow(n + 30) + counts[3];
}
"""
FIB_6 = 360
EXPECTED = FIB_6 + (1 + 4 + 9 + 15 + 35 + 56 + 11 * 35 + 130 + 187) + 70 + 3
CPUS = {"x86_64": ("edi", "eax"), "aarch64": ("w0", "w0"), "riscv64": ("x10", "x10")}
STAGES = ["-stop-after=finalize-isel", "-stop-before=prologepilog", "-stop-before=livedebugvalues"]


def run(text, *words):
    return CliRunner().invoke(mirtool, ["run", "--function=f", "--json", *words], input=text)


@needs("clang-22", "llc-22")
@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("cpu", CPUS)
def test_a_program_gives_its_result_at_every_stage(cpu, stage):
    def output(command, text):
        return subprocess.run(command.split(), input=text, capture_output=True, text=True, check=True).stdout

    module = output(f"clang-22 --target={cpu}-linux-gnu -O2 -S -emit-llvm -x c - -o -", PROGRAM)
    result = run(output(f"llc-22 -O2 -relocation-model=pic {stage} -o -", module), f"--set={CPUS[cpu][0]}=5")
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["registers"][CPUS[cpu][1]] == EXPECTED


def arm(first, second="RET_ReallyLR", framed=False):
    module = "--- |\n  @v = global i64 41\n  define void @f() { ret void }\n  define void @g() { ret void }\n...\n"
    header = f"frameInfo: {{ isCalleeSavedInfoValid: {str(framed).lower()} }}"
    texts = [function_text(code.split("; "), name, header) for name, code in (("f", first), ("g", second))]
    return run(module + "".join(texts), "--mtriple=aarch64", "--set=x19=7")


def call(name):
    return f"BL {name}, csr_aarch64_aapcs, implicit-def $lr, implicit $sp"


@pytest.mark.parametrize(("framed", "expected"), [(False, 7), (True, 0)])
def test_saved_registers_are_restored_only_for_a_callee_with_no_prologue(framed, expected):
    result = arm(f"{call('@g')}; RET_ReallyLR implicit $x19", "$x19 = COPY $xzr; RET_ReallyLR", framed)
    assert json.loads(result.stdout)["registers"] == {"x19": expected}


def test_a_global_has_its_initializer():
    result = arm("%0:_(p0) = G_GLOBAL_VALUE @v; %1:_(s64) = G_LOAD %0 :: (load (s64)); RET_ReallyLR implicit %1")
    assert list(json.loads(result.stdout)["registers"].values()) == [41]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (call("&puts"), "RET_ReallyLR", "the file has no code for 'puts'"),
        (call("@g"), call("@g"), "nested more than 10,000 deep"),
        (call("@g"), "$lr = COPY $x19; RET_ReallyLR", "the return address is not the caller's"),
        (call("@g"), "$x0 = COPY $x19", "'g' has no return"),
        ("BLR $x19, csr_aarch64_aapcs", "RET_ReallyLR", "no function lies at 0x7"),
        (f"$x2 = MOVi64imm -1; {call('&memset')}", "RET_ReallyLR", "its length, -1, is not within"),
    ],
)
def test_what_cannot_be_followed_is_an_error(first, second, message):
    result = arm(f"{first}; RET_ReallyLR", second, framed=True)
    assert result.exit_code and message in result.stderr


@pytest.mark.parametrize(("rest", "is_kept"), [(", implicit $dl", True), ("", False)])
def test_an_undefined_register_keeps_the_part_that_is_read_beside_it(rest, is_kept):
    text = function_text([f"$ecx = MOV32rr undef $edx{rest}", "RET64 implicit $cl"])
    result = run(text, "--mtriple=x86_64", "--set=edx=77", "--choice=0")
    assert json.loads(result.stdout)["registers"] == {"cl": 77 * is_kept}


def test_a_suspended_run_goes_on_where_it_was():
    function = parse_function(function_text("$x1 = COPY $x0\nRET_ReallyLR implicit $x1"), triple="aarch64")
    state = Interpreter(function, {"$x0": [3]})
    state.run(watch=lambda inst: state.suspend())
    assert state.is_suspended and not state.results
    state.run()
    assert state.results["$x1"].numbers() == [3] and state.steps == 2


def test_globals_are_aligned_and_apart():
    sizes = {f"g{number}": 300_000 if number % 20 == 0 else 8 for number in range(400)}
    lines = "".join(f"  @{name} = external global [{size} x i8], align 64\n" for name, size in sizes.items())
    function = parse_function(f"--- |\n{lines}...\n" + function_text("RET_ReallyLR"), triple="aarch64")
    spans = sorted((layout.address_of(function, Global(name)), size) for name, size in sizes.items())
    ends = [start + size for start, size in spans]
    assert all(start % 64 == 0 and start > end for (start, _), end in zip(spans, [0, *ends], strict=False))


def test_scalars_compute_what_lanes_do():
    random = Random(1)
    binary = [
        "__add__",
        "__sub__",
        "__mul__",
        "__and__",
        "__or__",
        "__xor__",
        "shl",
        "lshr",
        "ashr",
        "udiv",
        "urem",
        "sdiv",
        "eq",
        "ult",
        "slt",
        "concat",
    ]
    for _ in range(200):
        bits = random.choice([1, 8, 64])
        numbers = [random.choice([0, 1, 5, -1, random.getrandbits(64)]) % (1 << bits) for _ in range(2)]
        for name in binary:
            fast = getattr(Concrete.of(numbers[0], bits), name)(Concrete.of(numbers[1], bits))
            plain = getattr(Concrete(bits, numbers[:1] * 2), name)(Concrete(bits, numbers[1:] * 2))
            assert (fast.bits, fast.numbers(2)) == (plain.bits, plain.numbers()), name


def test_whole_registers_overlap_as_cells_do():
    machine, random = parse_function(function_text("RET 0"), triple="x86_64").machine, Random(2)
    files = [kind(machine, lambda cell: Concrete.of(0, cell.bits)) for kind in (PhysicalRegisters, WholeRegisters)]
    for _ in range(1000):
        written, read = random.choices(["$al", "$ah", "$ax", "$eax", "$rax", "$xmm0", "$ymm0"], k=2)
        value = Concrete.of(random.getrandbits(256), machine.registers.size(written))
        for file in files:
            file.put(written, value)
        plain, fast = (file.get(read, machine.registers.size(read)).numbers() for file in files)
        assert plain == fast


def test_flat_memory_holds_what_plain_memory_does():
    random, plain, flat = Random(3), Memory(5), FlatMemory(5, lambda address: None, lambda address, size: (0, b""))
    for _ in range(300):
        place, other, size = (
            (0, SHARED, random.randrange(300)),
            (0, SHARED, random.randrange(300)),
            random.randint(1, 80),
        )
        value, poison = random.getrandbits(8 * size), random.choice([0, 0, 0, 0xFF])
        for memory in (plain, flat):
            memory.write(place, size, value, poison)
        plain.write(other, 9, *plain.read(place, 9)[:2])
        flat.move(other[2], place[2], 9)
        assert plain.read(other, size) == flat.read(other, size)
    assert set(plain.stored_places()) == set(flat.stored_places())
