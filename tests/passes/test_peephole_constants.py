"""`peephole` on constants and moves, and what its site promises to every rule."""

import random
import re

import pytest

import mirtool
from mirtool.targets.amdgpu.peephole import Peephole
from mirtool.transform.base import Log

RULES = {"constant-operand", "held-constant", "copied-addend", "paired-moves", "short-constant"}
PI, E = 0x40490FDB, 0x402DF854


def spelt(line):
    """`v0` stands for `$vgpr0`, and `s4:5` for a pair. The usual implicit operands are added."""
    line = re.sub(r"\b([vs])(\d+):(\d+)", r"$\1gpr\2_\1gpr\3", line.strip())
    line = re.sub(r"\b([vs])(\d+)\b", r"$\1gpr\2", line)
    head, plus, extra = line.partition(" + ")
    if re.search(r"\bV_CMP\w+_e32", head):
        head += ", implicit-def $vcc"
    if re.search(r"\bV_\w+_F(16|32|64)", head):
        head = head.replace("V_", "nofpexcept V_") + ", implicit $mode"
    head += ", implicit $vcc" * ("CNDMASK_B32_e32" in head) + ", implicit $exec" * bool(re.search(r"\bV_", head))
    return head + (", " + extra if plus else "")


def module(code, cpu="gfx90a", results="v0 v1", beside="", convention=""):
    end = "SI_RETURN " + ", ".join(f"implicit {name}" for name in results.split())
    lines = map(spelt, f"liveins: v0, v1, v2, v3, v4, v5, s10, s11; {code}; {end}".split(";"))
    body = "\n".join(("  " if line.startswith("bb.") else "    ") + line for line in lines)
    return f"""--- |
  target triple = "amdgcn-amd-amdhsa"
  define {convention} void @f() "target-cpu"="{cpu}" {{ ret void }}
  {beside}
...
---
name: f
tracksRegLiveness: true
body: |
  bb.0:
{body}
...
"""


def optimized(text, only=RULES):
    after, log = mirtool.parse(text), Log()
    Peephole(disabled=frozenset(Peephole.rules) - only).run(after.function("f"), log)
    return str(after), log.counts


def verdict(before, after):
    return mirtool.parse(before).equiv(mirtool.parse(after))[0]


ACCUMULATE = f"v1 = V_MOV_B32_e32 {PI}; v1 = V_FMAC_F32_e32 v2, v3, killed v1"
DOUBLE = (
    f"v0 = V_MOV_B32_e32 {E} + implicit-def v0:1; v1 = V_MOV_B32_e32 {PI} + implicit-def v0:1;"
    "v0:1 = V_FMAC_F64_e32 v2:3, v4:5, v0:1"
)
SELECT = "v0 = V_CNDMASK_B32_e32 v2, v3"
COMPARE = "V_CMP_LT_U32_e32 v4, v5"
HIDDEN = "s12:13 = S_AND_SAVEEXEC_B64 s10:11, implicit-def $exec, implicit-def $scc, implicit $exec"
RESTORE = "$exec = S_OR_B64 $exec, s12:13, implicit-def $scc"
NEXT_BLOCK = "S_BRANCH %bb.1; bb.1:; liveins: v0, v1, v2, v3"
SCC = "S_CMP_EQ_U32 s10, 0, implicit-def $scc; {}; s6 = S_CSELECT_B32 1, 2, implicit $scc"
FIRES = [
    ("constant-operand", "gfx90a", ACCUMULATE, "V_FMA_F32_e64"),
    ("constant-operand", "gfx942", ACCUMULATE, "V_FMAAK_F32"),
    ("constant-operand", "gfx1100", ACCUMULATE, "V_FMAAK_F32"),
    ("constant-operand", "gfx900", ACCUMULATE.replace("FMAC", "MAC"), "V_MADAK_F32"),
    ("constant-operand", "gfx90a", DOUBLE, "V_FMA_F64_e64"),
    ("constant-operand", "gfx90a", f"v6 = V_MOV_B32_e32 {PI}; v0 = V_MUL_F32_e32 v2, v6", f"_e32 {PI}, $vgpr2"),
    ("constant-operand", "gfx90a", f"{COMPARE}; v2 = V_BFREV_B32_e32 1; {SELECT}", "V_CNDMASK_B32_e64 1, 0,"),
    ("constant-operand", "gfx90a", f"s4 = S_MOVK_I32 31744; V_CMP_LT_F16_e32 s4, v4; {SELECT}", "_e32 31744, $vgpr4"),
    (
        "constant-operand", "gfx90a",
        f"s4 = S_MOV_B32 0; s5 = S_MOV_B32 {PI}; V_CMP_LT_F64_e32 s4:5, v4:5; {SELECT}", f"_e32 {PI << 32},",
    ),
    ("held-constant", "gfx90a", f"s4 = S_MOV_B32 {PI}; v0 = V_MOV_B32_e32 s4; {NEXT_BLOCK}; s4 = S_MOV_B32 {PI};"
     "v1 = V_MOV_B32_e32 s4", "$vgpr3, $sgpr4"),
    ("copied-addend", "gfx90a", "v0 = V_MOV_B32_e32 v4; v1 = V_MOV_B32_e32 v5; v0:1 = V_FMAC_F64_e32 v2:3, v2:3, v0:1",
     "V_FMA_F64_e64"),
    ("paired-moves", "gfx90a", "v0 = V_MOV_B32_e32 v3; v1 = V_MOV_B32_e32 v4", "V_PK_MOV_B32"),
    ("paired-moves", "gfx90a", "v1 = V_MOV_B32_e32 v3; v0 = V_MOV_B32_e32 -3", "V_PK_MOV_B32"),
    ("paired-moves", "gfx942", "v0 = V_MOV_B32_e32 v2; v1 = V_MOV_B32_e32 v3", "V_MOV_B64_e32"),
    ("short-constant", "gfx90a", "v0 = V_MOV_B32_e32 -2147483648", "V_BFREV_B32_e32 1"),
    ("short-constant", "gfx90a", f"s4 = S_MOV_B32 {PI}; s5 = S_MOV_B32 {PI + 9}; v0 = V_MOV_B32_e32 s5", "$sgpr4, 9"),
]  # fmt: skip
STAYS = [
    ("constant-operand", "gfx90a", f"v1 = V_MOV_B32_e32 {PI}; v0 = V_MUL_F32_e32 v2, v1"),  # it is a result
    ("constant-operand", "gfx90a", ACCUMULATE.replace("v2, v3", "s10, v3")),  # the constant bus is taken
    ("constant-operand", "gfx90a", f"{COMPARE}; v2 = V_MOV_B32_e32 {PI}; {SELECT}"),
    ("constant-operand", "gfx90a", f"s4 = S_MOV_B32 1; s5 = S_MOV_B32 {PI}; V_CMP_LT_F64_e32 s4:5, v4:5; {SELECT}"),
    ("constant-operand", "gfx90a", f"s4 = S_MOV_B32 -99; s5 = S_MOV_B32 0; V_CMP_LT_I64_e32 s4:5, v4:5; {SELECT}"),
    # The lanes that are switched off keep the constant.
    ("constant-operand", "gfx90a",
     f"v1 = V_MOV_B32_e32 {PI}; v0 = V_MUL_F32_e32 v2, v1; {HIDDEN}; v1 = V_MOV_B32_e32 v3; {RESTORE}"),
    ("held-constant", "gfx90a", f"{HIDDEN}; v1 = V_MOV_B32_e32 {PI}; {RESTORE}; v1 = V_MOV_B32_e32 {PI}"),
    ("held-constant", "gfx90a", f"s4 = S_MOV_B32 {PI}; s4:5 = S_MOV_B64 s10:11; s4 = S_MOV_B32 {PI}"),
    ("held-constant", "gfx90a", f"s4 = S_MOV_B32 -1; {SCC.format('s4 = S_NOT_B32 0, implicit-def $scc')}"),
    ("copied-addend", "gfx90a", "v0 = V_MOV_B32_e32 v4; v4 = V_MOV_B32_e32 v5; v0 = V_FMAC_F32_e32 v2, v4, v0"),
    ("paired-moves", "gfx90a", "v0 = V_MOV_B32_e32 v3; v1 = V_MOV_B32_e32 v0"),
    ("paired-moves", "gfx90a", "v0 = V_MOV_B32_e32 v3; v3 = V_ADD_U32_e32 v0, v1; v1 = V_MOV_B32_e32 v3"),
    ("paired-moves", "gfx1100", "v0 = V_MOV_B32_e32 v2; v1 = V_MOV_B32_e32 v3"),
    ("short-constant", "gfx90a", SCC.format("s4 = S_MOV_B32 1065353215")),
]  # fmt: skip


@pytest.mark.parametrize(("rule", "cpu", "code", "expected"), FIRES)
def test_rule_fires_and_is_proved(rule, cpu, code, expected):
    before = module(code, cpu)
    after, counts = optimized(before, {rule})
    assert counts[rule] and expected in after
    assert verdict(before, after) == "proved"


@pytest.mark.parametrize(("rule", "cpu", "code"), STAYS)
def test_rule_leaves_alone(rule, cpu, code):
    before = module(code, cpu)
    assert optimized(before, {rule})[0] == before


@pytest.mark.parametrize(
    "surroundings",
    [{"beside": "define void @g() { call void @f() ret void }"}, {"convention": "amdgpu_gfx"}],
    ids=["a caller knows its registers", "they are callee-saved"],
)
def test_no_register_is_borrowed_from_a_caller(surroundings):
    before = module(ACCUMULATE, **surroundings)
    assert optimized(before)[0] == before


def test_a_live_register_is_not_borrowed():
    after, _ = optimized(module(f"s4 = S_MOV_B32 s10; {ACCUMULATE}", results="v1 s4"))
    assert "$sgpr5 = S_MOV_B32" in after


def test_code_with_waits_stays():
    before = module(f"S_WAITCNT 0; {ACCUMULATE}")
    assert optimized(before)[0] == before


def test_a_longer_life_loses_its_kill_flag():
    load = f"s4 = S_MOV_B32 {PI}"
    after, _ = optimized(
        module(f"{load}; v0 = V_MOV_B32_e32 killed s4; {load}; v1 = V_MOV_B32_e32 s4"), {"held-constant"}
    )
    assert after.count("S_MOV_B32") == 1 and "killed" not in after


def test_virtual_registers():
    before = module(f"%0:vgpr_32 = V_MOV_B32_e32 {PI}; %1:vgpr_32 = V_MUL_F32_e32 v2, %0; v0 = COPY %1")
    after, _ = optimized(before)
    assert "V_MOV_B32" not in after and verdict(before, after) == "proved"


def test_debug_values_change_nothing_and_do_not_go_stale():
    after, _ = optimized(
        module(ACCUMULATE.replace(";", "; DBG_VALUE v1, $noreg, !0, !DIExpression();"), beside="!0 = !{}")
    )
    assert "V_FMA_F32_e64" in after and "DBG_VALUE $noreg" in after


def test_scalar_recipes_give_their_constants():
    rng = random.Random(0)
    for _ in range(8):
        runs = [((1 << rng.randrange(1, 9)) - 1 - rng.choice((0, 0, 2)) << rng.randrange(32)) for _ in range(12)]
        values = [rng.choice((0, run, run, -run, 0x3F800000 + run % 64, 0x3F000000 * (run % 64))) for run in runs]
        code = ";".join(f"s{12 + n} = S_MOV_B32 {(value + 2**31) % 2**32 - 2**31}" for n, value in enumerate(values))
        before = module(code, results=" ".join(f"s{12 + n}" for n in range(12)))
        after, counts = optimized(before)
        assert counts and verdict(before, after) == "proved"


def random_line(rng):
    word, pair = (lambda: f"v{rng.randrange(6)}"), (lambda: rng.choice(("v0:1", "v2:3", "v4:5")))
    constant, result, wide = rng.choice((0, 0, -1, 1 << 30, -(1 << 31), PI, PI, PI - (1 << 31), E)), word(), pair()
    return rng.choice(
        (
            *[f"{result} = V_MOV_B32_e32 {constant}"] * 4,
            f"v{wide[1]} = V_MOV_B32_e32 {rng.choice((0, E))}; v{wide[3]} = V_MOV_B32_e32 {constant}",
            f"s{rng.choice((10, 11))} = S_MOV_B32 {constant}",
            f"{result} = V_MOV_B32_e32 {word()}",
            f"{result} = V_SUB_U32_e32 {rng.choice((word(), 's10', 's11'))}, {word()}",
            f"{result} = V_FMAC_F32_e32 {word()}, {word()}, {result}",
            f"{wide} = V_FMAC_F64_e32 {rng.choice((pair(), 's10:11'))}, {pair()}, {wide}",
            f"V_CMP_LT_F32_e32 {word()}, {word()}; {result} = V_CNDMASK_B32_e32 {word()}, {word()}",
            f"{HIDDEN}; {result} = V_MOV_B32_e32 {constant}; {RESTORE}",
        )
    )


def random_module(seed):
    rng = random.Random(seed)
    return module(";".join(random_line(rng) for _ in range(14)), rng.choice(("gfx90a", "gfx942")), "v0 v1 v2")


@pytest.mark.parametrize("seed", range(12))
def test_random_code_keeps_its_meaning(seed):
    before = random_module(seed)
    assert verdict(before, optimized(before)[0]) in ("proved", "tested", "unchanged")
