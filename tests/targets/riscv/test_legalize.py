"""RISC-V's rules and its library calls."""

import re

import pytest
import riscv_programs as programs
from legalize_support import legalized
from support import body, function_text, interpret, llc, needs, needs_llc, optimize, parse_function

from mirtool.checks.equivalence import compare
from mirtool.errors import MirError
from mirtool.passes.legalize.calls import emit_call
from mirtool.passes.legalize.site import Argument, Call, Kind
from mirtool.transform.policy import custom

RISCV = {"triple": "riscv64"}
needs_qemu = needs("llc-22", "clang-22", "ld.lld-22", "qemu-riscv64")


def operation(line, type, result=None, abi=None):
    """`%r = LINE` on `%a` and `%b`, which are loaded; the result is stored."""
    result = result or type
    code = f"""
        liveins: $x10, $x11
        %p:_(p0) = COPY $x10
        %q:_(p0) = COPY $x11
        %a:_({type}) = G_LOAD %p :: (load ({type}))
        %b:_({type}) = G_LOAD %q :: (load ({type}))
        %r:_({result}) = {line}
        G_STORE %r, %p :: (store ({result}))
        PseudoRET
    """
    flag = f'  !llvm.module.flags = !{{!0}}\n  !0 = !{{i32 1, !"target-abi", !"{abi}"}}\n'
    return (f"--- |\n  define void @f() {{ ret void }}\n{flag}...\n" if abi else "") + function_text(code)


def legalize(text, features=""):
    return optimize(text, "legalize", features=features, **RISCV)


def callees(text):
    return re.findall(r"&(\w+)", text)


@pytest.mark.parametrize(
    ("line", "type", "features", "routines"),
    [
        ("G_MUL %a, %b", "s64", "", ["__muldi3"]),
        ("G_MUL %a, %b", "s128", "+zmmul", []),
        ("G_UDIV %a, %b", "s32", "+zmmul", ["__udivdi3"]),
        ("G_UDIV %a, %b", "s32", "+m", []),
        ("G_SREM %a, %b", "s128", "+m", ["__modti3"]),
        ("G_FADD %a, %b", "s32", "", ["__addsf3"]),
        ("G_FADD %a, %b", "s32", "+f", []),
        ("G_FADD %a, %b", "s64", "+f", ["__adddf3"]),
        ("G_FADD %a, %b", "s16", "+f", ["__extendhfsf2", "__extendhfsf2", "__truncsfhf2"]),
        ("G_FADD %a, %b", "s16", "+zfhmin", []),
        ("G_FREM %a, %b", "s128", "+d", ["fmodl"]),
        ("G_FSIN %a", "<2 x s32>", "+d", ["sinf", "sinf"]),
    ],
)
def test_the_library_does_what_the_cpu_cannot(line, type, features, routines):
    after = legalize(operation(line, type), features)
    assert callees(after) == routines
    assert (parse_function(after, **RISCV).frame.info.get("hasCalls") == "true") == bool(routines)


@pytest.mark.parametrize(
    ("abi", "type", "register", "mask"),
    [
        (None, "s64", "$f10_d", "csr_ilp32d_lp64d"),
        ("lp64f", "s32", "$f10_f", "csr_ilp32f_lp64f"),
        ("lp64f", "s64", "$x10", "csr_ilp32f_lp64f"),
        ("lp64", "s32", "$x10", "csr_ilp32_lp64"),
    ],
)
def test_the_modules_abi_places_floats(abi, type, register, mask):
    after = legalize(operation("G_FSIN %a", type, abi=abi), "+d")
    assert f"{mask}, implicit-def $x1, implicit {register}, implicit-def {register}" in after


def call_with(types, kind):
    """Calls `callee` in the place of a trap."""
    loads = [f"%{n}:_({type}) = G_LOAD %p :: (volatile load ({type}))" for n, type in enumerate(types)]
    call = Call("callee", [Argument(f"%{n}", kind) for n in range(len(types))])
    text = function_text(["liveins: $x10", "%p:_(p0) = COPY $x10", *loads, "G_TRAP", "PseudoRET"])
    return legalized(text, {"G_TRAP": custom(lambda at: emit_call(at, call))}, features="+d", **RISCV)


@pytest.mark.parametrize(
    ("types", "kind", "offsets", "size"),
    [
        (["s64"] * 8, Kind.SIGNED, [], 0),
        (["s64"] * 7 + ["s128"], Kind.SIGNED, [0], 16),
        (["s64"] * 9 + ["s128"], Kind.SIGNED, [0, 16, 24], 32),
        (["s64"] * 17, Kind.FLOAT, [0], 16),
    ],
)
def test_arguments_overflow_to_the_stack(types, kind, offsets, size):
    after = call_with(types, kind)
    assert [int(offset or 0) for offset in re.findall(r"into stack(?: \+ (\d+))?", after)] == offsets
    assert f"ADJCALLSTACKDOWN {size}, 0" in after


@pytest.mark.parametrize(("type", "extension"), [("s8", "G_ZEXT"), ("s32", "G_SEXT")])
def test_only_an_unsigned_word_is_sign_extended(type, extension):
    assert extension in call_with([type], Kind.UNSIGNED)


def test_a_call_never_destroys_a_live_register():
    lines = ["liveins: $x10, $x18", "%a:_(s64) = COPY $x10", "%r:_(s64) = G_MUL %a, %a", "$x11 = COPY %r"]
    assert callees(legalize(function_text([*lines, "PseudoRET implicit $x11, implicit $x18"])))
    with pytest.raises(MirError, match=r"would destroy \$x12"):
        legalize(function_text([*lines[:2], "$x12 = COPY %a", *lines[2:], "PseudoRET implicit $x11, implicit $x12"]))


@pytest.mark.parametrize(("line", "type"), [("G_ADD %a, %b", "<vscale x 2 x s32>"), ("G_SDIV %a, %b", "s256")])
def test_what_is_not_covered_is_refused(line, type):
    with pytest.raises(MirError, match="cannot legalize"):
        legalize(operation(line, type), "+m,+v")


@needs_llc
@pytest.mark.parametrize(("value", "pooled"), [(0x123456789ABCDEF1, True), (0xFFFFFFFF, False), (-(1 << 63), False)])
def test_only_long_constants_go_to_the_pool(value, pooled):
    text = function_text([f"%0:_(s64) = G_CONSTANT i64 {value}", "$x10 = COPY %0", "PseudoRET implicit $x10"])
    after = legalize(text)
    assert ("G_CONSTANT_POOL" in after) == pooled
    assert interpret(after, **RISCV).get("$x10", 64).lanes[0] == value % (1 << 64)
    llc(after, **RISCV)


_WORDS = [0, 1, 5, 31, 1 << 31, 0x7FC00000, 0x40490FDB, 0xC0000000_40A00000, (1 << 64) - 3]


def _result(text, left, right, features):
    run = interpret(text, {"$x10": left, "$x11": right}, features=features, **RISCV)
    found = run.get("$x10", 64)
    return None if any(found.is_poison().lanes) else found.lanes[0]


@pytest.mark.parametrize(
    ("features", "expected", "line", "result"),
    [
        ("", "G_SRAW", "G_ASHR %a, %b", "s32"),
        ("+m", "G_REMUW", "G_UREM %a, %b", "s32"),
        ("+zbkb", "G_RORW", "G_ROTR %a, %b", "s32"),
        ("+zbb", "G_CLZW", "G_CTLZ %a", "s32"),
        ("+f", "G_FCVT_W_RV64", "G_FPTOSI %a", "s32"),
        ("+f", "G_FCLASS", "G_IS_FPCLASS %a, 290", "s1"),
        ("", "__divdi3", "G_SDIV %a, %b", "s32"),
        ("", "__ltsf2", "G_FCMP floatpred(uge), %a, %b", "s1"),
        ("", "__floatunsisf", "G_UITOFP %a", "s32"),
        ("+f", "floorf", "G_FFLOOR %a", "s32"),
    ],
)
def test_the_interpreter_follows_word_operations_and_calls(features, expected, line, result):
    before = function_text(f"""
        liveins: $x10, $x11
        %x:_(s64) = COPY $x10
        %y:_(s64) = COPY $x11
        %a:_(s32) = G_TRUNC %x
        %b:_(s32) = G_TRUNC %y
        %r:_({result}) = {line}
        %wide:_(s64) = G_ZEXT %r
        $x10 = COPY %wide
        PseudoRET implicit $x10
    """)
    after = legalize(before, features)
    assert any(expected in line for line in body(after))
    pairs = [(left, right) for left in _WORDS for right in (5, 0x40A00000)]
    wanted = {pair: _result(before, *pair, features) for pair in pairs}
    defined = {pair: value for pair, value in wanted.items() if value is not None}
    assert defined and {pair: _result(after, *pair, features) for pair in defined} == defined


@pytest.mark.parametrize(("line", "result"), [("G_FADD %a, %b", "s128"), ("G_FCMP floatpred(olt), %a, %b", "s8")])
def test_equiv_does_not_take_a_quad_routine_for_a_new_effect(line, result):
    before = operation(line, "s128", result)
    old, new = (parse_function(text, **RISCV) for text in (before, legalize(before)))
    assert compare(old, new, proof_seconds=0).kind == "unchecked"


@needs_qemu
@pytest.mark.parametrize(
    ("features", "abi", "cases"),
    [
        ("+m,+a,+d", "lp64d", [*programs.statement_cases(), *programs.vector_cases("<3 x i16>")]),
        ("+m,+d", "lp64d", [*programs.integer_cases("i128")[::2], *programs.float_cases("fp128")[::2]]),
        ("+c", "lp64", [*programs.integer_cases("i32")[1::2], *programs.float_cases("half")[::2]]),
        ("+m,+zfh,+zbb", "lp64f", [*programs.integer_cases("i32"), *programs.float_cases("double")[1::2]]),
    ],
)
def test_programs_run_right(tmp_path, features, abi, cases):
    assert programs.wrong_cases(tmp_path, cases, features, abi, "legalize,regbank-select", programs.HELPERS) == []
