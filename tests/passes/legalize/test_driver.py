"""Errors, `keep-going`, and what the driver promises to expansions."""

import pytest
from combine_support import program
from legalize_support import assert_legalizes, legalized
from support import body, cli, function_text, optimize

from mirtool.errors import MirError
from mirtool.transform.policy import Action, Step, custom

RISCV = {"triple": "riscv64"}
GOOD = """
    %0:_(s64) = COPY $x10
    %1:_(s8) = G_TRUNC %0
    %2:_(s8) = G_ADD %1, %1
    %3:_(s64) = G_ANYEXT %2
    $x10 = COPY %3
    PseudoRET implicit $x10
"""
BAD = GOOD.replace("%3:_(s64) = G_ANYEXT %2", "%4:_(s8) = G_FSIN %2\n    %3:_(s64) = G_ANYEXT %4")


def text_of(code, name="f", header=""):
    return function_text(code, name, f"tracksRegLiveness: false\n{header}")


def test_the_error_names_the_instruction_and_its_types():
    text = text_of(BAD)
    with pytest.raises(MirError, match="cannot legalize G_FSIN with the type s8 in 'f'") as caught:
        optimize(text, "legalize", **RISCV)
    assert "G_FSIN" in text.splitlines()[caught.value.line - 1]


@pytest.mark.parametrize("passes", ["legalize<keep-going>", "legalize<keep-going>,regbank-select"])
def test_keep_going_leaves_the_function_as_it_was_and_lists_it(passes):
    bad = text_of(BAD, "bad")
    done = cli("opt", "--mtriple=riscv64", f"--passes={passes}", "--verify-each", input=bad + text_of(GOOD))
    assert done.exit_code == 0 and done.stdout.startswith(bad)
    assert done.stdout.count("legalized:") == 1
    assert "G_FSIN" in done.stderr and "'bad'" in done.stderr


@pytest.mark.parametrize("key", ["legalized", "selected", "failedISel"])
def test_a_function_past_this_stage_is_left_alone(key):
    text = text_of(BAD, header=f"{key}: true")
    assert optimize(text, "legalize", **RISCV) == text


@pytest.mark.parametrize(
    "wrong", ["G_ADD %1, %0", "G_ADD %1", "G_ADD %1, 5", "G_ADD %2, %1", "G_NOVEL %1", "G_ZEXT %0"]
)
def test_bad_input_gets_a_located_error(wrong):
    text = text_of(GOOD.replace("G_ADD %1, %1", wrong))
    with pytest.raises(MirError) as caught:
        optimize(text, "legalize", **RISCV)
    assert wrong in text.splitlines()[caught.value.line - 1]


def test_dead_code_need_not_be_legal():
    code = GOOD.replace("$x10 = COPY", "%4:_(s8) = G_FSIN %2\n    $x10 = COPY")
    assert "G_FSIN" not in optimize(text_of(code), "legalize", **RISCV)


@pytest.mark.parametrize(
    "rules",
    [
        {"G_ADD": custom(lambda at, x, y: at.emit("G_ADD", at.emit("G_ADD", x, y), y))},
        {"G_ADD": lambda query: Step(Action.WIDEN, 0, type(query.types[0])(query.width() + 1))},
    ],
)
def test_rules_that_never_end_are_stopped(rules):
    with pytest.raises(MirError, match="never come to an end"):
        legalized(program("%r = G_ADD %x, %y"), rules)


def test_an_expansion_may_split_its_block():
    def in_two_blocks(at, x, y):
        negated = at.emit("G_MUL", y, -1)
        tail = at.inst.block.split_before(at.inst)
        at.builder = type(at.builder)(tail, at.inst)
        return at.emit("G_ADD", x, negated)

    rules = {"G_SUB": custom(in_two_blocks)}
    after = assert_legalizes("%a = G_SUB %x, %y; %r = G_SUB %a, %y", rules, proved=False)
    assert "bb.2:" in after and not any("G_SUB" in line for line in body(after))


def test_combine_makes_only_what_the_target_accepts():
    def combined(factor):
        code = f"%0:_(s64) = COPY $x10\n%1:_(s64) = G_CONSTANT i64 {factor}\n%2:_(s64) = G_UDIV %0, %1\n"
        text = text_of(code + "PseudoRET implicit %2", header="legalized: true")
        return optimize(text, "combine", **RISCV, features="+m")

    assert "G_LSHR" in combined(8)
    assert "(s1)" not in combined(-3)


def test_a_big_endian_layout_is_refused():
    module = '--- |\n  target datalayout = "{}-m:e-p:64:64"\n  define void @f() {{ ret void }}\n...\n'
    text = function_text(["%0:_(s32) = G_CONSTANT i32 1", "PseudoRET"])
    assert "legalized:" in optimize(module.format("e") + text, "legalize", triple="riscv64")
    with pytest.raises(MirError, match="big-endian"):
        optimize(module.format("E") + text, "legalize", triple="riscv64")


@pytest.mark.parametrize("extension", ["G_ZEXT", "G_SEXT"])
@pytest.mark.parametrize("kept", [7, 8, 9])
@pytest.mark.parametrize(
    "maker", ["G_SEXT_INREG %x, 8", "G_ZEXTLOAD %p :: (load (s8))", "G_SEXTLOAD %p :: (load (s8))"]
)
def test_an_extension_goes_just_where_the_opcode_before_it_has_made_it(maker, kept, extension):
    code = f"%wide = {maker}; %cut:_(s{kept}) = G_TRUNC %wide; %r = {extension} %cut"
    after = assert_legalizes(code, {}, "s32", proved=False)
    is_redundant = kept > 8 or (kept == 8 and maker.startswith(extension)) if "ZEXT" in maker else False
    is_redundant |= "SEXT" in maker and extension == "G_SEXT" and kept >= 8
    assert ("implicit %wide" in after) == is_redundant


def test_a_constant_is_shared_only_from_earlier_in_its_block():
    def add_five(at, left, right):
        return at.emit("G_ADD", at.emit("G_OR", left, right), 5)

    code = "%a = G_XOR %x, %y; %five = G_CONSTANT i8 5; %b = G_SUB %a, %five; %r = G_XOR %b, %y"
    after = legalized(program(code), {"G_XOR": custom(add_five)})
    sums = [line for line in body(after) if "G_ADD" in line]
    assert ["%five" in line for line in sums] == [False, True]
