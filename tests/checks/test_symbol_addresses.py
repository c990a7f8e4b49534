"""A symbol lies at no rounder an address than it is promised, so code that loses low bits of it is refuted."""

import pytest

from mirtool.checks.equivalence import compare
from tests.support import function_text, parse_function

MODULE = """--- |
  @byte = global i8 0, align 1
  @word = external global i32, align 4
  @line = global [4 x i64] zeroinitializer, align 64
  @large = global [9000 x i16] zeroinitializer, align 2
  @page = global i8 0, align 4096
  declare void @callee()
  define void @f() { ret void }
...
"""
POOL = "constants:\n  - { id: 0, value: 'i64 5', alignment: 8 }"
ALIGNMENTS = {"@byte": 1, "@word": 4, "@line": 64, "@large": 2, "@callee": 16, "%const.0": 8}


def verdict(symbol, *lines):
    high = f"%high:gpr = LUI target-flags(riscv-hi) {symbol}"
    whole = f"%whole:gpr = ADDI %high, target-flags(riscv-lo) {symbol}"
    sides = (
        MODULE + function_text([high, whole, *code, "PseudoRET implicit $x10"], header=POOL)
        for code in (["$x10 = COPY %whole"], lines)
    )
    return compare(*(parse_function(side, triple="riscv64") for side in sides), proof_seconds=0).kind


@pytest.mark.parametrize(("symbol", "alignment"), ALIGNMENTS.items())
def test_only_the_promised_bits_are_zero(symbol, alignment):
    assert verdict(symbol, "$x10 = COPY %high") == "differs"
    assert verdict(symbol, f"$x10 = ANDI %whole, {-2 * alignment}") == "differs"
    assert verdict(symbol, f"$x10 = ANDI %whole, {-alignment}") == "tested"


def test_a_page_has_no_low_part():
    assert verdict("@page", "$x10 = COPY %high") == "tested"
