"""Reorders: the dependences that prove them, and the flags that `fmt` repairs after them."""

import textwrap
from random import Random

import pytest

from mirtool.analysis.dependences import dependences, nodes_of
from mirtool.checks.equivalence import compare
from mirtool.checks.equivalence.reorder import check_reorder
from tests.support import body, cli, function_text, interpret, parse_function

RISCV, GPU = {"triple": "riscv64"}, {"cpu": "gfx90a"}
X86, A64 = {"triple": "x86_64"}, {"triple": "aarch64"}
FRAME = "stack:\n  - { id: 0, size: 8 }\n  - { id: 1, size: 8 }\n  - { id: 2, size: 8, type: spill-slot }"
MODULE = """
define void @f(ptr %p, ptr %q, ptr noalias %own, i64 %n) {
entry:
  %low = and i64 %n, 60
  %near = getelementptr i8, ptr %p, i64 %low
  %edge = getelementptr i8, ptr %p, i64 62
  %far = getelementptr i8, ptr %p, i64 64
  %any = getelementptr i8, ptr %p, i64 %n
  %next = getelementptr i8, ptr %any, i64 4
  br label %loop
loop:
  %at = phi ptr [ %p, %entry ], [ %step, %loop ]
  %step = getelementptr i8, ptr %at, i64 4
  br label %loop
}
!0 = !{!"root"}
!1 = !{!"char", !0, i64 0}
!2 = !{!"int", !1, i64 0}
!3 = !{!"pair", !2, i64 0, !2, i64 4}
!4 = !{!3, !2, i64 0}
!5 = !{!3, !2, i64 4}
!6 = !{!2, !2, i64 0}
!7 = !{!"domain"}
!8 = !{!"scope", !7}
!9 = !{!8}
"""


def may_swap(first, second, target, above=(), module=""):
    prefix = f"--- |{textwrap.indent(module, '  ')}...\n" if module else ""
    orders = ([*above, first, second], [*above, second, first])
    sides = (parse_function(prefix + function_text(lines, header=FRAME), **target) for lines in orders)
    found = check_reorder(*sides)
    return bool(found and found.is_proved)


def lds(opcode, offset, base="$vgpr0"):
    if opcode == "read":
        return f"$vgpr5 = DS_READ_B32_gfx9 {base}, {offset}, 0, implicit $exec :: (load (s32), addrspace 3)"
    return f"DS_WRITE_B64_gfx9 {base}, $vgpr2_vgpr3, {offset}, 0, implicit $exec :: (store (s64), addrspace 3)"


ADD = "$vgpr7 = nofpexcept V_ADD_F32_e32 $vgpr8, $vgpr8, implicit $mode, implicit $exec"
GLOBAL = "$vgpr6 = GLOBAL_LOAD_DWORD $vgpr10_vgpr11, 0, 0, implicit $exec :: (load (s32), addrspace 1)"
FLAT = "$vgpr6 = FLAT_LOAD_DWORD $vgpr10_vgpr11, 0, 0, implicit $exec, implicit $flat_scr :: (load (s32))"
PAIR = "DS_WRITE2ST64_B32_gfx9 $vgpr0, $vgpr1, $vgpr2, 0, 2, 0, implicit $exec :: (store (s32), addrspace 3)"
SCC = "$sgpr{0} = S_ADD_I32 $sgpr{0}, 1, implicit-def {1} $scc"
STORE = "SW $x10, $x11, 0 :: (store (s32))"
MOVE = "MOV64mr $rdi, 1, $noreg, 8, $noreg, $rsi :: (store (s64))"
STP = "STPXi $x1, $x2, $x0, 1 :: (store (s64)), (store (s64))"


@pytest.mark.parametrize(
    ("first", "free", "bound", "target"),
    [
        ("$al = MOV8ri 1", "$ah = MOV8ri 2", "$ecx = MOV32rr $eax", X86),
        ("%0.sub0:sreg_64 = S_MOV_B32 1", "$sgpr0 = COPY %0.sub1", "$sgpr0_sgpr1 = COPY %0", GPU),
        (SCC.format(0, "dead"), SCC.format(1, "dead"), SCC.format(1, ""), GPU),
        ("$vgpr1 = COPY $vgpr0", "$sgpr0 = S_MOV_B32 0", "$exec = S_MOV_B64 1", GPU),
        (ADD, "S_BARRIER", "S_SETREG_IMM32_B32 0, 1, implicit-def $mode, implicit $mode", GPU),
        (lds("write", 0), lds("read", 8), lds("read", 4), GPU),
        (lds("write", 0), GLOBAL, lds("read", 8, "$vgpr1"), GPU),
        (lds("write", 0), "S_SETPRIO 1", FLAT, GPU),
        (PAIR, lds("read", 256), lds("read", 512), GPU),
        (lds("read", 0), GLOBAL, "S_BARRIER", GPU),
        (GLOBAL, ADD, "ATOMIC_FENCE 5, 2", GPU),
        (ADD, GLOBAL, "NO_SUCH_OPCODE", GPU),
        (STORE, "$x12 = LW $x11, 4 :: (load (s32))", "$x12 = LW $x11, 4 :: (volatile load (s32))", RISCV),
        (STORE, "$x12 = LW $x13, 0 :: (invariant load (s32))", "$x12 = LW $x13, 0", RISCV),
        (STORE, "$x12 = ADDI $x12, 16", "$x2 = ADDI $x2, 16", RISCV),
        ("$x12 = ADDI $x0, 1", "$x13 = ADDI $x0, 1", "EH_LABEL <mcsymbol a>", RISCV),
        (MOVE, *(f"$eax = MOV32rm $rdi, 1, $noreg, {at}, $noreg :: (load (s32))" for at in (4, 12)), X86),
        (STP, "$w3 = LDRWui $x0, 6 :: (load (s32))", "$w3 = LDRWui $x0, 5 :: (load (s32))", A64),
    ],
)
def test_what_may_pass(first, free, bound, target):
    assert may_swap(first, free, target)
    assert not may_swap(first, bound, target)
    assert not may_swap(bound, first, target)


@pytest.mark.parametrize(
    ("stored", "apart", "overlapping"),
    [
        ("%stack.0", "%stack.1", "%ir.p"),
        ("%stack.2", "%ir.p", "%stack.2 + 2"),
        ("%ir.p", "%ir.own", "%ir.q"),
        ("%ir.near", "%ir.far", "%ir.edge"),
        ("%ir.any", "%ir.next", "%ir.far"),
        ("%ir.step, !tbaa !4", "%ir.at, !tbaa !5", "%ir.at, !tbaa !6"),
        ("%ir.p, !alias.scope !9", "%ir.q, !noalias !9", "%ir.q, !alias.scope !9"),
    ],
)
def test_what_memory_operands_promise(stored, apart, overlapping):
    store, load = f"SW $x10, $x11, 0 :: (store (s32) into {stored})", "$x12 = LW $x13, 0 :: (load (s32) from {})"
    assert may_swap(store, load.format(apart), RISCV, module=MODULE)
    assert not may_swap(store, load.format(overlapping), RISCV, module=MODULE)


def test_a_base_that_is_written_in_between_is_another_base():
    lines = [STORE, "$x11 = ADDI $x11, -4", "$x12 = LW $x11, 4 :: (load (s32))"]
    block = parse_function(function_text(lines), **RISCV).blocks[0]
    assert (0, 2, "memory", "memory") in dependences(nodes_of(block))


def test_accesses_that_a_wait_counts_keep_their_order():
    assert may_swap(lds("read", 0), GLOBAL, GPU)
    assert not may_swap(lds("read", 0), GLOBAL, GPU, above=["S_WAITCNT 0"])


def test_edges_grow_with_the_length_of_the_block():
    block = parse_function(function_text(["$x10 = ADD $x10, $x11", "FENCE 3, 3", STORE] * 300), **RISCV).blocks[0]
    assert len(list(dependences(nodes_of(block)))) < 5 * 900


def verdict(old, new, target):
    return compare(*(parse_function(function_text(lines), **target) for lines in (old, new)))


def test_a_broken_dependence_is_named_but_is_no_difference():
    start, end = ["liveins: $x10, $x11, $x12"], ["PseudoRET"]
    first, second = "SW $x10, $x11, 0 :: (store (s32))", "SW {}, $x12, 0 :: (store (s32))"
    lines = [first, "SB $x10, $x11, 0 :: (store (s8))"]
    assert verdict(start + lines + end, start + lines[::-1] + end, RISCV).kind in ("proved", "tested")
    lines = [first, second.format("$x0")]
    found = verdict(start + lines + end, start + lines[::-1] + end, RISCV)
    assert found.kind == "differs"
    assert "line 7 (SW) now comes before line 8 (SW), but may touch the same memory" in found.detail


PARTS = ["undef %0.sub0:sreg_64 = S_MOV_B32 1", "%0.sub1:sreg_64 = S_MOV_B32 2", "S_ENDPGM 0, implicit %0"]
READS = [
    "$sgpr0_sgpr1 = S_MOV_B64 1",
    "$sgpr2 = COPY $sgpr0",
    "$sgpr4_sgpr5 = COPY killed $sgpr0_sgpr1",
    "S_ENDPGM 0, implicit $sgpr2, implicit $sgpr4_sgpr5",
]


@pytest.mark.parametrize(("lines", "order"), [(PARTS, (1, 0, 2)), (READS, (0, 2, 1, 3))])
def test_fmt_repairs_the_flags_that_stop_a_proof(lines, order):
    def formatted(code):
        return body(cli("fmt", "--mtriple=amdgcn", "--mcpu=gfx90a", input=function_text(code)).stdout)

    moved = [lines[at] for at in order]
    assert formatted(lines) == lines
    assert verdict(lines, moved, GPU).kind in ("unchecked", "differs")
    assert verdict(lines, formatted(moved), GPU).kind == "proved"


def test_fmt_drops_the_flags_of_values_that_a_successor_reads():
    code = """
    bb.0:
      successors: %bb.1
      dead %0:gpr = ADDI $x0, 1
      %1:gpr = ADDI $x0, 2
      %2:gpr = ADDI killed %1, 2
      dead %3:gpr = ADDI killed %2, 2
    bb.1:
      PseudoRET implicit %0, implicit %1
    """
    flagged = [line for line in body(cli("fmt", input=function_text(code)).stdout) if "dead" in line or "kill" in line]
    assert flagged == ["dead %3:gpr = ADDI killed %2, 2"]


@pytest.mark.parametrize(("source", "stays"), [("$x0", True), ("$x11", False)])
def test_fmt_believes_a_live_in_only_if_it_is_read(source, stays):
    first = ["bb.0:", "  successors: %bb.1", "  liveins: $x11", "  $x12 = COPY killed $x11"]
    text = function_text([*first, "bb.1:", "  liveins: $x11", f"  $x11 = ADDI {source}, 1", "  PseudoRET"])
    assert ("killed" in cli("fmt", "--mtriple=riscv64", input=text).stdout) == stays


def random_line(rng):
    result, left, right = (f"$x{rng.randrange(12, 18)}" for _ in range(3))
    letter, bits = rng.choice([("B", 8), ("W", 32), ("D", 64)])
    address = f"{rng.choice(['$x10', '$x10', '$x11'])}, {rng.randrange(4) * bits // 8}"
    return rng.choice(
        [
            f"{result} = {rng.choice(['ADD', 'SUB', 'XOR'])} {left}, {right}",
            f"{result} = L{letter} {address} :: (load (s{bits}))",
            f"S{letter} {left}, {address} :: (store (s{bits}))",
            f"S{letter} {left}, {address} :: (store (s{bits}))",
            "$x10 = ADDI $x10, 8",
        ]
    )


def test_a_proved_reorder_runs_alike():
    """The two pointers overlap. The end reads all that the code can have written."""
    rng, proved, refused = Random(1), 0, 0
    end = [f"$x{18 + word} = LD $x11, {8 * word} :: (volatile load (s64))" for word in range(10)]
    end.append("PseudoRET " + ", ".join(f"implicit $x{number}" for number in range(12, 28)))
    inputs = {f"$x{number}": rng.getrandbits(64) for number in range(12, 18)} | {"$x10": 1 << 20, "$x11": 1 << 20}

    def results(text):
        run = interpret(text, inputs, **RISCV)
        return {name: value.lanes for name, value in run.results.items()}

    for _ in range(200):
        lines = [random_line(rng) for _ in range(6)]
        moved = list(lines)
        moved.insert(rng.randrange(6), moved.pop(rng.randrange(6)))
        old, new = (function_text(code + end, header="") for code in (lines, moved))
        found = check_reorder(parse_function(old, **RISCV), parse_function(new, **RISCV))
        if found and found.is_proved:
            proved += 1
            assert results(old) == results(new), (lines, moved)
        refused += bool(found and not found.is_proved)
    assert min(proved, refused) > 30
