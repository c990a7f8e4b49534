"""Proofs by congruence: each liberty with a rewrite that it allows, and the like ones that it must not."""

import operator
from functools import reduce
from random import Random

import pytest

from mirtool.checks.congruence import NoProofError, check_congruence
from mirtool.checks.congruence.words import Word, Words
from mirtool.checks.equivalence import compare
from mirtool.semantics.concrete import Scalar
from tests.support import function_text, parse_function

X86, A64, RISCV = "x86_64", "aarch64", "riscv64"
HEADER = """
stack:
  - { id: 0, size: 8, type: spill-slot }
  - { id: 1, size: 16, type: spill-slot }
  - { id: 2, size: 8 }
  - { id: 3, size: 8 }
jumpTable:
  kind: block-address
  entries:
    - { id: 0, blocks: [ TABLE ] }
"""
FEATURES = {X86: "+avx", A64: "", RISCV: "+m,+d"}
RETURNS = {X86: "RET 0, $rax", A64: "RET_ReallyLR implicit $x0", RISCV: "PseudoRET implicit $x10"}
FLAGS, USE_FLAGS = "implicit-def $eflags", "implicit $eflags"
CALL = "PseudoCALL target-flags(riscv-call) &g, csr_ilp32_lp64, implicit-def $x1, implicit $x10, implicit-def $x10"


def function(triple, code, table="'%bb.0'"):
    """Instructions are parted by `|`, and `ret` is the target's return."""
    lines = [RETURNS[triple] if each == "ret" else each for each in map(str.strip, code.split("|")) if each]
    lines += [] if lines and ("RET" in lines[-1] or "TAILJMP" in lines[-1]) else [RETURNS[triple]]
    lines = lines if lines[0].startswith("bb.") else ["bb.0:", *lines]
    text = [line if line.startswith("bb.") else f"  {line}" for line in lines]
    header = HEADER.replace("TABLE", table) if "jump-table" in code else HEADER.partition("jumpTable")[0]
    return parse_function(function_text(text, header=header), triple=triple, features=FEATURES[triple])


def is_congruent(before, after):
    try:
        check_congruence(before, after)
    except NoProofError:
        return False
    return True


def holes(triple, template, original, right=(), wrong=()):
    """The original and its rewrites differ in what stands for each `{}`."""

    def fill(parts):
        return template.format(*([parts] if isinstance(parts, str) else parts))

    rewrites = [(each, True) for each in (original, *right)] + [(each, False) for each in wrong]
    return [(triple, fill(original), fill(each), is_right) for each, is_right in rewrites]


def swap(triple, first, second, is_right, rest=""):
    swapped = [(second, first)]
    return holes(triple, "{} | {} |" + rest, (first, second), swapped * is_right, swapped * (not is_right))


def load(offset=0, base="$x11", about="load (s64)", to="$x10"):
    return f"{to} = LD {base}, {offset} :: ({about})"


def store(offset=0, base="$x11", about="store (s64)", value="$x12"):
    return f"SD {value}, {base}, {offset} :: ({about})"


def spill(register, opcode="MOV64mr", slot=0):
    return f"{opcode} %stack.{slot}, 1, $noreg, 0, $noreg, {register}"


def reload(register, opcode="MOV64rm", slot=0):
    return f"{register} = {opcode} %stack.{slot}, 1, $noreg, 0, $noreg"


def after_compare(between, condition, is_right):
    """The compare may go only if `between` sets all that the condition reads."""
    code = f"{{}} | {between}, {FLAGS} | $al = SETCCr {condition}, {USE_FLAGS}"
    return holes(X86, code, f"CMP64rr $rdi, $rsi, {FLAGS}", [""] * is_right, [""] * (not is_right))


GUARDED = "bb.0: | successors: %bb.1, %bb.2 | {} | BEQ $x11, $x0, %bb.2 | bb.1: | {} | $x10 = COPY $x5 | ret | bb.2:"
X86_GUARDED = f"bb.0: | successors: %bb.1, %bb.2 | {{}} | TEST64rr $rsi, $rsi, {FLAGS} | JCC_1 %bb.2, 4, {USE_FLAGS}"
DIVIDE = f"DIV64r $rsi, implicit-def $rax, implicit-def $rdx, {FLAGS}, implicit $rax, implicit $rdx"
LOOP = (
    "bb.0: | successors: %bb.1 | {} | bb.1: | successors: %bb.1, %bb.2 | {} | $x10 = ADD $x10, $x5 | {} |"
    "BNE $x10, $x13, %bb.1 | bb.2:"
)
BRANCH = "bb.0: | successors: %bb.1, %bb.2 | {} | bb.1: | $x0 = MOVi64imm 1 | ret | bb.2:"
TRIANGLE = "bb.0: | successors: %bb.1, %bb.2 | Bcc 11, %bb.2, implicit $nzcv | bb.1: | successors: %bb.2 | {} | bb.2:"
ADDRESS = "$rdi, 1, $noreg, 0, $noreg"
LOAD_FLOAT = f"$xmm1 = MOVSSrm_alt {ADDRESS} :: (load (s32))"
SUBTRACT, SET_MODE = "$xmm0 = nofpexcept SUBSSrr $xmm0, $xmm1, implicit $mxcsr", f"LDMXCSR {ADDRESS}"
FADD = "$f10_d = {}FADD_D $f11_d, $f12_d, 7, implicit $frm"
USE_FLOAT = "$x10 = FMV_X_D $f10_d"
INVARIANT = "dereferenceable invariant load (s64)"

CASES = {
    "operands": [
        *holes(RISCV, "$x10 = {}", "ADD $x11, $x12", ["ADD $x12, $x11"], ["ADD $x11, $x11", "nsw ADD $x11, $x12"]),
        *holes(RISCV, "$x10 = {}", "nsw SUB $x11, $x12", ["SUB $x11, $x12"], ["nsw SUB $x12, $x11"]),
        *holes(A64, "{} | $x0 = ADDXrr $x1, $xzr", "", ["$wzr = COPY $w2"], ["$w1 = COPY $w2"]),
    ],
    "flags": [
        *after_compare("$rdx = ADD64ri32 $rdx, 1", 2, True),
        *after_compare("$rdx = INC64r $rdx", 4, True),
        *after_compare("$rdx = INC64r $rdx", 2, False),
        *after_compare("$rdx = DEC64r $rdx", 7, False),
        *after_compare("$rdx = SHL64ri $rdx, 32", 4, True),
        *after_compare("$edx = SHL32ri $edx, 32", 4, False),
        *after_compare("$rdx = SHL64rCL $rdx, implicit $cl", 4, False),
        *after_compare("$rdx = ROL64ri $rdx, 3", 4, False),
        *after_compare("BT64rr $rdx, $rcx", 2, True),
        *after_compare("BT64rr $rdx, $rcx", 4, False),
        *swap(X86, f"CMP64rr $rdi, $rsi, {FLAGS}", "$ecx = MOV32r0", False, f"$al = SETCCr 4, {USE_FLAGS}"),
    ],
    "parts of registers": [
        *holes(X86, "{} | $eax = MOV32rr $edi", "$rax = COPY $rsi", [""]),
        *holes(X86, "{} | $ax = MOV16rr $di", "$rax = COPY $rsi", wrong=["", "$eax = MOV32rr $esi"]),
        *holes(X86, "{}", "$eax = MOV32rr $eax", wrong=["$rax = COPY $rax", "$eax = COPY $eax"]),
        *holes(X86, "$al = COPY {}", "$ch", wrong=["$cl"]),
        *holes(
            X86,
            "{} | $eax = LEA64_32r $rcx, 1, $noreg, 1, $noreg",
            "$rcx = COPY $rdi",
            ["$ecx = MOV32rr $edi"],
            ["$cx = MOV16rr $di"],
        ),
        *holes(X86, "$xmm0 = COPY {} | VZEROUPPER | $rax = MOVPQIto64rr $xmm0", "$xmm1", wrong=["$xmm2"]),
        *holes(X86, f"$eax = BSF32rr $eax, $edi, {FLAGS} | {{}}", "$eax = MOV32rr $eax", wrong=[""]),
        *holes(A64, "$w0 = ADDWrr $w1, $w2 | {}", "$w0 = ORRWrs $wzr, $w0, 0", [""], ["$w0 = ORRWrs $wzr, $w0, 1"]),
        *holes(A64, "{}", "$x0 = COPY $d1", ["$d2 = COPY $d1 | $x0 = COPY $d2"], ["$s2 = COPY $s1 | $x0 = COPY $d2"]),
    ],
    "calls": [
        *holes(RISCV, f"{{0}} = COPY $x11 | {CALL} | $x10 = COPY {{0}}", "%0:gpr", ["$x9"], ["$x5", "$x1"]),
        *holes(RISCV, "{}", CALL, wrong=["", CALL.replace("&g", "&h"), CALL.replace("ilp32_lp64", "ilp32d_lp64d")]),
        *holes(
            A64,
            "{0} = COPY $q0 | BL &g, csr_aarch64_aapcs | $x0 = UMOVvi64 {0}, 1",
            "%0:fpr128",
            wrong=["$q8"],
        ),
        *swap(RISCV, store(base="$x9", value="$x9"), CALL, False),
        *swap(RISCV, load(base="$x9", to="%0:gpr"), CALL, False, "$x10 = COPY %0"),
        *swap(RISCV, "$x4 = COPY $x9", CALL, False),
    ],
    "order of accesses": [
        *swap(RISCV, store(8), load(), True),
        *swap(RISCV, store(7), load(), False),
        *swap(RISCV, store(8, "$x13"), load(), False),
        *swap(RISCV, load(), store(), False),
        *swap(RISCV, store(8), store(), True),
        *swap(RISCV, store(value="$x13"), store(), False),
        *swap(RISCV, store(8, about="volatile store (s64)"), load(about="volatile load (s64)"), False),
        *swap(RISCV, load(8, about="load acquire (s64)", to="$x5"), load(), False),
        *swap(RISCV, store(), "FENCE 3, 1", False),
        *holes(RISCV, "{}", load(to="$x5"), [""], [load(8, to="$x5")]),
        *holes(RISCV, "{}", load(about="volatile load (s64)", to="$x5"), wrong=["", load(to="$x5")]),
        *holes(RISCV, "{}", store(), wrong=["", f"{store()} | {store(8)}"]),
        *holes(RISCV, "{}", load(), wrong=[load(about=INVARIANT)]),
    ],
    "speculation": [
        *holes(RISCV, GUARDED, ("", "$x5 = DIV $x12, $x11"), [("$x5 = DIV $x12, $x11", "")]),
        *holes(RISCV, GUARDED, ("", load(to="$x5")), wrong=[(load(to="$x5"), "")]),
        *holes(RISCV, GUARDED, (load(to="$x5"), ""), [("", load(to="$x5"))]),
        *holes(RISCV, GUARDED, ("", load(to="$x5", about=INVARIANT)), [(load(to="$x5", about=INVARIANT), "")]),
        *holes(X86, X86_GUARDED + " | bb.1: | {} | ret | bb.2: | RET 0", ("", DIVIDE), wrong=[(DIVIDE, "")]),
    ],
    "spill slots": [
        *holes(
            X86,
            "{}",
            "$rax = COPY $rdi",
            [f"{spill('$rdi')} | {reload('$rax')}"],
            [
                f"{spill('$rdi')} | {reload('$rax', slot=1)}",
                f"{spill('$edi', 'MOV32mr')} | {reload('$rax')}",
                f"{spill('$rdi')} | {spill('$sil', 'MOV8mr')} | {reload('$rax')}",
                f"{spill('$rdi', slot=2)} | {reload('$rax', slot=2)}",
                f"{spill('$xmm0', 'MOVUPSmr')} | $rax = COPY $rdi",
            ],
        ),
        *holes(
            X86,
            f"{spill('$xmm0', 'VMOVUPSmr', 1)} :: (store (s128) into %stack.1) | {{}} :: (load (s128) from %stack.1) | RET 0, $ymm1",
            reload("$xmm1", "VMOVUPSrm", 1),
            wrong=[reload("$xmm1", "MOVUPSrm", 1)],
        ),
    ],
    "undefined values": [
        *holes(RISCV, "$x10 = AND {}, $x12", "undef $x11", ["$x13"]),
        *holes(RISCV, "$x10 = AND {}, $x12", "$x11", wrong=["undef $x11"]),
        *holes(RISCV, "$x10 = XOR {}", "undef $x5, undef $x5", ["undef $x6, undef $x6"], ["undef $x5, undef $x6"]),
        *holes(RISCV, "$x10 = {}", "COPY $x11", wrong=["IMPLICIT_DEF"]),
    ],
    "loops": [
        *holes(RISCV, LOOP, ("", "$x5 = MUL $x11, $x11", ""), [("$x5 = MUL $x11, $x11", "", "")]),
        *holes(RISCV, LOOP, ("", "$x5 = MUL $x10, $x11", ""), wrong=[("$x5 = MUL $x10, $x11", "", "")]),
        *holes(RISCV, LOOP, ("", load(to="$x5"), ""), [(load(to="$x5"), "", "")]),
        *holes(RISCV, LOOP, ("", load(to="$x5"), store()), wrong=[(load(to="$x5"), "", store())]),
        *holes(  # the two differ only from the fourth iteration
            RISCV,
            LOOP.format(
                "$x5 = COPY $x11 | $x6 = COPY $x11 | $x7 = COPY $x11", "", "$x5 = COPY $x6 | $x6 = COPY $x7 | {}"
            ),
            "$x7 = COPY $x11",
            [""],
            ["$x7 = COPY $x12"],
        ),
    ],
    "branches": [
        *holes(
            A64,
            BRANCH,
            "Bcc 0, %bb.2, implicit $nzcv",
            ["Bcc 1, %bb.1, implicit $nzcv | B %bb.2"],
            ["Bcc 1, %bb.2, implicit $nzcv", "Bcc 0, %bb.1, implicit $nzcv | B %bb.2", "B %bb.2"],
        ),
        *holes(A64, BRANCH, "Bcc 14, %bb.2, implicit $nzcv", wrong=["Bcc 15, %bb.1, implicit $nzcv | B %bb.2"]),
        *holes(A64, BRANCH, "CBZX $x1, %bb.2", ["CBNZX $x1, %bb.1 | B %bb.2"], ["CBZW $w1, %bb.2"]),
    ],
    "other opcodes": [
        *holes(
            X86,
            "$eax = {}",
            "LEA64_32r $rax, 1, $noreg, 1, $noreg",
            [f"INC32r $eax, {FLAGS}", f"SUB32ri $eax, -1, {FLAGS}"],
            [f"DEC32r $eax, {FLAGS}", f"OR32ri $eax, 1, {FLAGS}", f"nsw INC32r $eax, {FLAGS}"],
        ),
        *holes(
            X86,
            f"{{}}, {FLAGS} | $al = SETCCr 2, {USE_FLAGS}",
            "$rdx = SUB64ri32 $rdx, 1",
            ["CMP64ri32 $rdx, 1"],
            ["$rdx = ADD64ri32 $rdx, -1", "$rdx = DEC64r $rdx", "CMP32ri $edx, 1"],
        ),
        *holes(X86, "$eax = {}", "MOV32r0", ["XOR32rr undef $eax, undef $eax"], ["XOR32rr undef $eax, undef $ecx"]),
        *holes(X86, "$eax = MOV32rr undef $ecx, implicit {} | RET 0, $al", "$cl", ["$ecx"], ["$dl"]),
        *holes(X86, "$cl = COPY {} | $eax = MOV32rr undef $ecx, implicit $cl | RET 0, $al", "$dl", wrong=["$sil"]),
        *holes(X86, "$rax = {} $rax, $rsi, implicit-def dead $eflags", "ADD64rr_DB", ["OR64rr"], ["AND64rr"]),
        *holes(X86, "$rax = {} $rax, $rsi, implicit-def dead $eflags", "ADD64rr", wrong=["ADD64rr_DB", "OR64rr"]),
        *holes(X86, "{}", "RET 0, $eax", ["RET64 $eax"], ["RET 8, $eax", "RET64 $al"]),
        *holes(
            X86, "$xmm0 = {} " + ADDRESS + " :: (load (s128), align 1) | RET 0, $xmm0", "MOVUPSrm", wrong=["MOVAPSrm"]
        ),
        *holes(X86, "{} " + ADDRESS + ", $xmm0 :: (store (s128), align 1)", "MOVUPSmr", wrong=["MOVAPSmr"]),
        *holes(X86, "$rax = MOV64rm $rdi, 1, $noreg, 0, {} :: (load (s64))", "$noreg", wrong=["$fs"]),
        *holes(X86, "{}", "TCRETURNdi64 &g, 0, csr_64", ["TAILJMPd64 &g, csr_64"], ["TCRETURNdi64 &g, 8, csr_64"]),
        *holes(A64, "RET {}", "undef $lr", wrong=["$x5", "undef $x5"]),
        *holes(
            A64,
            "{}",
            "$w0 = MOVi32imm 65538",
            ["$w0 = MOVZWi 2, 0 | $w0 = MOVKWi $w0, 1, 16"],
            ["$x0 = MOVNXi 0, 0 | $x0 = MOVKXi $x0, 2, 0 | $x0 = MOVKXi $x0, 1, 16"],
        ),
        *holes(RISCV, "$x5 = {} $x11, $x12 | SW $x5, $x13, 0 :: (store (s32))", "MULW", ["MUL"], ["ADDW"]),
        *holes(RISCV, "$x5 = {} $x11, $x12 | " + store(value="$x5"), "MULW", wrong=["MUL"]),
        *holes(RISCV, "$x5 = {} $x11, $x12 | $x10 = SLLI $x5, 32", "SUBW", ["SUB"]),
        *holes(RISCV, "$x5 = {} $x11, $x12 | $x10 = SLLI $x5, 31", "SUBW", wrong=["SUB"]),
        *holes(RISCV, "$x5 = ADDI $x11, 8 | {}", load(base="$x5"), [load(8)], [load(), load(8).replace("LD", "LW")]),
        *holes(RISCV, "{}", load(to="$x0").replace("LD", "LW"), wrong=[load(to="$x0")]),
    ],
    "if-conversion": [
        (A64, TRIANGLE.format(arm), f"{start} | $x0 = CSELXr {sources}, implicit $nzcv", is_right)
        for arm, start, sources, is_right in [
            ("$x0 = ADDXrr $x1, $x2", "$x3 = ADDXrr $x1, $x2", "$x0, $x3, 11", True),
            ("$x0 = ADDXrr $x1, $x2", "$x3 = ADDXrr $x1, $x2", "$x3, $x0, 10", True),
            ("$x0 = ADDXrr $x1, $x2", "$x3 = ADDXrr $x1, $x2", "$x3, $x0, 11", False),
            ("$x0 = ADDXrr $x1, $x2", "$x3 = ADDSXrr $x1, $x2, implicit-def $nzcv", "$x0, $x3, 11", False),
            ("$x0 = LDRXui $x1, 0 :: (load (s64))", "$x3 = LDRXui $x1, 0 :: (load (s64))", "$x0, $x3, 11", False),
        ]
    ]
    + [(A64, "", TRIANGLE.format("$x0 = IMPLICIT_DEF"), False), (A64, TRIANGLE.format("$x0 = IMPLICIT_DEF"), "", True)],
    "floating-point state": [
        *holes(
            X86,
            "{} | $eax = MOVSS2DIrr $xmm0",
            f"$xmm0 = nofpexcept SUBSSrm $xmm0, {ADDRESS}, implicit $mxcsr :: (load (s32)) | {SET_MODE}",
            [f"{LOAD_FLOAT} | {SUBTRACT} | {SET_MODE}"],
            [
                f"{LOAD_FLOAT} | {SET_MODE} | {SUBTRACT}",
                f"{LOAD_FLOAT} | {SUBTRACT.replace('SUB', 'ADD')} | {SET_MODE}",
            ],
        ),
        *swap(RISCV, FADD.format("nofpexcept "), "WriteFRMImm 1, implicit-def $frm", False, USE_FLOAT),
        *swap(RISCV, FADD.format("nofpexcept "), store(), True, USE_FLOAT),
        *holes(RISCV, "{}", FADD.format("nofpexcept "), [""]),
        *holes(RISCV, "{}", FADD.format(""), wrong=["", FADD.format("nofpexcept ")]),
    ],
}


@pytest.mark.parametrize("liberty", CASES)
def test_only_right_rewrites_are_proved(liberty):
    for triple, before, after, is_right in CASES[liberty]:
        assert is_congruent(function(triple, before), function(triple, after)) == is_right, (before, after)


def test_a_normal_form_has_the_value_of_its_expression():
    rng = Random(0)
    for _ in range(60):
        words, inputs = Words(), {name: rng.choice([rng.getrandbits(64), 2**63, 2**32 - 1]) for name in "abc"}
        pool = [(words.unknown(name, 64), Scalar(64, value)) for name, value in inputs.items()]
        pool += [(words.constant(n, 64), Scalar(64, n)) for n in (0, 1, 0xFF00, 2**64 - 1, 2**32)]
        for _ in range(25):
            make, number, sources = rng.choice(SHAPES), rng.choice([1, 7, 8, 24, 32, 33, 56]), rng.choices(pool, k=2)
            pool.append(tuple(make(x, y, number) for x, y in zip(*sources, strict=True)))
        known = {}
        assert [evaluate(word, inputs, known) for word, _ in pool] == [value.number for _, value in pool]


SHAPES = [
    *(lambda x, y, n, name=name: x.binary(name, y) for name in ("add", "sub", "mul", "and", "or", "xor")),
    *(lambda x, y, n, name=name: getattr(x, name)(n) for name in ("shl", "lshr", "ashr")),
    *(lambda x, y, n, name=name: getattr(x, name)(y).select(x, ~y) for name in ("eq", "ne", "ult", "sge")),
    lambda x, y, n: (x.trunc(n) - y.trunc(n)).sext(64),
    lambda x, y, n: (x & -(1 << n)) + (x & 0xFFF),
    lambda x, y, n: x.insert(n, y.extract(n, 8)),
    lambda x, y, n: x.bit(n).eq(y.sign()).zext(64),
]


def evaluate(word, inputs, known):
    if word not in known:
        known[word] = position = 0
        for source, low, bits in word.runs:
            if source is None or isinstance(source, Word):
                part = low if source is None else -evaluate(source, inputs, known)
            else:
                part = evaluate_node(source, inputs, known) >> low
            known[word] |= part % 2**bits << position
            position += bits
    return known[word]


def evaluate_node(node, inputs, known):
    values = [evaluate(word, inputs, known) for word, _ in node.inputs]
    match node.name:
        case ("unknown", name):
            return inputs[name]
        case "sum":
            return node.number + sum(value * times for value, (_, times) in zip(values, node.inputs, strict=True))
        case "select":
            return values[1] if values[0] else values[2]
        case "zero":
            return int(values[0] == 0)
        case "ult" | "slt":
            left, right = (Scalar(node.inputs[0][0].bits, value) for value in values)
            return left.compare(node.name, right).number
    return reduce(
        {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "mul": operator.mul}[node.name], values
    )


@pytest.mark.parametrize("unknown", ["$x10 = NO_SUCH_OPCODE $x11", 'INLINEASM &"nop", 0'])
def test_what_the_tables_do_not_describe_is_not_proved(unknown):
    assert not is_congruent(function(RISCV, unknown), function(RISCV, unknown))


def test_jump_tables_are_followed_entry_by_entry():
    code = "bb.0: | successors: %bb.1, %bb.2 | JMP64m $noreg, 8, $rdi, %jump-table.0, $noreg |"
    code += "bb.1: | $rax = COPY {} | ret | bb.2: | $rax = COPY {}"
    before = function(X86, code.format("$rsi", "$rdx"), "'%bb.1', '%bb.2', '%bb.1'")
    assert is_congruent(before, function(X86, code.format("$rdx", "$rsi"), "'%bb.2', '%bb.1', '%bb.2'"))
    assert not is_congruent(before, function(X86, code.format("$rsi", "$rdx"), "'%bb.1', '%bb.2', '%bb.2'"))


def test_equiv_names_the_method():
    before = function(RISCV, "%0:gpr = MUL $x11, $x12 | %1:gpr = MUL $x12, $x11 | $x10 = SUB %0, %1")
    verdict = compare(before, function(RISCV, "%0:gpr = MUL $x11, $x12 | $x10 = SUB %0, %0"))
    assert verdict.kind == "proved" and "congruence" in verdict.detail
