import random
import re

import pytest
from support import cli, interpret, llc, needs_llc

RISCV, AARCH64 = "riscv64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
MASK = (1 << 64) - 1


def attempt(text, triple=RISCV):
    return cli("opt", "-", "--passes=translate", "--verify-each", input=f'target triple = "{triple}"\n{text}\n')


def translate(text, triple=RISCV):
    done = attempt(text, triple)
    assert done.exit_code == 0, done.stderr
    return done.stdout


def switch(cases, bits=32, attributes="", is_total=False):
    """Returns the number that `cases` gives a value, or 99. Target 0 is the join itself, so it has a PHI edge."""
    targets = sorted(set(cases.values()) - {0})
    cast = "trunc" if bits < 64 else "sext" if bits > 64 else "bitcast"
    listed = "".join(f"i{bits} {value}, label %t{target}\n" for value, target in cases.items())
    incoming = [f"[{target}, %t{target}]" for target in targets] + ["[0, %entry]"] * list(cases.values()).count(0)
    return (
        f"define i64 @f(i64 %a) {attributes} {{\nentry:\n%x = {cast} i64 %a to i{bits}\n"
        f"switch i{bits} %x, label %other [\n{listed}]\n"
        + "".join(f"t{target}:\nbr label %t0\n" for target in targets)
        + ("other:\nunreachable\n" if is_total else "other:\nbr label %t0\n")
        + f"t0:\n%r = phi i64 {', '.join(incoming + ['[99, %other]'] * (not is_total))}\nret i64 %r\n}}"
    )


@pytest.mark.parametrize("seed", range(16))
def test_a_switch_reaches_the_target_of_each_value(seed):
    rng = random.Random(seed)
    bits, is_total, targets = rng.choice([8, 13, 32, 64, 128]), seed % 4 == 3, rng.choice([1, 2, 3, 12])
    half = 1 << min(bits, 64) - 1
    cases = {}
    for _ in range(rng.randint(1, 4)):
        start, step = rng.choice([-half, -9, 1, 2, 40, half - 12]), rng.choice([1, 1, 2, 9])
        values = range(start, min(half, start + step * rng.randint(2, 12)), step)
        cases |= {value: rng.randrange(targets) for value in values if value == start or rng.random() < 0.8}
    mir = translate(switch(cases, bits, is_total=is_total))
    near = {value + step for value in cases for step in ([0] if is_total else [-1, 0, 1])}
    for value in near:
        if -half <= value < half:
            assert result_of(mir, value) == cases.get(value, 99), value


def result_of(mir, a, b=0):
    return interpret(mir, {"$x10": a & MASK, "$x11": b}).get("$x10", 64).lanes[0]


DENSE = {value: value % 7 for value in range(10, 30)}


@pytest.mark.parametrize(
    ("text", "tables", "tests"),
    [
        (switch(DENSE), 1, 1),
        (switch(DENSE, is_total=True), 1, 0),
        (switch(DENSE | {value + 5000: target for value, target in DENSE.items()}), 2, 2),
        (switch(dict.fromkeys(range(10, 90), 1)), 0, 1),
        (switch(dict.fromkeys([9, 10, 13, 32, 44, 59], 1)), 0, 2),
        (switch({1: 1, 1000: 2, 9000: 3}), 0, 3),
    ],
    ids=["dense", "unreachable default", "two runs", "range", "mask", "sparse"],
)
def test_the_shape_of_a_switch(text, tables, tests):
    mir = translate(text)
    assert (mir.count("G_BRJT"), mir.count("G_BRCOND")) == (tables, tests)


def test_a_function_may_forbid_tables():
    assert "jumpTable" not in translate(switch(DENSE, attributes='"no-jump-tables"="true"'))


def test_position_independent_tables_hold_distances():
    flag = '\n!llvm.module.flags = !{!0}\n!0 = !{i32 8, !"PIC Level", i32 2}'
    assert "custom32" in translate(switch(DENSE))
    assert "label-difference32" in translate(switch(DENSE) + flag)


@needs_llc
def test_an_aarch64_table_needs_no_flag_of_llc():
    assembly = llc(translate(switch(DENSE), AARCH64), "-O0", "-global-isel", "-start-after=irtranslator")
    assert len(re.findall(r"\.word\s+\.LBB", assembly)) == len(DENSE)


def calling(code, attributes=""):
    return f"define i64 @f(i64 %a, i64 %b) {attributes} {{\n" + code.replace("; ", "\n") + "\nret i64 %r\n}"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("%r = call i64 @llvm.fshl.i64(i64 %a, i64 %b, i64 62)", 1 << 62 | 2),
        ("%r = call i64 @llvm.ctlz.i64(i64 %a, i1 false)", 61),
        ("%r = call i64 @llvm.usub.sat.i64(i64 %a, i64 %b)", 0),
        ("%r = call i64 @llvm.scmp.i64.i64(i64 %a, i64 %b)", MASK),
        ("%r = call i64 @llvm.expect.i64(i64 %b, i64 1)", 9),
        ("%r = call i64 @llvm.objectsize.i64.p0(ptr null, i1 false, i1 true, i1 false)", MASK),
        ("%p = call {i64, i1} @llvm.umul.with.overflow.i64(i64 %a, i64 %b); %r = extractvalue {i64, i1} %p, 0", 45),
        ("%r = call i64 @llvm.vector.reduce.smin.v3i64(<3 x i64> <i64 4, i64 -2, i64 7>)", MASK - 1),
        (
            "%p = alloca i64; store i64 0, ptr %p; "
            "call void @llvm.memset.inline.p0.i64(ptr %p, i8 3, i64 7, i1 false); %r = load i64, ptr %p",
            0x03030303030303,
        ),
    ],
)
def test_what_an_intrinsic_computes(code, expected):
    assert result_of(translate(calling(code)), 5, 9) == expected


@pytest.mark.parametrize(("features", "is_fused"), [("+f,+d", True), ("+f", False)])
def test_multiply_add_is_fused_only_by_an_instruction(features, is_fused):
    code = "%x = bitcast i64 %a to double; %y = call double @llvm.fmuladd.f64(double %x, double %x, double %x); "
    mir = translate(calling(code + "%r = bitcast double %y to i64", f'"target-features"="{features}"'))
    assert ("G_FMA" in mir, "G_FMUL" in mir) == (is_fused, not is_fused)


@pytest.mark.parametrize(
    "name", ["llvm.riscv.orc.b.i64", "llvm.memcpy.element.unordered.atomic.p0.p0.i64", "llvm.smin.i64"]
)
def test_an_unknown_or_misused_intrinsic_is_named(name):
    done = attempt(calling(f"%r = call i64 @{name}(i64 %a)"))
    assert done.exit_code != 0 and re.search(rf":3:\d+: error: .*{name}", done.stderr)
