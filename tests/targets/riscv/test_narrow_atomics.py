"""An atomic update of a byte or a halfword, as one of the word around it."""

import pytest

from mirtool.checks.equivalence import compare
from tests.support import function_text, interpret, optimize, parse_function

TARGET = {"triple": "riscv64", "features": "+m,+a"}
NAMES = ["XCHG", "ADD", "SUB", "AND", "OR", "XOR", "NAND", "MIN", "MAX", "UMIN", "UMAX"]
WORD = 0x807F_FF01


def program(opcode, bits):
    """The old value in $x10, and the whole word afterwards in $x11."""
    values = "%v, %w" if opcode == "G_ATOMIC_CMPXCHG" else "%v"
    return function_text(f"""
        liveins: $x10, $x11, $x12
        %p:_(p0) = COPY $x10
        %a:_(s64) = COPY $x11
        %b:_(s64) = COPY $x12
        %base:_(p0) = G_CONSTANT i64 4096
        %word:_(s32) = G_CONSTANT i32 {WORD - (1 << 32)}
        G_STORE %word, %base :: (store (s32))
        %v:_(s{bits}) = G_TRUNC %a
        %w:_(s{bits}) = G_TRUNC %b
        %old:_(s{bits}) = {opcode} %p, {values} :: (load store seq_cst (s{bits}))
        %r:_(s64) = G_ZEXT %old
        %after:_(s64) = G_ZEXTLOAD %base :: (load (s32))
        $x10 = COPY %r
        $x11 = COPY %after
        PseudoRET implicit $x10, implicit $x11
    """)


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("opcode", ["G_ATOMIC_CMPXCHG", *(f"G_ATOMICRMW_{name}" for name in NAMES)])
def test_only_its_own_bytes_change(opcode, bits):
    before = program(opcode, bits)
    after = optimize(before, "legalize", **TARGET)
    for offset in range(0, 4, bits // 8):
        for value in (WORD >> 8 * offset, 0x1234_8182, 0xF_0003):
            inputs = {"$x10": 4096 + offset, "$x11": value, "$x12": 0x9_ABCD}
            old, new = (interpret(text, inputs, **TARGET).results for text in (before, after))
            assert [new[name].lanes for name in old] == [result.lanes for result in old.values()] != []


@pytest.mark.parametrize("name", ["ADD", "OR"])
def test_the_checker_does_not_refute_it(name):
    before = program(f"G_ATOMICRMW_{name}", 8)
    sides = (parse_function(text, **TARGET) for text in (before, optimize(before, "legalize", **TARGET)))
    assert compare(*sides, proof_seconds=0).kind == "unchecked"
