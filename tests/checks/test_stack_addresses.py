"""A stack object lies at no rounder an address than it is promised, so an OR in place of an ADD is refuted."""

import pytest

from mirtool.checks.equivalence import compare
from tests.support import function_text, parse_function


def verdict(*sides):
    functions = (
        parse_function(function_text([*code, "PseudoRET implicit $x10"], header=header), triple="riscv64")
        for header, code in sides
    )
    return compare(*functions, proof_seconds=0).kind


def through(opcode, offset, alignment):
    header = f"stack:\n  - {{ id: 0, size: 128, alignment: {alignment} }}"
    address = ["%base:gpr = ADDI %stack.0, 0", f"%field:gpr = {opcode} %base, {offset}"]
    return header, [*address, "$x10 = SUB %field, %base"]


@pytest.mark.parametrize(
    ("offset", "alignment", "kind"), [(4, 8, "tested"), (4, 4, "differs"), (64, 8, "differs"), (16, 32, "tested")]
)
def test_or_is_add_only_below_the_alignment(offset, alignment, kind):
    assert verdict(through("ADDI", offset, alignment), through("ORI", offset, alignment)) == kind


def test_a_raised_alignment_may_be_relied_on_and_moves_nothing():
    (old, code), (new, other) = through("ADDI", 8, 4), through("ORI", 8, 16)
    escape = "SD %field, $x11, 0"
    assert verdict((old, [*code, escape]), (new, [*other, escape])) == "tested"


@pytest.mark.parametrize(("offset", "kind"), [(8, "tested"), (16, "differs"), (256, "differs")])
def test_the_stack_pointer_is_only_as_aligned_as_the_convention_says(offset, kind):
    sides = (("", [f"$x10 = {opcode} $x2, {offset}", "$x10 = SUB $x10, $x2"]) for opcode in ("ADDI", "ORI"))
    assert verdict(*sides) == kind
