"""AMDGPU's rules: which step each GPU takes, that the result means the same, and that llc selects it."""

import re

import pytest
from support import body, function_text, interpret, llc, needs_llc, optimize, parse_function

from mirtool.checks.equivalence import compare
from mirtool.errors import MirError

HEADER = "tracksRegLiveness: false"
ONE_OF_EACH = ["gfx600", "gfx700", "gfx803", "gfx900", "gfx1030", "gfx1100", "gfx1200"]
INPUTS = [
    *(f"%{name}:_(s32) = COPY $vgpr{number}" for number, name in enumerate("abcd")),
    "%x:_(s64) = G_MERGE_VALUES %a, %b",
    "%y:_(s64) = G_MERGE_VALUES %c, %d",
    "%h:_(s16) = G_TRUNC %a",
    "%i:_(s16) = G_TRUNC %b",
    "%v:_(<2 x s16>) = G_BITCAST %c",
    "%w:_(<4 x s8>) = G_BITCAST %d",
]


def program(code):
    """The lines are joined by `;`, and `%r` is the result, of one or two registers."""
    register = "$vgpr0_vgpr1" if "%r:_(s64)" in code else "$vgpr0"
    ending = [f"{register} = COPY %r", f"SI_RETURN implicit {register}"] if "%r:" in code else ["SI_RETURN"]
    return function_text([*INPUTS, *map(str.strip, code.split(";")), *ending], header=HEADER)


def legalized(code, cpu="gfx900", **target):
    return optimize(program(code), "legalize", cpu=cpu, **target)


def assert_same(before, after, cpu):
    verdict = compare(parse_function(before, cpu=cpu), parse_function(after, cpu=cpu), proof_seconds=0)
    assert verdict.kind in ("proved", "tested"), f"{verdict.kind}: {verdict.detail}\n{after}"


CLAMP = (
    "%f:_(s32) = G_FADD %a, %b; %zero:_(s32) = G_FCONSTANT float 0.0; %one:_(s32) = G_FCONSTANT float 1.0;"
    "%m:_(s32) = G_FMAXNUM %f, %zero; %r:_(s32) = G_FMINNUM %m, %one"
)
SHIFTED = "%k:_(s32) = G_CONSTANT i32 5; %s:_(s64) = G_LSHR %x, %k;"
WORD_FIELDS = [
    SHIFTED + "%m:_(s64) = G_CONSTANT i64 4294967295; %r:_(s64) = G_AND %s, %m",
    SHIFTED + "%t:_(s32) = G_TRUNC %s; %r:_(s64) = G_ZEXT %t",
    SHIFTED + "%r:_(s64) = G_SEXT_INREG %s, 32",
    "%k:_(s32) = G_CONSTANT i32 5; %n:_(s32) = G_CONSTANT i32 32; %r:_(s64) = G_SBFX %x, %k, %n",
    "%k:_(s32) = G_CONSTANT i32 5; %n:_(s32) = G_CONSTANT i32 32; %s:_(s64) = G_SHL %x, %k; %r:_(s64) = G_ASHR %s, %n",
    "%m:_(s64) = G_CONSTANT i64 137438953471; %s:_(s64) = G_AND %x, %m; %k:_(s32) = G_CONSTANT i32 5;"
    "%r:_(s64) = G_LSHR %s, %k",
]
CASES = [
    "%r:_(s64) = G_MUL %x, %y",
    "%z:_(s64) = G_ZEXT %c; %r:_(s64) = G_MUL %x, %z",
    "%k:_(s64) = G_CONSTANT i64 -1234567890123; %r:_(s64) = G_MUL %k, %x",
    "%r:_(s64) = G_UMULH %x, %y",
    "%r:_(s64) = G_SMULH %x, %y",
    "%r:_(s64) = G_CTLZ %x",
    "%n:_(s16) = G_CTTZ %h; %r:_(s32) = G_ZEXT %n",
    "%n:_(s16) = G_SADDSAT %h, %i; %r:_(s32) = G_SEXT %n",
    "%p:_(<2 x s16>) = G_BUILD_VECTOR %h, %i; %s:_(<2 x s16>) = G_ADD %p, %v; %r:_(s32) = G_BITCAST %s",
    "%s:_(<4 x s8>) = G_MUL %w, %w; %r:_(s32) = G_BITCAST %s",
    "%k:_(s32) = G_CONSTANT i32 1; %n:_(s32) = G_AND %a, %k; %e:_(s16) = G_EXTRACT_VECTOR_ELT %v, %n;"
    "%r:_(s32) = G_ZEXT %e",
    "%p:_(p3) = G_INTTOPTR %x; %r:_(s64) = G_PTRTOINT %p",
    "%p:_(p1) = G_INTTOPTR %x; %q:_(p1) = G_PTR_ADD %p, %y; %r:_(s64) = G_PTRTOINT %q",
    "%p:_(p1) = G_INTTOPTR %x; %q:_(p1) = G_PTRMASK %p, %c; %r:_(s64) = G_PTRTOINT %q",
    CLAMP,
    *WORD_FIELDS,
]


@pytest.mark.parametrize(
    "code, cpu",
    [
        *((code, "gfx900") for code in CASES),
        *((code, "gfx600") for code in CASES if re.search("MULH|CTLZ|s16", code)),
        *((code, "gfx1100") for code in CASES if "G_MUL %x" in code),
    ],
)
def test_the_meaning_is_kept(code, cpu):
    assert_same(program(code), legalized(code, cpu), cpu)


def resumed(codes, cpu, *flags):
    text = "".join(legalized(code, cpu).replace("name: f", f"name: f{number}") for number, code in enumerate(codes))
    return llc(text, "-global-isel", "-global-isel-abort=1", "-start-after=legalizer", *flags, cpu=cpu)


@needs_llc
@pytest.mark.parametrize("cpu", ONE_OF_EACH)
def test_llc_selects_the_result(cpu):
    assert resumed(CASES, cpu, "-stop-after=instruction-select").count("selected:        true") == len(CASES)


@needs_llc
def test_llc_finds_no_field_of_a_whole_word():
    assert "BFX" not in resumed(WORD_FIELDS, "gfx900", "-stop-before=regbankselect")


def test_a_narrow_mask_stays_whole():
    assert "(s64) = G_AND" in legalized(SHIFTED + "%m:_(s64) = G_CONSTANT i64 255; %r:_(s64) = G_AND %s, %m")


def test_a_clamp_is_a_median_only_up_to_one():
    assert "G_AMDGPU_FMED3" in legalized(CLAMP)
    assert "G_AMDGPU_FMED3" not in legalized(CLAMP.replace("1.0", "2.0"))


def test_a_minimum_quiets_its_operands():
    assert legalized("%r:_(s32) = G_FMINNUM %a, %b").count("G_FCANONICALIZE") == 2
    assert "G_FCANONICALIZE" not in legalized("%r:_(s32) = nnan G_FMINNUM %a, %b")


@pytest.mark.parametrize(
    "cpu, space, type, align, sizes",
    [
        ("gfx900", 1, "<4 x s32>", 1, ["<4 x s32>"]),
        ("gfx600", 1, "s32", 2, ["s16", "s16"]),
        ("gfx600", 1, "<3 x s32>", 4, ["<2 x s32>", "s32"]),
        ("gfx900", 1, "<8 x s32>", 32, ["<4 x s32>", "<4 x s32>"]),
        ("gfx803", 3, "<4 x s32>", 4, ["<2 x s32>", "<2 x s32>"]),
        ("gfx803", 3, "<4 x s32>", 8, ["<4 x s32>"]),
        ("gfx600", 3, "s64", 4, ["s32", "s32"]),
        ("gfx900", 5, "s64", 8, ["s32", "s32"]),
        ("gfx1100", 5, "s64", 8, ["s64"]),
        ("gfx803", 0, "s64", 8, ["s32", "s32"]),
        ("gfx900", 1, "<4 x s8>", 4, ["s32"]),
    ],
)
def test_a_store_is_cut_for_its_address_space(cpu, space, type, align, sizes):
    code = (
        f"%p:_(p{space}) = G_INTTOPTR %x; %q:_(p1) = G_INTTOPTR %y;"
        f"%l:_({type}) = G_LOAD %q :: (load ({type}), align 32, addrspace 1);"
        f"G_STORE %l, %p :: (store ({type}), align {align}, addrspace {space})"
    )
    assert re.findall(r"\(store \((.*?)\)", legalized(code, cpu)) == sizes


def test_an_exchange_takes_a_pair_outside_local_memory():
    code = "%p:_(p{0}) = G_INTTOPTR %x; %r:_(s32) = G_ATOMIC_CMPXCHG %p, %c, %d :: "
    code += "(load store monotonic monotonic (s32), addrspace {0})"
    assert re.search(r"G_BUILD_VECTOR %d\S*, %c", legalized(code.format(1)))
    assert "G_BUILD_VECTOR" not in legalized(code.format(3))


def test_a_float_atomic_needs_its_feature():
    code = "%p:_(p1) = G_INTTOPTR %x; %r:_(s64) = G_ATOMICRMW_FADD %p, %y :: (load store monotonic (s64), addrspace 1)"
    assert "G_ATOMICRMW_FADD" in legalized(code, "gfx90a")
    with pytest.raises(MirError, match="G_ATOMICRMW_FADD"):
        legalized(code, "gfx900")


def test_lanes_exchange_one_register_at_a_time():
    code = "%r:_(s64) = G_INTRINSIC_CONVERGENT intrinsic(@llvm.amdgcn.readfirstlane), %x"
    assert legalized(code).count("(s32) = G_INTRINSIC_CONVERGENT") == 2


@pytest.mark.parametrize(
    "name", ["amdgcn.image.load.1d", "amdgcn.swmmac.f32.16x16x32.f16", "amdgcn.novel", "sponentry"]
)
def test_an_intrinsic_with_no_expansion_is_refused(name):
    with pytest.raises(MirError, match=re.escape(name)):
        legalized(f"%r:_(s32) = G_INTRINSIC intrinsic(@llvm.{name}), %a")


def test_a_trap_needs_a_handler_that_finds_its_queue():
    assert "S_TRAP 2" in legalized("G_TRAP")
    with pytest.raises(MirError, match="G_TRAP"):
        legalized("G_TRAP", "gfx803")


def branching(ending):
    lines = [
        "bb.0:",
        "successors: %bb.1, %bb.2",
        "%a:_(s32) = COPY $vgpr0",
        "%b:_(s32) = COPY $vgpr1",
        "%c:_(s1) = G_ICMP intpred(ult), %a, %b",
        "%yes:_(s1) = G_CONSTANT i1 true",
        "%flag:_(s1), %saved:_(s64) = G_INTRINSIC_W_SIDE_EFFECTS intrinsic(@llvm.amdgcn.if), %c",
        *map(str.strip, ending.split(";")),
        "bb.1:",
        "successors: %bb.2",
        "%sum:_(s32) = G_ADD %a, %b",
        "bb.2:",
        "%r:_(s32) = G_PHI %a, %bb.0, %sum, %bb.1",
        "G_INTRINSIC_W_SIDE_EFFECTS intrinsic(@llvm.amdgcn.end.cf), %saved",
        "$vgpr0 = COPY %r",
        "SI_RETURN implicit $vgpr0",
    ]
    return function_text(lines, header=HEADER)


@pytest.mark.parametrize(
    "ending",
    [
        "G_BRCOND %flag, %bb.1; G_BR %bb.2",
        "%not:_(s1) = G_XOR %flag, %yes; G_BRCOND %not, %bb.2; G_BR %bb.1",
        "%not:_(s1) = G_XOR %flag, %yes; G_BRCOND %not, %bb.2",
    ],
)
def test_the_branch_on_an_if_becomes_its_pseudo(ending):
    after = optimize(branching(ending), "legalize", cpu="gfx900")
    assert re.search(r"%saved:sreg_64_xexec\(s64\) = SI_IF %c\S*, %bb.2,.*\nG_BR %bb.1", "\n".join(body(after)))
    for limit in (0, 20, 64):  # no lane enters, some do, all do
        inputs = {"$vgpr0": list(range(64)), "$vgpr1": limit}
        expected = [lane + limit * (lane < limit) for lane in range(64)]
        assert interpret(after, inputs, cpu="gfx900").results["$vgpr0"].numbers() == expected


@pytest.mark.parametrize(
    "ending",
    [
        "G_BRCOND %c, %bb.1; G_BR %bb.2",
        "%both:_(s1) = G_AND %flag, %c; G_BRCOND %both, %bb.1; G_BR %bb.2",
        "KILL %flag; G_BRCOND %flag, %bb.1; G_BR %bb.2",
    ],
)
def test_any_other_use_of_the_flag_is_refused(ending):
    with pytest.raises(MirError, match="cannot legalize this intrinsic"):
        optimize(branching(ending), "legalize", cpu="gfx900")
