"""What real execution cannot show of generic MIR: poison, undefined behaviour, effects, lanes and refusals."""

import itertools
import operator

import pytest
from support import SHARED, function_text, interpret, needs_shared

from mirtool.execution.interpreter import NoSemanticsError, UndefinedBehaviourError
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.generic.integers import OPERATIONS
from mirtool.semantics.generic.operands import Context
from mirtool.semantics.value import ones, signed

POISON = None


def run(code, inputs=None, header="tracksRegLiveness: true", **target):
    """`;` separates instructions."""
    text = function_text(code.split("; "), header=header)
    return interpret(text, inputs, **target or {"triple": "aarch64"})


def result(code, **options):
    """What %r holds in the end."""
    finished = run(code, **options)
    return finished.read("%r").numbers()[0]


def constants(type, **values):
    return "".join(f"%{name}:_({type}) = G_CONSTANT i{type[1:]} {value}; " for name, value in values.items())


def float_constants(**literals):
    return "".join(f"%{name}:_(s32) = G_FCONSTANT float {literal}; " for name, literal in literals.items())


def exactly(function, is_signed):
    def reference(bits, left, right):
        exact = function(signed(left, bits), signed(right, bits)) if is_signed else function(left, right)
        return exact if exact == (signed(exact & ones(bits), bits) if is_signed else exact & ones(bits)) else POISON

    return reference


REFERENCES = {
    **{
        (name, flag): exactly(function, flag == "nsw")
        for name, function in {"G_ADD": operator.add, "G_SUB": operator.sub, "G_MUL": operator.mul}.items()
        for flag in ("nuw", "nsw")
    },
    ("G_OR", "disjoint"): lambda bits, x, y: POISON if x & y else x | y,
    ("G_SHL", ""): lambda bits, x, y: x << y if y < bits else POISON,
    ("G_SHL", "nuw"): lambda bits, x, y: x << y if y < bits and x << y <= ones(bits) else POISON,
    ("G_SHL", "nsw"): lambda bits, x, y: exactly(lambda x, _: x << y, True)(bits, x, 0) if y < bits else POISON,
    ("G_LSHR", "exact"): lambda bits, x, y: x >> y if y < bits and not x & ones(y) else POISON,
    ("G_ASHR", "exact"): lambda bits, x, y: signed(x, bits) >> y if y < bits and not x & ones(y) else POISON,
    ("G_ROTL", ""): lambda bits, x, y: x << y % bits | x >> bits - y % bits,
    ("G_ROTR", ""): lambda bits, x, y: x >> y % bits | x << bits - y % bits,
    ("G_USHLSAT", ""): lambda bits, x, y: min(x << y, ones(bits)) if y < bits else POISON,
    ("G_SSHLSAT", ""): lambda bits, x, y: (
        max(~ones(bits - 1), min(signed(x, bits) << y, ones(bits - 1))) if y < bits else POISON
    ),
    ("G_ABDS", ""): lambda bits, x, y: abs(signed(x, bits) - signed(y, bits)),
    ("G_PTR_ADD", "nuw"): exactly(operator.add, False),
    ("G_PTR_ADD", "nusw"): lambda bits, x, y: x + y if 0 <= x + signed(y, bits) <= ones(bits) else POISON,
}


@pytest.mark.parametrize(("opcode", "flag"), REFERENCES)
def test_every_input_of_small_widths_matches_unbounded_integers(opcode, flag):
    for bits in (1, 2, 3, 4):
        pairs = list(itertools.product(range(1 << bits), repeat=2))
        arguments = [Concrete(bits, column) for column in zip(*pairs, strict=True)]
        exact = [REFERENCES[opcode, flag](bits, *pair) for pair in pairs]
        expected = [POISON if value is POISON else value & ones(bits) for value in exact]
        assert OPERATIONS[opcode](Context([bits], [flag]), *arguments).numbers() == expected


INTEGERS = constants("s32", zero=0, one=1, two=2, minus=-1, lowest=-(1 << 31), big=40)
INTEGERS += "%poison:_(s32) = G_SHL %one, %big; %yes:_(s1) = G_CONSTANT i1 true; "
INTEGERS += "%pair:_(<2 x s32>) = G_BUILD_VECTOR %two, %poison; "
FLOATS = float_constants(
    nan="0x7FF8000000000000", signalling="0x7FF4000000000000", huge="0x47EFFFFFE0000000", x="-6.5", y="2.0"
)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("%r:_(s32) = exact G_UDIV %one, %two", POISON),
        ("%r:_(s32) = exact G_SDIV %big, %two", 20),
        ("%r:_(s32) = G_SDIV %poison, %two", POISON),
        ("%r:_(s64) = nneg G_ZEXT %minus", POISON),
        ("%r:_(s64) = nneg G_ZEXT %two", 2),
        ("%r:_(s8) = nuw G_TRUNC %minus", POISON),
        ("%r:_(s8) = nsw G_TRUNC %minus", 255),
        ("%r:_(s1) = samesign G_ICMP intpred(ult), %one, %minus", POISON),
        ("%r:_(s1) = samesign G_ICMP intpred(ult), %one, %two", 1),
        ("%r:_(s32) = G_CTLZ_ZERO_UNDEF %zero", POISON),
        ("%r:_(s32) = G_ASSERT_ZEXT %two, 1", POISON),
        ("%r:_(s32) = G_ASSERT_SEXT %minus, 1", ones(32)),
        ("%r:_(s32) = G_UBFX %minus, %one, %big", POISON),
        ("%r:_(s32) = G_AND %poison, %zero", POISON),
        ("%r:_(s32) = G_SELECT %yes, %two, %poison", 2),
        ("%r:_(s32) = G_SELECT %one, %two, %zero", 2),
        ("%r:_(s32) = G_SELECT %two, %two, %zero", POISON),
        ("%frozen:_(s32) = G_FREEZE %poison; %r:_(s32) = G_SUB %frozen, %frozen", 0),
        ("%sum:_(<2 x s32>) = G_ADD %pair, %pair; %r:_(s32) = G_EXTRACT_VECTOR_ELT %sum, %zero", 4),
        ("%r:_(s32) = G_EXTRACT_VECTOR_ELT %pair, %two", POISON),
        ("%r:_(<2 x s32>) = G_SHUFFLE_VECTOR %pair, %pair, shufflemask(0, undef)", POISON),
        ("%r:_(<2 x s8>) = G_BUILD_VECTOR_TRUNC %minus, %two", 0x02FF),
        ("%r:_(<2 x s32>) = G_SPLAT_VECTOR %two", 2 << 32 | 2),
        ("%r:_(s32) = nnan G_FADD %nan, %x", POISON),
        ("%r:_(s32) = ninf G_FADD %huge, %huge", POISON),
        ("%r:_(s32) = nnan ninf G_FADD %y, %y", 0x40800000),
        ("%r:_(s32) = nnan G_SELECT %yes, %y, %nan", 0x40000000),
        ("%r:_(s32) = nnan G_SELECT %yes, %nan, %y", POISON),
        ("%r:_(s32) = G_FPTOUI %x", POISON),
        ("%r:_(s32) = G_FPTOSI %huge", POISON),
        ("%r:_(s32) = G_FMINNUM_IEEE %signalling, %y", 0x7FC00000),
        ("%r:_(s32) = G_FMINIMUMNUM %signalling, %y", 0x40000000),
        ("%r:_(s32) = G_FREM %x, %y", 0xBF000000),
        ("%r:_(s32) = G_FLDEXP %y, %minus", 0x3F800000),
        ("%r:_(s32), %whole:_(s32) = G_FMODF %x", 0xBF000000),
        ("%fraction:_(s32), %r:_(s32) = G_FFREXP %x", 3),
        ("%r:_(s32) = COPY %signalling", 0x7FA00000),
        ("%r:_(s16) = G_FCONSTANT half 0xH3C01", 0x3C01),
        ("%r:_(s16) = G_FCONSTANT half -1.5", 0xBE00),
        ("%r:_(s16) = G_FCONSTANT bfloat 0xR3F80", 0x3F80),
        ("%r:_(s64) = G_FCONSTANT double -0.000000e+00", 1 << 63),
        ("%r:_(s80) = G_FCONSTANT x86_fp80 0xK3FFF8000000000000000", 0x3FFF8 << 60),
        ("%r:_(s128) = G_FCONSTANT fp128 0xL00000000000000013FFF000000000000", 0x3FFF << 112 | 1),
    ],
)
def test_results_and_poison(code, expected):
    assert result(INTEGERS + FLOATS + code) == expected


POINTERS = constants("s64", start=4096, step=2, length=4)
POINTERS += "%p:_(p0) = G_INTTOPTR %start; %q:_(p0) = G_PTR_ADD %p, %step; "


@pytest.mark.parametrize(
    "code",
    [
        "%r:_(s32) = G_UDIV %one, %zero",
        "%r:_(s32) = G_UREM %one, %poison",
        "%r:_(s32) = G_SREM %lowest, %minus",
        "%r:_(s32) = G_SDIV %poison, %minus",
        "G_BRCOND %poison, %bb.0",
        "G_MEMCPY %q, %p, %length, 0 :: (store (s8)), (load (s8))",
    ],
)
def test_undefined_behaviour(code):
    with pytest.raises(UndefinedBehaviourError):
        run(INTEGERS + POINTERS + code)


@pytest.mark.parametrize(
    ("code", "triple"),
    [
        ("%r:_(s32) = G_LOAD %p :: (load (s32))", "aarch64_be"),
        ("%r:_(s32) = G_LOAD %p :: (load (s32))", "riscv32"),
        ("%r:_(s32) = G_ICMP intpred(eq), %one, %one", "mips64el"),
        ("%r:_(s32) = G_LOAD %p", "aarch64"),
        ("%r:_(s32) = G_LOAD %p :: (load (s64))", "aarch64"),
        ("%r:_(s32) = G_ADD %one, %start", "aarch64"),
        ("%r:_(s64) = G_TRUNC %one", "aarch64"),
        ("%r:_(s32) = G_EXTRACT %start, 40", "aarch64"),
        ("%r:_(s32) = G_MERGE_VALUES %one, %one", "aarch64"),
        ("%r:_(s32) = G_FSIN %one", "aarch64"),
        ("%r:_(<vscale x 2 x s32>) = G_SPLAT_VECTOR %one", "aarch64"),
        ("%n:_(s64) = COPY $x0; G_MEMMOVE %q, %p, %n, 0 :: (store (s8)), (load (s8))", "aarch64"),
    ],
)
def test_what_is_not_modelled_is_refused(code, triple):
    with pytest.raises(NoSemanticsError):
        run(INTEGERS + POINTERS + code, triple=triple)


@pytest.mark.parametrize(("triple", "true"), [("aarch64", 0xFF), ("x86_64", 0xFF), ("riscv64", 1)])
def test_booleans_in_vectors_follow_the_target(triple, true):
    code = (
        constants("s8", x=1, y=2) + "%a:_(<2 x s8>) = G_BUILD_VECTOR %x, %y; %b:_(<2 x s8>) = G_BUILD_VECTOR %x, %x; "
    )
    assert result(code + "%r:_(<2 x s8>) = G_ICMP intpred(eq), %a, %b", triple=triple) == true


def test_block_moves():
    code = POINTERS + constants("s8", byte=0xAB) + constants("s64", bytes=0x0807060504030201)
    code += "G_STORE %bytes, %p :: (store (s64)); "
    reload = "; %r:_(s64) = G_LOAD %p :: (load (s64))"
    assert result(code + "G_MEMMOVE %q, %p, %length, 0 :: (store (s8)), (load (s8))" + reload) == 0x0807040302010201
    assert result(code + "G_MEMSET %q, %byte, %length, 0 :: (store (s8))" + reload) == 0x0807ABABABAB0201


def test_only_volatile_and_atomic_accesses_are_effects():
    code = POINTERS + "G_STORE %step, %p :: (store (s64)); %r:_(s8) = G_LOAD %p :: (volatile load (s8)); "
    effects = run(code + "G_STORE %r, %q :: (store release (s8)); G_FENCE 7, 1").effects
    assert list(map(str, effects)) == ["volatile load of 8 bits", "release store of 8 bits", "seq_cst fence"]


def test_the_constant_pool_holds_what_the_header_says():
    header = "constants:\n  - { id: 0, value: '<2 x float> <float 1.000000e+00, float 2.000000e+00>', alignment: 8 }"
    code = "%p:_(p0) = G_CONSTANT_POOL %const.0; %r:_(s64) = G_LOAD %p :: (load (s64) from constant-pool)"
    assert result(code, header=header) == 0x40000000_3F800000


def test_a_jump_table_chooses_its_block():
    header = "jumpTable:\n  kind: block-address\n  entries:\n    - { id: 0, blocks: ['%bb.2', '%bb.1', '%bb.2'] }"
    code = """
        bb.0:
          successors: %bb.1, %bb.2
          %index:_(s64) = COPY $x0
          %table:_(p0) = G_JUMP_TABLE %jump-table.0
          G_BRJT %table, %jump-table.0, %index
        bb.1:
          RET_ReallyLR
        bb.2:
          RET_ReallyLR
        """
    text = function_text(code, header=header)
    assert [interpret(text, {"$x0": index}, triple="aarch64").inst.block.number for index in range(3)] == [2, 1, 2]
    with pytest.raises(UndefinedBehaviourError):
        interpret(text, {"$x0": 3}, triple="aarch64")


def test_inactive_lanes_cannot_divide_by_zero():
    code = "%x:_(s32) = COPY $vgpr0; %r:_(s32) = G_UDIV %x, %x"
    assert run(code, {"$vgpr0": [0, 7], "$exec": 2}, cpu="gfx900").read("%r").lane(1) == 1
    with pytest.raises(UndefinedBehaviourError):
        run(code, {"$vgpr0": [0, 7], "$exec": 3}, cpu="gfx900")


def test_active_lanes_take_turns_at_an_atomic():
    code = constants("s32", zero=0, one=1) + "%p:_(p3) = G_INTTOPTR %zero; G_STORE %zero, %p :: (store (s32)); "
    code += "%r:_(s32) = G_ATOMICRMW_ADD %p, %one :: (load store seq_cst (s32)); "
    finished = run(code + "%total:sgpr(s32) = G_LOAD %p :: (load (s32))", {"$exec": 0b11010}, cpu="gfx900")
    assert [finished.read("%r").lane(lane) for lane in (1, 3, 4)] == [0, 1, 2]
    assert finished.read("%total").numbers() == [3]


def test_short_constant_pointers_reach_global_memory():
    code = constants("s32", start=64, word=7) + "%long:_(p1) = G_INTTOPTR %start; %short:_(p6) = G_INTTOPTR %start; "
    code += "G_STORE %word, %long :: (store (s32)); %r:_(s32) = G_LOAD %short :: (load (s32))"
    assert result(code, cpu="gfx900") == 7


def test_the_denormal_mode_flushes_to_zero():
    code = constants("s32", tiny=0x80000001) + "%r:_(s32) = G_FCANONICALIZE %tiny"
    header = "machineFunctionInfo:\n  mode: { fp32-input-denormals: false, fp32-output-denormals: false }"
    assert result(code, cpu="gfx900") == 0x80000001
    assert result(code, header=header, cpu="gfx900") == 0x80000000


@needs_shared
@pytest.mark.parametrize(
    ("name", "inputs", "expected"),
    [
        ("reassociation", {"$w0": 4, "$w1": 4, "$w2": 5}, ones(32)),
        ("widening", {"$x10": 0xFFFFFFFFFFFF0001, "$x11": 0xFFFFFFFFFFFF0001}, 2),
    ],
)
def test_the_wrap_flag_traps(name, inputs, expected):
    for suffix, wanted in ((".mir", expected), (".wrong.mir", POISON)):
        text = (SHARED / "traps" / f"wrap-flag-after-{name}{suffix}").read_text()
        assert [value.numbers() for value in interpret(text, inputs).results.values()] == [[wanted]]
