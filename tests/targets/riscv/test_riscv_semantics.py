"""What the comparison with qemu leaves out: addresses, reservations, and forms that are refused."""

import pytest
from support import function_text, interpret

from mirtool.execution.interpreter import NoSemanticsError

MODULE = "--- |\n  @g = constant [2 x i64] [i64 5, i64 7]\n  @v = global i64 0\n  define void @f() { ret void }\n...\n"
LABEL = "<mcsymbol .Lpcrel_hi0>"
RELATIVE_LOW = f"target-flags(riscv-pcrel-lo) {LABEL}"


def result(*lines):
    text = MODULE + function_text([*lines, "PseudoRET implicit $x10"], header="tracksRegLiveness: false")
    return interpret(text, triple="riscv64").read("$x10").lanes[0]


@pytest.mark.parametrize(
    "lines",
    [
        ["$x5 = LUI target-flags(riscv-hi) @g + 8", "$x10 = LD $x5, target-flags(riscv-lo) @g + 8"],
        ["$x5 = PseudoMovAddr target-flags(riscv-hi) @g, target-flags(riscv-lo) @g", "$x10 = LD $x5, 8"],
        ["$x5 = PseudoLLA @g + 8", "$x10 = LD $x5, 0"],
        [
            f"$x5 = AUIPC target-flags(riscv-pcrel-hi) @g + 8, pre-instr-symbol {LABEL}",
            f"$x10 = LD $x5, {RELATIVE_LOW}",
        ],
        [
            f"$x5 = AUIPC target-flags(riscv-got-hi) @g, pre-instr-symbol {LABEL}",
            f"$x5 = LD $x5, {RELATIVE_LOW}",
            "$x10 = LD $x5, 8",
        ],
    ],
)
def test_the_parts_of_an_address_add_up(lines):
    assert result(*lines) == 7


def test_a_store_conditional_stores_and_succeeds():
    reserve = ["$x5 = PseudoLLA @v", "SD $x0, $x5, 0", "$x6 = LR_D $x5", "$x6 = ADDI $x6, 6"]
    assert result(*reserve, "$x7 = SC_D $x6, $x5", "$x10 = LD $x5, 0", "$x10 = ADD $x10, $x7") == 6


def test_a_word_of_zeros_has_32_trailing_zeros_whatever_lies_above():
    assert result("$x5 = BSETI $x0, 40", "$x10 = CTZW $x5") == 32


@pytest.mark.parametrize("line", ["$x10 = ADDI $x0, 2048", "$x10 = SLLIW $x0, 32", "$f0_d = FADD_D $f1_d, $f2_d, 1"])
def test_a_form_that_is_not_modelled_is_refused(line):
    with pytest.raises(NoSemanticsError):
        result(line)
