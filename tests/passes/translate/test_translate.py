import json
import random
import re
import struct

import pytest
from support import body, cli, llc, needs_llc

from mirtool.llvm_ir.spelling import float_pattern
from mirtool.passes.translate.constants import float_literal

TRIPLES = ["riscv64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"]
MASK = (1 << 64) - 1


def attempt(text, triple=TRIPLES[0]):
    return cli("opt", "-", "--passes=translate", "--verify-each", input=f'target triple = "{triple}"\n{text}\n')


def translate(text, triple=TRIPLES[0]):
    done = attempt(text, triple)
    assert done.exit_code == 0, done.stderr
    return done.stdout


def function(code, parameters="i64 %a, i64 %b", result="i64"):
    return f"define {result} @f({parameters}) {{\n" + code.replace("; ", "\n") + "\n}"


def result_of(mir, a, b):
    done = cli("run", "-", "--function=f", "--json", f"--set=x10={a & MASK}", f"--set=x11={b & MASK}", input=mir)
    assert done.exit_code == 0, done.stderr
    return int(re.search(r'"\$?x10": \[?"?(\w+)', json.dumps(json.loads(done.stdout)))[1], 0)


def signed(value, bits):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


PROGRAMS = {
    "odd widths": (
        "%x = trunc i64 %a to i19; %y = sext i19 %x to i130; %z = mul i130 %y, -3; %w = ashr i130 %z, 1; "
        "%r = trunc i130 %w to i64; ret i64 %r",
        lambda a, b: signed(a, 19) * -3 >> 1,
    ),
    "nested aggregates": (
        "%p = alloca {i8, [2 x {i16, i64}], {}}; %x = insertvalue {i8, [2 x {i16, i64}], {}} zeroinitializer, i64 %a, 1, 1, 1; "
        "store {i8, [2 x {i16, i64}], {}} %x, ptr %p; %q = getelementptr i8, ptr %p, i64 32; %y = load i64, ptr %q; "
        "%all = load {i8, [2 x {i16, i64}], {}}, ptr %p; %s = extractvalue {i8, [2 x {i16, i64}], {}} %all, 1, 1; "
        "%z = extractvalue {i16, i64} %s, 1; %r = add i64 %y, %z; ret i64 %r",
        lambda a, b: 2 * a,
    ),
    "signed indices": (
        "%p = inttoptr i64 %a to ptr; %i = trunc i64 %b to i8; "
        "%q = getelementptr {i8, [5 x i32]}, ptr %p, i8 %i, i32 1, i16 -2; %r = ptrtoint ptr %q to i64; ret i64 %r",
        lambda a, b: a + 24 * signed(b, 8) + 4 - 8,
    ),
    "vector addresses": (
        "%p = inttoptr i64 %a to ptr; %q = getelementptr [3 x i16], ptr %p, <2 x i32> <i32 1, i32 -1>, i64 %b; "
        "%e = extractelement <2 x ptr> %q, i8 1; %r = ptrtoint ptr %e to i64; ret i64 %r",
        lambda a, b: a - 6 + 2 * b,
    ),
    "shuffles": (
        "%x = bitcast i64 %a to <2 x i32>; %y = shufflevector <2 x i32> %x, <2 x i32> splat (i32 7), <1 x i32> <i32 1>; "
        "%z = shufflevector <1 x i32> %y, <1 x i32> <i32 9>, <2 x i32> <i32 1, i32 0>; "
        "%w = shufflevector <2 x i32> %z, <2 x i32> poison, <2 x i32> <i32 1, i32 0>; %r = bitcast <2 x i32> %w to i64; ret i64 %r",
        lambda a, b: a >> 32 | 9 << 32,
    ),
    "PHIs that swap": (
        "e:; br label %l; l:; %x = phi i64 [%a, %e], [%y, %l], [0, %dead]; %y = phi i64 [%b, %e], [%x, %l], [0, %dead]; "
        "%n = phi i8 [0, %e], [%m, %l], [0, %dead]; %k = phi i64 [1, %e], [5, %l], [0, %dead]; %m = add i8 %n, 1; "
        "%c = icmp ult i8 %m, 4; br i1 %c, label %l, label %out; dead:; br label %l; out:; %r = add i64 %x, %k; ret i64 %r",
        lambda a, b: b + 5,
    ),
    "a chain of conditions": (
        "e:; %x = icmp slt i64 %a, 0; %y = icmp slt i64 %b, 0; %z = trunc i64 %a to i1; %o = select i1 %x, i1 true, i1 %y; "
        "%c = and i1 %o, %z; br i1 %c, label %j, label %n; n:; br label %j; j:; %r = phi i64 [1, %e], [2, %n]; ret i64 %r",
        lambda a, b: 1 if (a | b) >> 63 and a & 1 else 2,
    ),
    "a definition laid out after its use": (
        "br label %d; u:; ret i64 %x; d:; %x = sub i64 %a, %b; br label %u",
        lambda a, b: a - b,
    ),
    "a constant expression": (
        "%r = add i64 %a, ptrtoint (ptr getelementptr ({i8, i64}, ptr null, i64 1, i32 1) to i64); ret i64 %r",
        lambda a, b: a + 24,
    ),
    "a computed goto": (
        "%c = trunc i64 %a to i1; %p = select i1 %c, ptr blockaddress(@f, %x), ptr blockaddress(@f, %y); "
        "indirectbr ptr %p, [label %x, label %y]; x:; ret i64 %a; y:; ret i64 %b",
        lambda a, b: a if a & 1 else b,
    ),
    "a dynamic alloca": (
        "%n = and i64 %b, 7; %m = add i64 %n, 1; %p = alloca i64, i64 %m; %q = alloca i64, i64 %m; "
        "%e = getelementptr i64, ptr %q, i64 %n; store i64 %a, ptr %p; store i64 0, ptr %e; %r = load i64, ptr %p; ret i64 %r",
        lambda a, b: a,
    ),
    "atomics": (
        "%p = alloca i64; store atomic i64 %a, ptr %p release, align 8; %o = atomicrmw add ptr %p, i64 1 monotonic; "
        "%n = add i64 %o, 1; %x = cmpxchg ptr %p, i64 %n, i64 %b seq_cst acquire; fence acquire; %r = load i64, ptr %p; ret i64 %r",
        lambda a, b: b,
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_computes_what_the_ir_does(name):
    code, expected = PROGRAMS[name]
    mir, source = translate(function(code)), random.Random(name)
    for _ in range(8):
        a, b = source.getrandbits(64), source.getrandbits(64)
        assert result_of(mir, a, b) == expected(a, b) & MASK


@needs_llc
@pytest.mark.parametrize("triple", TRIPLES)
def test_llc_verifies_all_of_them(triple):
    functions = (function(code).replace("@f", f"@f{number}") for number, (code, _) in enumerate(PROGRAMS.values()))
    assert "G_PHI" in llc(translate("\n".join(functions), triple))


def test_float_literals_keep_every_bit():
    source = random.Random(1)
    for type, bits in {"half": 16, "float": 32, "double": 64, "fp128": 128}.items():
        special = [0, 1, 1 << bits - 1, (1 << bits) - 1, 0x7F800001 % (1 << bits)]
        for pattern in special + [source.getrandbits(bits) for _ in range(200)]:
            assert float_pattern(type, float_literal(type, pattern)) == pattern
    assert float_literal("float", int.from_bytes(struct.pack(">f", 1.5))) == "1.500000e+00"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("%x = add nuw nsw i64 %a, 1", "nuw nsw G_ADD"),
        ("%x = uitofp i64 %a to float; %y = fmul fast float %x, %x", "nnan ninf nsz arcp contract afn reassoc G_FMUL"),
        ("%x = getelementptr inbounds i8, ptr %p, i64 %a", "nusw inbounds G_PTR_ADD"),
        ("%x = getelementptr inbounds [4 x i8], ptr %p, i64 1, i64 %a", "= G_PTR_ADD"),
        ("%x = load volatile i32, ptr %p, align 1", "(volatile load (s32) from %ir.p, align 1)"),
        ("store {i32, i32} zeroinitializer, ptr %p, align 8", "(store (s32) into %ir.p + 4, align 4, basealign 8)"),
        ('%x = load atomic i8, ptr %p syncscope("singlethread") acquire, align 1', '("singlethread") acquire (s8)'),
        ("%x = load i32, ptr getelementptr (i8, ptr @c, i64 4)", "(dereferenceable invariant load (s32) from @c + 4)"),
        ("%x = load i32, ptr getelementptr (i8, ptr @v, i64 8)", "(load (s32) from @v + 8)"),
        ("%x = load i32, ptr @w", "(load (s32) from @w)"),
        ("fence seq_cst", "G_FENCE 7, 1"),
    ],
)
def test_flags_and_memory_operands(code, expected):
    variables = "@c = constant i64 1, align 8\n@v = global i64 1, align 8\n@w = weak constant i32 1, align 4\n"
    lines = body(translate(variables + function(f"{code}; ret void", "i64 %a, ptr %p", "void")))
    assert any(expected in line for line in lines), lines


def test_a_condition_with_another_use_is_not_split():
    code = "%x = icmp eq i64 %a, 1; %y = icmp eq i64 %b, 2; %c = and i1 %x, %y; br i1 %c, label %t, label %n; n:; ret i1 0; t:; ret i1 "
    assert translate(function(code + "1", result="i1")).count("G_BRCOND") == 2
    assert translate(function(code + "%c", result="i1")).count("G_BRCOND") == 1


@pytest.mark.parametrize(
    ("branch", "other", "shares"),
    [
        (", !prof !0", "ret i64 0", ["0x20000000", "0x60000000"]),
        ("", "unreachable", ["0x7ffff800", "0x00000800"]),
        ("", "ret i64 0", ["0x30000000", "0x50000000"]),
    ],
)
def test_probabilities(branch, other, shares):
    code = f"%c = icmp eq i64 %a, 0; br i1 %c, label %t, label %n{branch}; t:; ret i64 1; n:; {other}"
    mir = translate(function(code) + '\n!0 = !{!"branch_weights", i32 1, i32 3}')
    assert re.findall(r"%bb\.\d\((\w+)\)", mir) == shares


def test_a_location_is_kept_but_not_on_a_shared_constant():
    mir = translate(
        function("%x = add i64 %a, 1, !dbg !0; ret i64 %x") + "\n!0 = !DILocation(line: 1, scope: !1)\n!1 = !{}"
    )
    assert [line.split()[2] for line in body(mir) if "debug-location !0" in line] == ["G_ADD"]


@pytest.mark.parametrize(
    ("code", "construct"),
    [
        ("%x = load i32, ptr @t; ret i64 0", "thread-local"),
        ("%x = add <vscale x 2 x i64> zeroinitializer, zeroinitializer; ret i64 0", "scalable vectors"),
        ("%x = alloca <vscale x 2 x i64>; ret i64 0", "scalable vectors"),
        ('call void asm "nop", ""(); ret i64 0', "inline assembly"),
        ("%x = fadd bfloat 1.0, 1.0; ret i64 0", "bfloat"),
        ("%x = load [99999999 x i8], ptr null; ret i64 0", "more than 65,536"),
        ("%x = add i64 %y, 1; %y = add i64 %a, 1; ret i64 0", "does not dominate"),
        ("resume i64 %a", "exceptions"),
    ],
)
def test_refusals_name_the_construct_and_its_line(code, construct):
    done = attempt("@t = thread_local(localexec) global i32 0\n" + function(code))
    assert done.exit_code and not done.stdout
    assert re.search(rf":4:\d+: error: .*{construct}", done.stderr), done.stderr


def test_a_function_with_a_body_is_left_alone():
    mir = translate(function("ret i64 %a"))
    assert cli("opt", "-", "--passes=irtranslator", input=mir).stdout == mir


def test_only_costly_constants_that_two_blocks_use_go_to_the_entry():
    stores = "store double 1.5, ptr %p; store i8 7, ptr %p; ret void"
    code = f"br i1 %c, label %x, label %y; x:; {stores}; y:; store float 2.0, ptr %p; {stores}"
    entry, rest = translate(function(code, "i1 %c, ptr %p", "void")).split("G_BRCOND")
    assert "G_FCONSTANT double" in entry and "G_FCONSTANT double" not in rest
    assert (rest.count("G_CONSTANT i8 7"), rest.count("G_FCONSTANT float")) == (2, 1)


@pytest.mark.parametrize(("offset", "count"), [(24, 1), (-2048, 1), (2048, 2)])
def test_blocks_share_a_small_offset(offset, count):
    step = f"getelementptr i8, ptr %p, i64 {offset}"
    code = f"br i1 %c, label %x, label %y; x:; %q = {step}; ret ptr %q; y:; %r = {step}; ret ptr %r"
    assert translate(function(code, "ptr %p, i1 %c", "ptr")).count(f"G_CONSTANT i64 {offset}") == count


@pytest.mark.parametrize("promise", ["signext", "zeroext", ""])
@pytest.mark.parametrize("extension", ["sext", "zext"])
@pytest.mark.parametrize("width", [8, 16])
def test_only_the_extension_that_a_parameter_arrives_with_is_left_out(promise, extension, width):
    narrowing = "%n = trunc i16 %a to i8; " * (width == 8)
    code = f"{narrowing}%r = {extension} i{width} {'%n' if narrowing else '%a'} to i64; ret i64 %r"
    mir = translate(function(code, f"i16 {promise} %a"))
    is_kept = width == 8 or promise[:1] != extension[0]
    assert (f"G_{extension.upper()} " in mir, "G_TRUNC" in mir) == (is_kept, is_kept)


@pytest.mark.parametrize(("promise", "value"), [("signext", -3), ("zeroext", 253)])
def test_a_constant_is_passed_at_its_full_width(promise, value):
    mir = translate(function(f"call void @f(i8 noundef {promise} -3); ret void", "i8 %a", "void"))
    assert re.findall(r"G_CONSTANT .*|G_[SZ]EXT", mir) == [f"G_CONSTANT i64 {value}"]
