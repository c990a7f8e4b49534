"""Every pattern of `select` against the semantics of both sides. Integers are proved, and floats and atomics are run.

The cases lie on both sides of each limit that a pattern has, such as the range of an immediate.
"""

from random import Random

import pytest
from select_support import BASE, BITS, Case, assert_right, selected
from support import body

from mirtool.errors import MirError
from mirtool.targets.riscv.select import SELECT

WORD, LOW = "#0xFFFFFFFF", "%v:s32 = G_TRUNC %a; %w:s32 = G_TRUNC %b"
PREDICATES = ["eq", "ne", "ult", "ule", "ugt", "uge", "slt", "sle", "sgt", "sge"]
EDGES = ["#0", "#-1", "#2047", "#-2048", "#2048"]
ARMS = "G_BR %bb.1; bb.1:; $x10 = COPY %a; PseudoRET implicit $x10; bb.2:; $x10 = COPY %c; PseudoRET implicit $x10"
SIZES = [8, 16, 32, 64]
GLOBAL = "@g = dso_local global [4 x i64] zeroinitializer, align 8"
PIC = '!llvm.module.flags = !{!0}\n  !0 = !{i32 8, !"PIC Level", i32 2}'
READY = "legalized: true\nregBankSelected: true"
STACK = "stack:\n  - { id: 0, size: 32, alignment: 8 }"


def each(*codes, **options):
    return [Case(code, **options) for code in codes]


def names(text):
    return [f"G_{name}" for name in text.split()]


ARITHMETIC = each(
    *(f"%r = {op} %a, %b" for op in names("ADD SUB AND OR XOR SHL LSHR ASHR MUL SMULH UMULH SDIV UDIV SREM UREM")),
    *(f"%r = {op} %a, {k}" for op in names("ADD SUB AND OR XOR") for k in EDGES[2:]),
    *(f"%r = G_ADD %a, {k}" for k in ("#4094", "#4095", "#-4096", "#-4097")),
    *(f"%r = {op} %a, {k}" for op in names("SHL LSHR ASHR") for k in ("#1", "#63")),
    *(f"%m = G_AND %b, {k}; %r = G_SHL %a, %m" for k in ("#63", "#31")),
    *(f"%r = G_AND %a, {k}" for k in ("#0xFFFF", WORD, "#-4096", "#0xFFFF0000")),
    *(f"%m = {op} %a, #5; %r = G_AND %m, {k}" for op in names("SHL LSHR ASHR") for k in ("#0xFFFF", "#0xFFFFFFE0")),
    *(f"%m = G_AND %a, {WORD}; %r = {op} %m, {k}" for op in names("SHL LSHR") for k in ("#0", "#3", "#32")),
    *(f"%r = G_CONSTANT i64 {k}" for k in (0, -1, 4096, 0x7FFFFFFF, 0xFFFFFFFF, 1 << 40, 0x123456789ABCDEF)),
    *(f"%m = G_LSHR %a, #{k}; %r = G_AND %m, #0xFFFF" for k in (16, 48, 50)),
    *(f"%r = G_AND %a, {k}" for k in ("#-0x100000000", "#0xFFFFF800", "#0x3FFFFFFFC000")),
    *(f"%m = G_AND %a, #0xFFFF; %r = {op} %m, #{k}" for op in names("SHL LSHR") for k in (15, 16, 50)),
    *(f"%m = G_SEXT_INREG %a, 32; %r = G_ASHR %m, #{k}" for k in (31, 32)),
    "%r = G_MUL %a, #8",
    "%r = G_IMPLICIT_DEF",
    "%m = G_IMPLICIT_DEF; %r = G_FREEZE %m",
    "%m = COPY %a; %r = G_ADD %m, %m",
    "%r = G_SUB #0, %a",
    "%r = G_FREEZE %a",
    "%r = G_CONSTANT_FOLD_BARRIER %a",
    "%r = G_ASSERT_SEXT %a, 32",
    "%r = G_PTRTOINT %p",
    "%r:p0 = G_INTTOPTR %a",
    *(f"%r:p0 = {op} %p, {k}" for op in names("PTR_ADD PTRMASK") for k in ("%a", "#-16")),
)
WORDS = each(
    *(
        f"{LOW}; %n:s32 = {op} %v, {right}; %r = G_SEXT %n"
        for op in names("ADD SUB MUL SHL LSHR ASHR")
        for right in ("%w", "#0:s32", "#31:s32")
    ),
    *(f"%r = {op} %a, %b" for op in names("DIVW DIVUW REMUW")),
    f"{LOW}; %m:s32 = G_AND %w, #31:s32; %n:s32 = G_SHL %v, %m; %r = G_SEXT %n",
    *(f"%n:s{bits} = G_TRUNC %a; %r = {op} %n" for op in names("SEXT ZEXT") for bits in SIZES[:3]),
    *(f"%n:s{bits} = G_LOAD %p :: (load (s{bits})); %r = {op} %n" for op in names("SEXT ZEXT") for bits in SIZES[1:3]),
)
# The solver does not get through a division at two widths.
REMAINDERS = each(
    *(
        f"%m = G_SEXT_INREG %a, 32; %n = G_SEXT_INREG %b, 32; %r = G_SREM %m, {k}"
        for k in ("%n", "#-7", "#0x100000003")
    ),
    proved=False,
)
EXTENSIONS = each(
    "%m = G_SEXTLOAD %p :: (load (s16)); %r = G_SEXT_INREG %m, 32",
    "%m = G_SEXTLOAD %p :: (load (s16)); %r = G_AND %m, #0xFFFF",
    "%m = G_SEXT_INREG %a, 32; G_STORE %m, %p :: (store (s32))",
    "%m = G_AND %a, #0xFF; G_STORE %m, %p :: (store (s16))",
    "%m = G_ADD %a, %b; %r = G_SEXT_INREG %m, 32; G_STORE %m, %p :: (store (s64))",
    "%m = G_ASSERT_SEXT %a, 32; %r = G_SEXT_INREG %m, 32",
    "%m = G_ASSERT_ZEXT %a, 32; %r = G_SEXT_INREG %m, 32",
)
BIT_MANIPULATION = each(
    *(f"%r = {op} %a, %b" for op in names("SMIN SMAX UMIN UMAX ROTL ROTR")),
    *(f"%r = {op} %a" for op in names("CTLZ CTTZ CTPOP BSWAP")),
    *(f"{LOW}; %n:s32 = {op} %v; %r = G_ZEXT %n" for op in names("CTLZ CTTZ CTPOP")),
    *(f"%r = {op} %a, {k}" for op in names("ROTL ROTR ROLW RORW") for k in ("#0", "#7")),
    *(f"%r = {op} %a, %b" for op in names("ROLW RORW")),
    *(f"%n = G_XOR %b, #-1; %r = {op} %a, %n" for op in names("AND OR XOR")),
    "%n = G_XOR %a, %b; %r = G_XOR %n, #-1",
    *(f"%n = G_SHL %a, #{k}; %r = G_ADD %n, %b" for k in (1, 3, 4)),
    *(f"%m = G_AND %a, {WORD}; %n = G_SHL %m, #{k}; %r:p0 = G_PTR_ADD %p, %n" for k in (2, 4)),
    f"%m = G_AND %a, {WORD}; %r = G_ADD %b, %m",
    *(f"%r = G_MUL %a, #{k}" for k in (3, 72)),
    *(f"%n:s1 = G_ICMP intpred({name}), %a, %b; %r = G_SELECT %n, %b, %a" for name in ("slt", "sge", "ule", "ugt")),
    *(f"%n:s{bits} = G_TRUNC %a; %r = {op} %n" for op in names("SEXT ZEXT") for bits in SIZES[:3]),
    features=BITS,
)
CONDITIONS = each(
    *(f"%r = G_ICMP intpred({name}), %a, {k}" for name in PREDICATES for k in ("%b", *EDGES)),
    *(f"%n:s1 = G_ICMP intpred({name}), %a, %b; G_BRCOND %n, %bb.2; {ARMS}" for name in PREDICATES),
    *(f"%n:s1 = G_ICMP intpred({name}), %a, {k}; G_BRCOND %n, %bb.2; {ARMS}" for name in PREDICATES for k in EDGES[:2]),
    f"%n:s1 = G_TRUNC %b; G_BRCOND %n, %bb.2; {ARMS}",
    *(f"%n:s1 = G_ICMP intpred({name}), %a, %b; %r = G_SELECT %n, %b, %c" for name in ("eq", "sle", "ugt")),
    *(f"%n:s1 = G_TRUNC %a; %r = G_SELECT %n, {arms}" for arms in ("%b, %c", "#0, %c", "%b, #0")),
    *(
        f"%n:s1 = G_ICMP intpred({name}), %a, %b; %r = G_SELECT %n, {arms}"
        for name in ("ne", "sge")
        for arms in ("#5, #4", "#0, #8", "#-1, %c", "%c, #-1", "#0, #7")
    ),
    *(f"%m = G_AND %a, {k}; %r = G_ICMP intpred(eq), %m, #0" for k in ("#0xFFFF", WORD)),
    "%m = G_ICMP intpred(slt), %a, %b; %n = G_XOR %m, #1; %r = G_SELECT %n, %b, %c",
    "%n:s1 = G_TRUNC %a; G_BRCOND %n, %bb.2; bb.1:; G_BR %bb.2; bb.2:; %r = G_PHI %b, %bb.0, #7, %bb.1",
    "%n:s1 = G_TRUNC %a; %d = G_SELECT %n, %x, %y; %f = G_SELECT %n, %s, %t",
)
CONTROL = each(
    "G_INVOKE_REGION_START; %r = G_ADD %a, %b",
    "G_DEBUGTRAP; %r = G_ADD %a, %b",
    "%n:s1 = G_TRUNC %a; G_BRCOND %n, %bb.2; bb.1:; G_TRAP; bb.2:; %r = G_ADD %a, %b",
    proved=False,
)
PREFETCH = Case("%r:gprb(p0) = G_CONSTANT i64 64; G_PREFETCH %r, 0, 3, 1", header=READY)
JUMP_TABLE = Case(
    "successors: %bb.1, %bb.2; %m = G_AND %b, #1; %j:p0 = G_JUMP_TABLE %jump-table.0; G_BRJT %j, %jump-table.0, %m;"
    + ARMS.removeprefix("G_BR %bb.1;"),
    header="jumpTable:\n  kind: custom32\n  entries:\n    - { id: 0, blocks: ['%bb.1', '%bb.2'] }",
    proved=False,
)
MEMORY = [
    *each(
        *(f"%r = {op} %p :: (load (s{bits}))" for op in names("SEXTLOAD ZEXTLOAD LOAD") for bits in SIZES[:3]),
        *(f"G_STORE {value}, %p :: (store (s{bits}))" for value in ("%a", "#0") for bits in SIZES),
        *(f"%q:p0 = G_PTR_ADD %p, {k}; %r = G_LOAD %q :: (load (s64))" for k in (*EDGES[2:], "#-2049", "#100000")),
        "%d = G_LOAD %p :: (load (s64)); %f = G_LOAD %p :: (load (s32))",
        "G_STORE %x, %p :: (store (s64))",
        "G_STORE %s, %p :: (store (s32))",
    ),
    *each(
        "%r:p0 = G_GLOBAL_VALUE @g",
        "%g:p0 = G_GLOBAL_VALUE @g; %q:p0 = G_PTR_ADD %g, #8; %r = G_LOAD %q :: (load (s64))",
        module=GLOBAL,
        proved=False,
    ),
    *(
        Case("%g:p0 = G_GLOBAL_VALUE @g; %r:p0 = G_PTR_ADD %g, #8", module=f"{variable}\n  {PIC}", proved=False)
        for variable in (GLOBAL, GLOBAL.replace("dso_local ", ""))
    ),
    *each(
        "%r:p0 = G_FRAME_INDEX %stack.0",
        "%o:p0 = G_FRAME_INDEX %stack.0; %r:p0 = G_PTR_ADD %o, #8",
        "%o:p0 = G_FRAME_INDEX %stack.0; %q:p0 = G_PTR_ADD %o, #8; G_STORE %a, %q :: (store (s64));"
        "%r = G_ZEXTLOAD %q :: (load (s8))",
        header=STACK,
    ),
]


def both_formats(code):
    """A case on doubles, and the same on singles. Values in between are `%m` and `%n`."""
    single = code.replace("%m =", "%m:s32 =").replace("%n =", "%n:s32 =")
    for double, own in zip("xyzd", "stuf", strict=True):
        single = single.replace(f"%{double}", f"%{own}")
    return code, single


FLOAT_PREDICATES = "false oeq ogt oge olt ole one ord uno ueq ugt uge ult ule une true"
ON_FLOATS = [
    *(f"%d = {op} %x, %y" for op in names("FADD FSUB FMUL FDIV FMINNUM FMAXNUM FMINIMUMNUM FMAXIMUMNUM FCOPYSIGN")),
    *(f"%d = {op} %x" for op in names("FSQRT FNEG FABS FCANONICALIZE")),
    *(f"%m = G_FNEG %x; %n = G_FNEG %z; %d = G_FMA {terms}" for terms in ("%x, %y, %n", "%y, %m, %z", "%m, %y, %n")),
    "%m = G_FNEG %x; %n = G_FNEG %y; %d = G_FMA %m, %n, %z",
    "%n = G_FNEG %y; %d = G_FCOPYSIGN %x, %n",
    "%r = G_FCLASS %x",
    *(f"%r = {op} %x" for op in names("FPTOSI FPTOUI")),
    *(f"%r = {op} %x, 1" for op in names("FCVT_W_RV64 FCVT_WU_RV64")),
    *(f"%d = {op} %a" for op in names("SITOFP UITOFP")),
    *(f"%v:s32 = G_TRUNC %a; %d = {op} %v" for op in names("SITOFP UITOFP")),
    "%v = G_SEXT_INREG %a, 32; %d = G_UITOFP %v",
]
FLOATS = each(
    *(variant for code in ON_FLOATS for variant in both_formats(code)),
    *(f"%r = G_FCMP floatpred({name}), %x, %y" for name in FLOAT_PREDICATES.split()),
    "%r = G_FCMP floatpred(ueq), %s, %t",
    "%r = G_FCMP floatpred(uno), %s, %s",
    "%d = G_FCOPYSIGN %x, %s; %f = G_FCOPYSIGN %t, %y",
    "%d = G_FPEXT %s; %f = G_FPTRUNC %x",
    "%d = COPY %a; %r = COPY %x",
    "%f = G_TRUNC %a; %r = G_SEXT %s",
    "%d = G_FADD %a, %x; %r = G_ZEXT %s",
    *(f"%d = G_FCONSTANT double {k}" for k in ("0.0", "-0.0", "1.5", "-1000.0", "0x3FB999999999999A")),
    *(f"%f = G_FCONSTANT float {k}" for k in ("0.0", "-2.5", "0x3FB99999A0000000")),
    proved=False,
)

ORDERINGS = ["monotonic", "acquire", "release", "acq_rel", "seq_cst"]
UPDATES = names("XCHG ADD SUB AND OR XOR NAND MIN MAX UMIN UMAX")


def update(name, bits, ordering):
    opcode = "G_ATOMIC_CMPXCHG %p, %w," if name == "CMPXCHG" else f"G_ATOMICRMW_{name[2:]} %p,"
    if bits == 64:
        return f"%r = {opcode.replace('%w', '%b')} %a :: (load store {ordering} (s64))"
    narrow = f"%v:s{bits} = G_TRUNC %a; %w:s{bits} = G_TRUNC %b"
    return f"{narrow}; %n:s{bits} = {opcode} %v :: (load store {ordering} (s{bits})); %r = G_ZEXT %n"


ATOMICS = each(
    *(update(name, bits, ORDERINGS[n % 5]) for n, name in enumerate(UPDATES) for bits in (8, 32, 64)),
    *(update("CMPXCHG", bits, "release acquire") for bits in SIZES[1:]),
    # As llc leaves it: only the low word of the expected value is known to be the one in memory.
    "G_STORE %a, %p :: (store (s32)); %n = G_ATOMIC_CMPXCHG %p, %a, %b :: (load store seq_cst seq_cst (s32))",
    *(f"G_FENCE {ordering}, 1" for ordering in (4, 5, 6, 7)),
    "G_FENCE 7, 0",
    "%r = G_ZEXTLOAD %p :: (load seq_cst (s16))",
    "G_STORE %a, %p :: (store release (s32))",
    proved=False,
)

CASES = [
    *ARITHMETIC,
    *WORDS,
    *REMAINDERS,
    *EXTENSIONS,
    *BIT_MANIPULATION,
    *CONDITIONS,
    *CONTROL,
    PREFETCH,
    JUMP_TABLE,
    *MEMORY,
    *FLOATS,
    *ATOMICS,
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.code[:90] + " with bits" * (case.features != BASE))
def test_both_sides_mean_the_same(case):
    assert_right(case)


def test_every_rule_has_a_case():
    fired = {rule for case in CASES for rule in selected(case)[2]}
    assert set(SELECT.names) - fired == {"require-whole-registers"}  # it only ever refuses


@pytest.mark.parametrize(
    "code",
    [
        "%v:gprb(s32) = G_IMPLICIT_DEF; %n:gprb(s32) = G_LSHR %v, %v; %r:gprb(s64) = G_ZEXT %n",
        "%q:gprb(p0) = G_IMPLICIT_DEF; %v:gprb(s64) = G_IMPLICIT_DEF;"
        "%r:gprb(s64) = G_ATOMICRMW_NAND %q, %v :: (load store seq_cst (s8))",
    ],
)
def test_what_was_not_legalized_is_refused(code):
    with pytest.raises(MirError, match=r"cannot select G_(LSHR|ATOMICRMW_NAND)"):
        selected(Case(code, header=READY))


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("%r = G_LOAD %p :: (load monotonic (s64))", ["LD"]),
        ("%r = G_LOAD %p :: (load acquire (s64))", ["LD", "FENCE 2, 3"]),
        ("%r = G_LOAD %p :: (load seq_cst (s64))", ["FENCE 3, 3", "LD", "FENCE 2, 3"]),
        ("G_STORE %a, %p :: (store release (s64))", ["FENCE 3, 1", "SD"]),
        ("G_STORE %a, %p :: (store seq_cst (s64))", ["FENCE 3, 1", "SD", "FENCE 3, 3"]),
    ],
)
def test_ordered_accesses_get_the_fences_of_the_abi(code, expected):
    """The checker takes an access's order from its memory operand, so it would not miss them."""
    lines = [line for line in body(selected(Case(code))[1]) if "FENCE" in line or "::" in line]
    assert [line if "FENCE" in line else line.split(" = ")[-1].split()[0] for line in lines] == expected


def random_case(random):
    """A chain of the operations whose patterns look at each other."""
    numbers = [0, 1, -1, 3, 31, 0xFF, 0x7FF, 0x800, 0xFFFF, 0xFF00, 0x7FFFFFFF, 0xFFFFFFFF, -0x80000000]
    values, lines = ["%a", "%b"], []
    for name in ("%v1", "%v2", "%v3", "%v4", "%r"):
        value, other = random.choice(values[-2:]), random.choice([random.choice(values), f"#{random.choice(numbers)}"])
        forms = [
            f"{random.choice(names('ADD SUB AND OR XOR'))} {value}, {other}",
            f"{random.choice(names('SHL LSHR ASHR'))} {value}, #{random.choice([1, 3, 16, 31, 32, 48, 56])}",
            f"G_SEXT_INREG {value}, {random.choice([8, 16, 32, 32])}",
            f"G_AND {value}, {random.choice(['#0xFF', '#0xFFFF', WORD])}",
            f"G_ICMP intpred({random.choice(PREDICATES)}), {value}, {other}",
            f"{random.choice(names('SEXTLOAD ZEXTLOAD'))} %p :: (load (s{random.choice(SIZES[:3])}))",
        ]
        lines.append(f"{name} = {random.choice(forms)}")
        values.append(name)
    lines.append(f"G_STORE {random.choice(values[2:])}, %p :: (store (s{random.choice(SIZES)}))")
    return Case("; ".join(lines), random.choice([BASE, BITS]))


@pytest.mark.parametrize("seed", range(40))
def test_patterns_together(seed):
    assert_right(random_case(Random(seed)))
