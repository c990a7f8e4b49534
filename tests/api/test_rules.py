"""Users' rules on the rewrite engine, in selected and in generic code."""

import re

import pytest

import mirtool
from mirtool import MirError, RulePass, rule

SUM = "%0:sreg_32 = COPY $sgpr0; %1:sreg_32 = S_MOV_B32 {}; %2:sreg_32 = S_ADD_I32 %1, %0, implicit-def {}$scc"


def run(code, *rules, **options):
    lines = "".join(f"    {line}\n" for line in [*code.split("; "), "S_ENDPGM 0, implicit %2"])
    file = mirtool.parse(f"---\nname: f\nbody: |\n  bb.0:\n{lines}...\n", triple="amdgcn-amd-amdhsa", cpu="gfx90a")
    result = file.run(type("Mine", (RulePass,), {"name": "mine", "rewrites": rules})(**options))
    return [inst.opcode for inst in result.file.function("f").instructions()], result.counts


@rule(re.compile(r"[SG]_ADD.*"), commutative=True)
def add_zero(at, value, zero):
    at.emit("COPY", value)  # never used, so it must be taken back if the rule does not apply
    return at.emitted[0].reg(0).name if at.constant(zero) == 0 else None


def test_a_rule_sees_a_moved_constant_and_its_input_goes():
    assert run(SUM.format(0, "dead "), add_zero) == (["COPY", "COPY", "S_ENDPGM"], {("mine", "add-zero"): 1})


def test_the_same_rule_serves_generic_code():
    code = "%0:_(s32) = COPY $sgpr0; %1:_(s32) = G_CONSTANT i32 0; %2:_(s32) = G_ADD %1, %0"
    assert run(code, add_zero)[0] == ["COPY", "COPY", "S_ENDPGM"]


@pytest.mark.parametrize(("constant", "disabled"), [(1, ()), (0, ["add-zero"])])
def test_a_rule_that_does_not_apply_leaves_nothing(constant, disabled):
    found = run(SUM.format(constant, "dead "), add_zero, disabled=frozenset(disabled))
    assert found == (["COPY", "S_MOV_B32", "S_ADD_I32", "S_ENDPGM"], {})


def test_a_rule_may_change_its_instruction_in_place():
    @rule("S_ADD_I32")
    def unsigned(at, left, right):
        return at.become("S_ADD_U32", left, right)

    assert run(SUM.format(1, "dead "), unsigned)[0] == ["COPY", "S_MOV_B32", "S_ADD_U32", "S_ENDPGM"]


def test_a_live_implicit_result_may_not_be_dropped():
    with pytest.raises(MirError, match=r"does not write \$scc"):
        run(SUM.format(0, ""), add_zero)


def test_false_is_not_taken_for_the_constant_zero():
    @rule("S_ADD_I32")
    def careless(at, left, right):
        return left == right and left

    with pytest.raises(MirError, match="not False"):
        run(SUM.format(0, "dead "), careless)
