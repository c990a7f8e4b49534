"""`regbank-select` on AMDGPU: the banks that it picks, the meaning of its rewrites, and what llc makes of them."""

import re
from random import Random

import pytest

from mirtool.checks.equivalence import compare
from mirtool.execution.interpreter import Interpreter
from tests.support import function_text, interpret, llc, needs_llc, optimize, parse_function

HEADER = "tracksRegLiveness: true\nlegalized: true"


def selected(code, **target):
    return optimize(function_text(code, header=HEADER), "regbank-select", **(target or {"cpu": "gfx90a"}))


def bank(text, name):
    return re.search(rf"%{name}:(\w+)\(", text)[1]


def gpu_program(code, file):
    """`%x` and `%y` have 64 bits, `%a` and `%b` 32, `%h` and `%g` 16; `%u` and `%v` are packed; `%c` is a boolean."""
    first = 4 if file == "sgpr" else 0
    registers = [f"{file}{first + n}" for n in range(6)]
    lines = [
        f"liveins: {', '.join('$' + name for name in registers)}",
        f"%x:_(s64) = COPY ${registers[0]}_{registers[1]}",
        f"%y:_(s64) = COPY ${registers[2]}_{registers[3]}",
        f"%a:_(s32) = COPY ${registers[4]}",
        f"%b:_(s32) = COPY ${registers[5]}",
        "%h:_(s16) = G_TRUNC %a",
        "%g:_(s16) = G_TRUNC %b",
        "%u:_(<2 x s16>) = G_BITCAST %a",
        "%v:_(<2 x s16>) = G_BITCAST %b",
        "%c:_(s1) = G_ICMP intpred(ult), %a, %b",
        *(f"%k{n}:_(s32) = G_CONSTANT i32 {n}" for n in dict.fromkeys(re.findall(r"%k(\d+)", code))),
        *code.split("; "),
    ]
    type = re.search(r"%r:_\((.*?)\)", code)[1]
    output = "$vgpr0_vgpr1" if type == "s64" else "$vgpr0"
    widening = {"s1": "G_ZEXT", "s16": "G_ZEXT", "<2 x s16>": "G_BITCAST"}.get(type)
    lines += [f"%out:_(s32) = {widening} %r"] * bool(widening)
    lines += [f"{output} = COPY {'%out' if widening else '%r'}", f"SI_RETURN implicit {output}"]
    return function_text(lines, header=HEADER)


CASES = [
    *(f"%r:_(s64) = {opcode} %x, %y" for opcode in ("G_AND", "G_OR", "G_XOR", "G_MUL")),
    *(f"%r:_({type}) = {opcode} %c" for opcode in ("G_ZEXT", "G_SEXT") for type in ("s16", "s32", "s64")),
    *(f"%r:_(s64) = {opcode} {value}" for opcode in ("G_ZEXT", "G_SEXT") for value in ("%a", "%h")),
    *(f"%r:_(s64) = G_SEXT_INREG %x, {bits}" for bits in (7, 32, 41)),
    *(f"%r:_(s32) = {opcode} %x" for opcode in ("G_CTPOP", "G_AMDGPU_FFBH_U32", "G_AMDGPU_FFBL_B32")),
    *(f"%r:_(s64) = {opcode} %x, %k5, %k{bits}" for opcode in ("G_UBFX", "G_SBFX") for bits in (9, 32, 47)),
    *(f"%m:_(s32) = G_AND %a, %k47; %n:_(s32) = G_ADD %m, %k1; %r:_(s64) = G_{kind}BFX %x, %k5, %n" for kind in "US"),
    *(f"%r:_(s16) = {opcode} %h, %g" for opcode in ("G_ADD", "G_MUL", "G_SMIN", "G_UMAX")),
    *(f"%n:_(s32) = G_AND %b, %k15; %m:_(s16) = G_TRUNC %n; %r:_(s16) = G_{kind}SHR %h, %m" for kind in "AL"),
    "%n:_(s32) = G_AND %b, %k983055; %m:_(<2 x s16>) = G_BITCAST %n; %r:_(<2 x s16>) = G_SHL %u, %m",
    *(f"%r:_(<2 x s16>) = {opcode} %u, %v" for opcode in ("G_SUB", "G_SMAX", "G_UMIN")),
    *(f"%r:_(s1) = G_ICMP intpred({name}), %h, %g" for name in ("slt", "ugt", "eq")),
    "%r:_(s1) = G_ICMP intpred(slt), %x, %y",
    "%t:_(s1) = G_TRUNC %a; %r:_(s1) = G_XOR %c, %t",
    "%t:_(s1) = G_CONSTANT i1 true; %r:_(s1) = G_XOR %c, %t",
    "%r:_(s64) = G_SELECT %c, %x, %y",
    "%r:_(s32) = G_ABS %a",
    "%r:_(s32), %o:_(s1) = G_UADDE %a, %b, %c",
    "%o:_(s32), %r:_(s1) = G_USUBO %a, %b",
    "%r:_(s64), %o:_(s1) = G_AMDGPU_MAD_I64_I32 %a, %b, %x",
    "%o:_(s64), %r:_(s1) = G_AMDGPU_MAD_U64_U32 %a, %b, %x",
    "%w:_(<2 x s64>) = G_BUILD_VECTOR %x, %y; %n:_(s32) = G_AND %a, %k1; %r:_(s64) = G_EXTRACT_VECTOR_ELT %w, %n",
    "%w:_(<2 x s32>) = G_BITCAST %x; %n:_(s32) = G_AND %a, %k1; %z:_(<2 x s32>) = G_INSERT_VECTOR_ELT %w, %b, %n;"
    " %r:_(s64) = G_BITCAST %z",
]


def word(rng):
    return rng.choice([0, 1, 0x8000, 0x80000000, 0xFFFFFFFF, *(rng.getrandbits(32) for _ in range(5))])


def returned(function, inputs):
    run = Interpreter(function, inputs, 0)
    run.run()
    return {name: value.numbers(32) for name, value in run.results.items()}


@pytest.mark.parametrize("file", ["sgpr", "vgpr"])
@pytest.mark.parametrize("code", CASES)
def test_rewrites_keep_the_meaning(code, file):
    before = gpu_program(code, file)
    after = optimize(before, "regbank-select", cpu="gfx1200")
    functions, rng = [parse_function(text, cpu="gfx1200") for text in (before, after)], Random(code)
    first, lanes = (4, 1) if file == "sgpr" else (0, 32)
    for _ in range(48 // lanes):
        inputs = {f"${file}{first + n}": [word(rng) for _ in range(lanes)] for n in range(6)}
        old, new = (returned(function, inputs) for function in functions)
        assert old == new, after
    assert ":_(" not in after


@needs_llc
@pytest.mark.parametrize("cpu", ["gfx900", "gfx1200"])
def test_llc_selects_every_rewrite(cpu):
    cases = [code for code in CASES if cpu == "gfx1200" or "(s64) = G_MUL" not in code]
    programs = [gpu_program(code, file) for code in cases for file in ("sgpr", "vgpr")]
    text = "".join(program.replace("name: f", f"name: f{n}") for n, program in enumerate(programs))
    output = llc(optimize(text, "regbank-select", cpu=cpu), "-run-pass=instruction-select", cpu=cpu)
    assert len(re.findall(r"^selected: +true", output, re.M)) == len(programs)


@pytest.mark.parametrize(
    ("space", "file", "access", "expected", "loads"),
    [
        (4, "sgpr", "load (<8 x s32>)", "sgpr", 1),
        (4, "vgpr", "load (<8 x s32>)", "vgpr", 2),
        (4, "sgpr", "load (<3 x s32>), align 4", "sgpr", 2),
        (4, "sgpr", "load (s32), align 2", "vgpr", 1),
        (1, "sgpr", "load (s32)", "vgpr", 1),
        (1, "sgpr", "invariant load (s32)", "sgpr", 1),
        (1, "sgpr", "volatile invariant load (s32)", "vgpr", 1),
        (0, "sgpr", "invariant load (s32)", "vgpr", 1),
    ],
)
def test_loads(space, file, access, expected, loads):
    type = re.search(r"\((.*)\)", access)[1]
    pointer = f"%p:_(p{space}) = COPY ${file}4_{file}5"
    text = selected([pointer, f"%r:_({type}) = G_LOAD %p :: ({access}, addrspace {space})"])
    assert (bank(text, "r"), text.count("G_LOAD")) == (expected, loads)


LOOP = """
bb.0:
  liveins: $vgpr0
  %x:_(s32) = COPY $vgpr0
  %zero:_(s32) = G_CONSTANT i32 0
  %one:_(s32) = G_CONSTANT i32 1
  %none:_(s64) = G_CONSTANT i64 0
  %no:_(s1) = G_CONSTANT i1 false
bb.1:
  successors: %bb.2, %bb.1
  %gone:_(s64) = G_PHI %none, %bb.0, %left, %bb.1
  %i:_(s32) = G_PHI %zero, %bb.0, %next, %bb.1
  %even:_(s1) = G_PHI %no, %bb.0, %odd, %bb.1
  %yes:_(s1) = G_CONSTANT i1 true
  %odd:_(s1) = G_XOR %even, %yes
  %next:_(s32) = G_ADD %i, %one
  %sum:_(s32) = G_ADD %next, %x
  %done:_(s1) = G_ICMP intpred(eq), %i, %x
  %left:sreg_64_xexec(s64) = G_INTRINSIC intrinsic(@llvm.amdgcn.if.break), %done, %gone
  SI_LOOP %left, %bb.1, implicit-def $exec, implicit-def $scc, implicit $exec
  G_BR %bb.2
bb.2:
  G_INTRINSIC_W_SIDE_EFFECTS intrinsic(@llvm.amdgcn.end.cf), %left
  %r:_(s32) = RESULT
  $vgpr0 = COPY %r
  SI_RETURN implicit $vgpr0
"""


@pytest.mark.parametrize(
    ("result", "lanes", "counter"),
    [
        ("G_ADD %next, %one", [2, 3, 4, 5], "vgpr"),
        ("G_ADD %sum, %one", [2, 4, 6, 8], "vgpr"),  # llc would read a scalar counter in a three-way sum
        ("G_ZEXT %odd", [1, 0, 1, 0], "sgpr"),
        ("G_ZEXT %done", [1, 1, 1, 1], "vgpr"),
        ("G_ADD %x, %one", [1, 2, 3, 4], "sgpr"),
    ],
)
def test_each_lane_keeps_the_value_of_its_own_last_round(result, lanes, counter):
    text = selected(LOOP.replace("RESULT", result))
    run = interpret(text, {"$vgpr0": [0, 1, 2, 3] * 16}, cpu="gfx90a")
    assert run.results["$vgpr0"].numbers(4)[:4] == lanes
    assert (bank(text, "i"), bank(text, "gone")) == (counter, "sgpr")


def buffer_load(offset):
    return [
        "liveins: $sgpr4_sgpr5_sgpr6_sgpr7, $sgpr8, $vgpr0",
        "%buffer:_(<4 x s32>) = COPY $sgpr4_sgpr5_sgpr6_sgpr7",
        "%scalar:_(s32) = COPY $sgpr8",
        "%divergent:_(s32) = COPY $vgpr0",
        "%uniform:_(s32) = G_FPTOUI %scalar",
        "%zero:_(s32) = G_CONSTANT i32 0",
        f"%r:_(s32) = G_AMDGPU_BUFFER_LOAD %buffer, %zero, %zero, %{offset}, 0, 0, 0 :: (load (s32), addrspace 8)",
        "$vgpr0 = COPY %r",
        "SI_RETURN implicit $vgpr0",
    ]


@pytest.mark.parametrize("cpu", ["gfx90a", "gfx1030"])
@pytest.mark.parametrize(("offset", "reads", "loops"), [("scalar", 0, 0), ("uniform", 1, 0), ("divergent", 1, 1)])
def test_an_operand_that_must_be_scalar(offset, reads, loops, cpu):
    before, after = function_text(buffer_load(offset), header=HEADER), selected(buffer_load(offset), cpu=cpu)
    assert (after.count("readfirstlane"), after.count("SI_WATERFALL_LOOP")) == (reads, loops)
    verdict = compare(*(parse_function(text, cpu=cpu) for text in (before, after)), proof_seconds=0)
    assert verdict.kind == "tested", verdict.detail


@needs_llc
@pytest.mark.parametrize("cpu", ["gfx90a", "gfx1030"])
def test_llc_selects_a_waterfall_loop(cpu):
    output = llc(selected(buffer_load("divergent"), cpu=cpu), "-run-pass=instruction-select", cpu=cpu)
    assert "V_READFIRSTLANE_B32" in output
