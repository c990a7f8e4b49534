"""The integer rules of `peephole`: their identities by the solver, and their places in code by `equiv`."""

import random
import re
from itertools import product
from time import process_time

import pytest
from superopt import main as superopt
from superopt_search import evaluate

import mirtool
from mirtool.checks.proof.solver import Solver
from mirtool.checks.proof.terms import Symbolic, Terms
from mirtool.ir import Reg
from mirtool.semantics.concrete import Concrete
from mirtool.targets.amdgpu.peephole import Peephole, identities
from mirtool.targets.amdgpu.peephole.formulas import COMMUTATIVE, INNER, SHIFTS, formula
from mirtool.transform.base import Log

CONSTANTS = (0, 1, 7, 8, 23, 24, 31, 33, 0xFF, 0xFFFFFF00, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF)
OPERATIONS = dict.fromkeys((*COMMUTATIVE, *SHIFTS, "SUB_U32"), 2) | dict.fromkeys(
    ("BFE_U32", "BFE_I32", "AND_OR_B32", "LSHL_OR_B32", "LSHL_ADD_U32"), 3
)


def formulas(main, other):
    found = (
        formula(name, *rest[:place], main, *rest[place:])
        for name, count in OPERATIONS.items()
        for rest in product((other, *CONSTANTS), repeat=count - 1)
        for place in range(1 if name.startswith("BFE") else count)
        if count == 2 or name.startswith("BFE") or other in rest
    )
    return list(dict.fromkeys(found))


def tree(operation, inner=None):
    terms = (tree(inner) if term == INNER else getattr(term, "name", term) for term in operation.terms)
    return (operation.name, *terms)


@pytest.mark.parametrize("identity", [identities.one_field, identities.one_constant, identities.three_sources])
def test_identities_hold(identity):
    """Instances of every shape run on a wave, and the solver proves the first of each."""
    rng, shapes = random.Random(0), {}
    inners = [each for each in formulas(Reg("x"), Reg("y")) if len(each.terms) == 2 or rng.random() < 0.05]
    for outer, inner in product(formulas(INNER, Reg("z")), inners):
        if (len(outer.terms) == 2 or not outer.name.startswith("BFE") or outer.terms[2] == 8) and (
            merged := identity(outer, inner)
        ):
            inner_name = "any" if merged is inner else inner.name
            shapes.setdefault((outer.name, inner_name, merged.name), []).append((tree(outer, inner), tree(merged)))
    assert len(shapes) > 15
    wave = {name: Concrete(32, [rng.getrandbits(32) for _ in range(8)]) for name in ("x", "y", "z", "t0")}
    for instances in shapes.values():
        chosen = rng.sample(instances, min(len(instances), 30))
        for before, after in chosen:
            assert evaluate(before, wave).numbers(8) == evaluate(after, wave).numbers(8), (before, after)
        terms = Terms(process_time() + 60)
        unknowns = {name: Symbolic(terms, terms.unknown(name, 32)) for name in wave}
        before, after = (evaluate(side, unknowns) for side in chosen[0])
        assert Solver(terms, 60).satisfy(before.ne(after).term) is None, chosen[0]


def function(code, cpu):
    """`v0` stands for `$vgpr0`. The result is `v0` and `v1`."""
    lines = [line.strip() for line in code.split(";")]
    body = "\n    ".join(line + ", implicit $exec" * (" = V_" in line) for line in lines)
    body = re.sub(r"\b([vs])(\d+):(\d+)", r"$\1gpr\2_\1gpr\3", body)
    body = re.sub(r"\b([vs])(\d+)\b", r"$\1gpr\2", body)
    return f"""--- |
  target triple = "amdgcn-amd-amdhsa"
  define void @f() "target-cpu"="{cpu}" {{ ret void }}
...
---
name: f
tracksRegLiveness: true
noVRegs: true
body: |
  bb.0:
    liveins: $vgpr0, $vgpr1, $vgpr2, $vgpr3, $sgpr4, $sgpr5, $sgpr6, $sgpr7
    {body}
    SI_RETURN implicit $vgpr0, implicit $vgpr1
...
"""


SHIFT = "v2 = V_LSHLREV_B32_e32 3, v2"
PRODUCT = "v5 = V_MUL_LO_U32_e64 v2, v3; v4 = V_MUL_HI_U32_e64 v3, v2; v0 = V_SUB_U32_e32 v4, v5"
BORROW = "v2, s4:5 = V_SUBBREV_U32_e64 0, v2, s6:7, 0; v0 = V_ADD_U32_e32 -1, v2"
FIRES = [
    ("idle-operation", "gfx90a", "v0 = V_ADD_U32_e32 0, v0"),
    ("idle-operation", "gfx90a", "v1 = V_LSHRREV_B32_e32 24, v2; v0 = V_AND_B32_e32 255, v1"),
    ("merge-fields", "gfx90a", "v2 = V_AND_B32_e32 1073741823, v2; v0 = V_LSHRREV_B32_e32 23, v2; v1 = V_AND_B32_e32 255, v2"),
    ("merge-constants", "gfx1100", "v2 = V_ADD_U32_e32 100, v2; v0 = V_SUB_U32_e32 7, v2"),
    ("fuse-integers", "gfx1201", f"{SHIFT}; v0 = V_ADD_U32_e32 v2, v0"),
    ("fuse-integers", "gfx900", "v2 = V_AND_B32_e32 255, v2; v0 = V_OR_B32_e32 v0, v2"),
    ("fuse-integers", "gfx1100", "v2 = V_LSHLREV_B32_e32 23, v2; v0 = V_SUB_U32_e32 v0, v2"),
    ("fuse-integers", "gfx90a", "v2 = V_LSHLREV_B32_e32 3, v1; v1 = V_SUB_U32_e32 v3, v1; v0 = V_OR_B32_e32 v2, v0"),
    ("mask-before-shift", "gfx90a", f"{SHIFT}; v2 = V_AND_B32_e32 65536, v2; v0 = V_ADD_U32_e32 v2, v0"),
    ("mask-before-shift", "gfx1030", f"{SHIFT}; v2 = V_AND_B32_e32 -2147483648, v2; v0 = V_XOR_B32_e32 v2, v0"),
    ("constant-into-carry", "gfx90a", BORROW),
    ("constant-into-carry", "gfx90a", BORROW.replace("SUBBREV", "ADDC")),
    ("clamp-once", "gfx90a", "v0 = V_MED3_I32_e64 v0, v2, 9; v0 = V_MED3_I32_e64 v0, v2, 9"),
    ("whole-product", "gfx90a", PRODUCT),
    ("whole-product", "gfx1100", PRODUCT),
]  # fmt: skip
STAYS = [
    ("idle-operation", "gfx90a", "v1 = V_LSHRREV_B32_e32 23, v2; v0 = V_AND_B32_e32 255, v1"),
    ("merge-fields", "gfx90a", "v2 = V_AND_B32_e32 1073741823, v2; v0 = V_LSHRREV_B32_e32 23, v2; v1 = V_SUB_U32_e32 v3, v2"),
    ("merge-constants", "gfx1100", "v2 = V_ADD_U32_e64 100, v2, 1; v0 = V_SUB_U32_e32 7, v2"),
    ("fuse-integers", "gfx90a", "v1 = V_LSHLREV_B32_e32 3, v2; v0 = V_ADD_U32_e32 v1, v0"),
    ("fuse-integers", "gfx90a", "v2 = V_XOR_B32_e32 v3, v2; v0 = V_XOR_B32_e32 v2, v0"),
    ("fuse-integers", "gfx90a", f"{SHIFT}; $exec = S_MOV_B64 s4:5; v0 = V_ADD_U32_e32 v2, v0"),
    ("fuse-integers", "gfx90a", "v2 = V_LSHLREV_B32_e32 3, v1; v1 = V_SUB_U32_e32 v3, v1; v0 = V_OR_B32_e32 v2, v1"),
    ("mask-before-shift", "gfx90a", f"{SHIFT}; v2 = V_AND_B32_e32 65536, v2; v0 = V_XOR_B32_e32 v2, v0"),
    ("constant-into-carry", "gfx90a", f"{BORROW}; v1 = V_CNDMASK_B32_e64 0, v3, 0, v1, s4:5"),
    ("clamp-once", "gfx90a", "v0 = V_MED3_I32_e64 v1, v0, 9; v0 = V_MED3_I32_e64 v0, v0, 9"),
    ("whole-product", "gfx90a", PRODUCT.replace("; v4", "; v2 = V_SUB_U32_e32 v0, v2; v4")),
]  # fmt: skip


def optimized(text):
    after = mirtool.parse(text)
    log = Log()
    Peephole().run(after.function("f"), log)
    return after, log.counts


@pytest.mark.parametrize(("rule", "cpu", "code"), FIRES)
def test_rule_fires_and_is_proved(rule, cpu, code):
    text = function(code, cpu)
    after, counts = optimized(text)
    assert counts[rule]
    assert mirtool.parse(text).equiv(mirtool.parse(str(after)))[0] == "proved"


@pytest.mark.parametrize(("rule", "cpu", "code"), STAYS)
def test_rule_leaves_alone(rule, cpu, code):
    assert not optimized(function(code, cpu))[1][rule]


@pytest.mark.parametrize(("between", "moves"), [("v1 = V_NOT_B32_e32 v1", 0), ("%0 = V_NOT_B32_e32 %0", 1)])
def test_virtual_source_replaces_an_idle_result_unless_it_changes(between, moves):
    code = f"%0:vgpr_32 = COPY v2; %1:vgpr_32 = V_ADD_U32_e32 0, %0; {between}; v0 = V_MUL_LO_U32_e64 %1, %0"
    text = function(code, "gfx942").replace("noVRegs: true", "")
    after = str(optimized(text)[0])
    assert "V_ADD" not in after
    assert after.count("V_MOV") == moves
    assert mirtool.parse(text).equiv(mirtool.parse(after))[0] == "proved"


def test_search_derives_a_constant_and_refuses_a_near_miss(tmp_path, capsys):
    """The second sequence is 0 for all inputs but one, which no test value hits."""
    field = "v2 = V_AND_B32_e32 2147483647, v2; v0 = V_LSHRREV_B32_e32 23, v2"
    rare = "v3 = V_MUL_LO_U32_e64 v3, 61; s4:5 = V_CMP_EQ_U32_e64 17, v3; v1 = V_CNDMASK_B32_e64 0, 0, 0, 1, s4:5"
    (tmp_path / "f.mir").write_text(function(f"{field}; {rare}", "gfx90a"))
    superopt([str(tmp_path / "f.mir")])
    rows = capsys.readouterr().out.splitlines()[1:]
    assert any(row.endswith("=> v_bfe_u32(a, 23, 8)") for row in rows)
    assert not any(row.endswith("=> 0") for row in rows)
