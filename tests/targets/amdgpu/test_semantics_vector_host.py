"""The same LLVM IR, compiled for the host and for GPUs, must give the same results."""

import ctypes
import re
import subprocess
from random import Random

import pytest
from support import AMDGPU, needs, target_flags

from mirtool.execution.interpreter import Interpreter
from mirtool.pipeline.files import select_tasks
from mirtool.semantics import floats
from mirtool.syntax import read_function, read_module

pytestmark = needs("llc-22", "clang-22")

FORMATS = {"half": floats.HALF, "float": floats.SINGLE, "double": floats.DOUBLE}
LANES = 32
GPUS = ("gfx803", "gfx900", "gfx90a", "gfx950", "gfx1030", "gfx1100", "gfx1200")

# In a step, T is the type, `f(x, y)` calls an intrinsic, #n is a constant, and %0 is the result of the first step.
INTEGER_STEPS = [
    *(f"{name} T %a, %b" for name in ("add", "sub", "mul", "xor")),
    *(f"and T %b, #7; {name} T %a, %0" for name in ("shl", "lshr", "ashr")),
    *(f"{name}(%a, %b)" for name in ("smin", "umax", "uadd.sat", "usub.sat", "sadd.sat", "ssub.sat")),
    *(f"icmp {name} T %a, %b; select B %0, T %c, T #-3" for name in ("slt", "uge", "ne")),
    *(f"{name}(%a)" for name in ("ctpop", "bitreverse", "bswap")),
    *(f"{name}(%a, i1 false)" for name in ("ctlz", "cttz", "abs")),
    "fshr(%a, %b, %c)",
    "mul T %a, %b; add T %0, %c",
    "sub T #1000, %a; add T %0, #-5",
    "smax(%a, #-9); smin(%0, #77)",
    "umin(%a, %b); umin(%0, %c)",
    "smax(%a, %b); smin(%0, %c)",
    "xor T %a, #-1; and T %0, %b; and T %a, %c; or T %1, %2",
    "shl T %a, #3; add T %0, %b",
    "shl T %a, #3; ashr T %0, #9; ashr T %b, #8; mul T %1, %2; add T %3, %c",
    "lshr T %a, #8; and T %0, #255; and T %b, #255; mul T %1, %2",
    "lshr T %a, #3; and T %0, #31; shl T %b, #8; or T %1, %2",
]
FLOAT_STEPS = [
    *(f"{name} T %a, %b" for name in ("fadd", "fsub", "fmul")),
    *(f"{name}(%a)" for name in ("floor", "ceil", "trunc", "roundeven")),
    *(f"fcmp {name} T %a, %b; select B %0, T %c, T #0.5" for name in ("olt", "uge", "one", "oeq", "uno")),
    *(f"{name}(%a, %b)" for name in ("minimum", "maximum", "copysign")),
    "fabs(%a); fneg T %0; fmul T %1, %b; fsub T #2.0, %2",
    "fadd T %a, #-4.0; fmul T %0, #10.0",
    "fadd T %a, %b; maxnum(%0, #0.25); minnum(%1, #3.0)",
    "fmul T %a, %a; maxnum(%0, #0.0); minnum(%1, #1.0)",
    *(f"is.fpclass(%a, i32 {mask}); select B %0, T %b, T %c" for mask in (0x92, 0x14C, 0x221)),
]
FUSED_STEPS = ["fma(%a, %b, %c)", "fma(%a, #10.0, %c)", "fneg T %a; fma(%0, %b, #10.0)"]
CASES = [
    *((type, type, steps) for type in ("i16", "i32", "i64", "<2 x i16>") for steps in INTEGER_STEPS),
    *((type, type, steps) for type in (*FORMATS, "<2 x half>", "<2 x float>") for steps in FLOAT_STEPS),
    *((type, type, steps) for type in ("float", "double", "<2 x float>") for steps in FUSED_STEPS),
    *((real, whole, f"call {whole} @llvm.fpto{sign}i.sat(T %a)") for sign in "su" for real, whole in (("float", "i32"), ("double", "i32"), ("half", "i16"))),
    *((whole, real, f"{sign}itofp T %a to {real}") for sign in "su" for whole in ("i8", "i16", "i32", "i64") for real in ("float", "double")),
    *(("i32", "i64", f"{sign}ext T %a to i64; {sign}ext T %b to i64; mul i64 %0, %1; add i64 %2, %0") for sign in "sz"),
    *((type, type, "and T %b, %c; shufflevector T %a, T %0, <2 x i32> <i32 1, i32 2>; add T %1, %b") for type in ("<2 x i16>", "<2 x i32>")),
    ("<4 x i8>", "<4 x i8>", "shufflevector T %a, T %b, <4 x i32> <i32 6, i32 1, i32 3, i32 4>"),
    ("<4 x i8>", "<4 x i8>", "ashr T %a, #2; add T %0, %b"),
    ("float", "half", "fptrunc T %a to half"),
    ("double", "float", "fptrunc T %a to float"),
    ("float", "double", "fpext T %a to double"),
    ("half", "float", "fpext T %a to float; fpext T %b to float; call float @llvm.fma(float %0, float %1, float %0)"),
    ("float", "float", "bitcast T %b to i32; ashr i32 %0, 24; ldexp(%a, i32 %1)"),
    ("float", "float", "call {T, i32} @llvm.frexp.f32.i32(T %a); extractvalue {T, i32} %0, 0"),
]  # fmt: skip


def shape(type):
    """The count of elements, their type and their width."""
    count, element = re.fullmatch(r"(?:<(\d) x )?(\w+)>?", type).groups()
    return int(count or 1), element, FORMATS[element].bits if element in FORMATS else int(element[1:])


def spell(step, type):
    count = shape(type)[0]
    call = re.fullmatch(r"([\w.]+)\((.*)\)", step)
    if call:
        arguments = re.sub(r"(^|, )([%#])", r"\1T \2", call[2])
        step = f"call {'B' if call[1] == 'is.fpclass' else 'T'} @llvm.{call[1]}({arguments})"
    step = re.sub(r"#([-\d.]+)", rf"splat ({shape(type)[1]} \1)" if count > 1 else r"\1", step)
    step = re.sub(r"\bB\b", f"<{count} x i1>" if count > 1 else "i1", step)
    return re.sub(r"%(\d)", r"%s\1", re.sub(r"\bT\b", type, step))


def function_ir(number, source, result, steps):
    """Every function takes and gives 64-bit integers, so that all are called alike."""
    source_bits, result_bits = (shape(type)[0] * shape(type)[2] for type in (source, result))
    lines = [f"define i64 @f{number}(i64 %a64, i64 %b64, i64 %c64) {{"]
    for name in "abc":
        lines.append(f"%{name}.bits = {'trunc' if source_bits < 64 else 'bitcast'} i64 %{name}64 to i{source_bits}")
        lines.append(f"%{name} = bitcast i{source_bits} %{name}.bits to {source}")
    lines += [f"%s{index} = {spell(step, source)}" for index, step in enumerate(steps.split("; "))]
    lines.append(f"%bits = bitcast {result} %s{steps.count(';')} to i{result_bits}")
    lines.append(f"%wide = {'zext' if result_bits < 64 else 'bitcast'} i{result_bits} %bits to i64")
    return "\n".join([*lines, "ret i64 %wide", "}\n"])


def sample(random, type):
    count, element, bits = shape(type)
    edges = [0, 1, 2, -1, -2, 1 << bits - 1, (1 << bits - 1) - 1, 255, 64]
    if element in FORMATS:
        format = FORMATS[element]
        numbers = (0.5, -1.5, 2.5, 1, 65504, 3e9, *(random.uniform(-9, 9) for _ in range(6)))
        edges += [format.infinity, format.infinity | format.sign_bit, format.infinity + 1, *map(format.encode, numbers)]
    value = random.getrandbits(64)
    for _ in range(count):
        value = value << bits | (random.choice(edges) if random.random() < 0.6 else random.getrandbits(bits)) % 2**bits
    return value % 2**64


def comparable(value, type):
    """NaNs are alike."""
    count, element, bits = shape(type)
    parts = [value >> bits * index & 2**bits - 1 for index in range(count)]
    is_nan = FORMATS[element].is_nan if element in FORMATS else lambda _: False
    return ["nan" if is_nan(part) else hex(part) for part in parts], value >> bits * count


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    library = tmp_path_factory.mktemp("host") / "cases.so"
    code = "".join(function_ir(number, *case) for number, case in enumerate(CASES))
    command = ["clang-22", "-w", "-x", "ir", "-", "-shared", "-fPIC", "-lm", "-o", library]
    subprocess.run(command, input=code, text=True, check=True)
    return ctypes.CDLL(str(library))


def disagreements(host, cpu, stop, numbers):
    code = "".join(function_ir(number, *CASES[number]) for number in numbers)
    command = ["llc-22", f"-mtriple={AMDGPU}", f"-mcpu={cpu}", f"-stop-after={stop}", "-o", "-"]
    text = subprocess.run(command, input=code, text=True, stdout=subprocess.PIPE, check=True).stdout
    for number, task in zip(numbers, select_tasks(read_module(text), target_flags(cpu=cpu)), strict=True):
        (source, result, _), random = CASES[number], Random(f"{cpu} {stop} {number}")
        rows = [[sample(random, source) for _ in "abc"] for _ in range(LANES)]
        inputs = {f"$vgpr{index}": [row[index // 2] >> index % 2 * 32 for row in rows] for index in range(6)}
        run = Interpreter(read_function(*task), inputs)
        run.run()
        expected = host[f"f{number}"]
        expected.restype, expected.argtypes = ctypes.c_uint64, [ctypes.c_uint64] * 3
        for lane, row in enumerate(rows):
            found = run.results["$vgpr0"].lane(lane) | run.results["$vgpr1"].lane(lane) << 32
            if comparable(found, result) != comparable(expected(*row), result):
                yield CASES[number], [hex(value) for value in (*row, found, expected(*row))]
                break


@pytest.mark.parametrize("cpu", GPUS)
@pytest.mark.parametrize("stop", ["finalize-isel", "postrapseudos"])
def test_compiled_code_agrees_with_the_host(host, cpu, stop):
    """Each GPU takes a quarter of the cases. For a 64-bit bswap, llc at first copies through 16-bit registers."""
    share = range(GPUS.index(cpu) % 4, len(CASES), 4)
    numbers = [number for number in share if stop != "finalize-isel" or CASES[number][1:] != ("i64", "bswap(%a)")]
    assert list(disagreements(host, cpu, stop, numbers)) == []
