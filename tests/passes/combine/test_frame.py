"""PHIs, branches, banks, unsound input, and `fold` on generic MIR."""

import pytest
from combine_support import combined, program
from support import function_text

from mirtool.errors import MirError

START = ["bb.0:", "%x:_(s32) = COPY $w0", "%c:_(s1) = G_TRUNC %x"]


def run(*lines, header="tracksRegLiveness: false", **target):
    return combined(function_text(list(lines), header=header), **target)


def diamond(*condition, attribute=""):
    return run(
        *START,
        "%t:_(s1) = G_CONSTANT i1 true",
        *condition,
        "G_BRCOND %b, %bb.2",
        "G_BR %bb.1",
        f"bb.1{attribute}:",
        "%y:_(s32) = G_MUL %x, %x",
        "bb.2:",
        "%r:_(s32) = G_PHI %x, %bb.0, %y, %bb.1",
        "RET_ReallyLR implicit %r",
    )


def test_a_constant_branch_takes_its_dead_block_and_phi_along():
    after, fired = diamond("%b:_(s1) = COPY %t")
    assert {"constant-branch", "trivial-phi"} <= fired
    assert "bb.1" not in after and "implicit %x" in after


def test_a_block_whose_address_is_taken_stays():
    after, _ = diamond("%b:_(s1) = COPY %t", attribute=" (machine-block-address-taken)")
    assert "G_BRCOND" in after and "G_PHI" in after


def test_an_inverted_condition_exchanges_the_targets():
    after, _ = diamond("%b:_(s1) = G_XOR %c, %t")
    assert "G_BRCOND %c(s1), %bb.1" in after and "G_BR %bb.2" in after and "G_XOR" not in after


def test_a_cycle_of_phis_dies_though_a_debugger_reads_it():
    loop = ["bb.1:", "%i:_(s32) = G_PHI %x, %bb.0, %n, %bb.1", "%n:_(s32) = G_MUL %i, %x", "DBG_VALUE %n, $noreg"]
    after, _ = run(*START, *loop, "G_BRCOND %c, %bb.1", "bb.2:", "RET_ReallyLR")
    assert "G_PHI" not in after and "DBG_VALUE $noreg" in after


def test_the_phi_at_a_loop_exit_stays_on_amdgpu():
    loop = ["bb.1:", "%i:_(s32) = G_PHI %x, %bb.0, %n, %bb.1", "%n:_(s32) = G_MUL %i, %x", "G_BRCOND %c, %bb.1"]
    start = [line.replace("$w0", "$vgpr0") for line in START]
    end = ["bb.2:", "%r:_(s32) = G_PHI %n, %bb.1", "S_ENDPGM 0, implicit %r"]
    assert "trivial-phi" not in run(*start, *loop, *end, triple="amdgcn")[1]


@pytest.mark.parametrize(
    "code",
    [
        "%r = G_ADD %x, %c",
        "%r = G_ZEXT %x",
        "%r = G_MERGE_VALUES %x, %x",
        "%r = G_PHI %c, %bb.0",
        "%r = G_ICMP 1, %x, %x",
    ],
)
def test_types_that_do_not_fit_are_an_error(code):
    with pytest.raises(MirError, match="types that it needs"):
        combined(program(code))


def test_a_value_defined_by_itself_is_left_alone():
    before = program("%r = G_ADD %r, #1")
    assert combined(before)[0] == before


def test_nothing_of_a_new_form_appears_after_legalization():
    before = program("%r = G_SUB %x, #5", "s32", header="legalized: true")
    assert combined(before)[0] == before


def test_no_copy_between_banks_is_made():
    lines = ["%x:vgpr(s32) = COPY $vgpr0", "%r:sgpr(s32) = G_AND %x, %x", "S_ENDPGM 0, implicit %r"]
    assert not run("bb.0:", *lines, header="regBankSelected: true", triple="amdgcn")[1]


def test_each_rule_that_fold_counts_can_be_switched_off():
    text = program("%a = G_MUL #6, #7; %b = COPY %a; %e = G_ADD %x, #0; %r = G_SUB %e, %b")
    rules = combined(text, "fold")[1] - {"dead-definition"}
    assert {"constant-operands", "neutral-zero"} <= rules
    for rule in rules:
        assert rule not in combined(text, f"fold<no-{rule}>")[1]


def test_fold_runs_only_the_constant_and_copy_rules():
    after, fired = combined(program("%a = G_MUL #6, #7; %b = COPY %a; %r = G_SUB %x, %b"), "fold")
    assert {"constant-operands", "copy"} <= fired
    assert "i8 42" in after and "G_SUB" in after
