"""Proofs that follow one lane: rewrites that they must confirm, and like ones that they must not."""

import re
from itertools import permutations
from random import Random

import pytest

from mirtool.checks.equivalence import compare
from mirtool.checks.lanewise import NoProofError, prove_lane_by_lane
from mirtool.targets.amdgpu.peephole import Peephole
from mirtool.transform.base import Log
from tests.support import function_text, parse_function

SAVE = "$sgpr4_sgpr5 = S_AND_SAVEEXEC_B64 $vcc, implicit-def $exec, implicit-def $scc, implicit $exec"
IF = f"V_CMP_LT_U32_e32 v0, v1, implicit-def $vcc | {SAVE}"
END = "$exec = S_OR_B64 $exec, $sgpr4_sgpr5, implicit-def $scc"
LOAD = "v3 = GLOBAL_LOAD_DWORD $vgpr4_vgpr5, 0, 0, implicit $exec :: (load (s32), addrspace 1)"
STORE = "GLOBAL_STORE_DWORD $vgpr6_vgpr7, v1, 0, 0, implicit $exec :: (store (s32), addrspace 1)"
CALL = "$sgpr30_sgpr31 = SI_CALL $sgpr34_sgpr35, 0, csr_amdgpu_gfx90ainsts, implicit v0, implicit-def v0"
TAIL_CALL = "SI_TCRETURN $sgpr16_sgpr17, 0, 0, csr_amdgpu_gfx90ainsts, implicit v0"
MOVE = "v0 = V_MOV_B32_e32"
ADD = "v0 = V_ADD_U32_e32"
MASKED = "v3 = V_AND_B32_e32 65535, v1"
SELECT = "v0 = V_CNDMASK_B32_e32 v0, v2, implicit $vcc"
LOOP = f"""$sgpr4_sgpr5 = S_MOV_B64 0 | BEFORE | bb.1: | INSIDE | v1 = V_ADD_U32_e32 v3, v1
    | V_CMP_LT_U32_e32 v0, v1, implicit-def $vcc | $sgpr4_sgpr5 = S_OR_B64 $vcc, $sgpr4_sgpr5, implicit-def $scc
    | $exec = S_ANDN2_B64 $exec, $sgpr4_sgpr5, implicit-def $scc | S_CBRANCH_EXECNZ %bb.1, implicit $exec
    | bb.2: | {END} | {MOVE} v1"""


def function(code, cpu="gfx90a"):
    """Instructions are parted by `|`, and `v3` is `$vgpr3`. The result is in `v0`."""
    lines = ["bb.0:", *filter(None, map(str.strip, code.split("|")))]
    lines += ["SI_RETURN implicit v0"] * (TAIL_CALL not in code)
    text = []
    for line in lines:
        if re.search(r"\bV_", line):
            line += ", implicit $mode" * ("_F32" in line and "CLASS" not in line) + ", implicit $exec"
        text.append(line if line.startswith("bb.") else "  " + re.sub(r"\bv(\d+)", r"$vgpr\1", line))
    return parse_function(function_text(text, header=""), triple="amdgcn-amd-amdhsa", cpu=cpu)


def is_proved(old, new, cpu="gfx90a"):
    try:
        prove_lane_by_lane(function(old, cpu), function(new, cpu), 2)
    except NoProofError:
        return False
    return True


def loop(before, inside):
    return LOOP.replace("BEFORE", before).replace("INSIDE", inside)


def address(pair, symbol, offset=4):
    low, high = (f"$sgpr{pair + each}" for each in (0, 1))
    return f"""{low}_{high[1:]} = S_GETPC_B64
        | {low} = S_ADD_U32 {low}, target-flags(amdgpu-rel32-lo) &{symbol} + {offset}, implicit-def $scc
        | {high} = S_ADDC_U32 {high}, target-flags(amdgpu-rel32-hi) &{symbol} + 12, implicit-def $scc, implicit $scc"""


# The original, a right rewrite, and wrong ones.
CASES = {
    "an operand in place of a move": (
        "v3 = V_MOV_B32_e32 1078530011 | v3 = V_FMAC_F32_e32 v0, v1, v3 | v0 = V_MUL_F32_e32 v3, v2",
        "$sgpr6 = S_MOV_B32 1078530011 | v0 = V_FMA_F32_e64 0, v1, 0, v0, 0, $sgpr6, 0, 0 | v0 = V_MUL_F32_e32 v2, v0",
        "$sgpr6 = S_MOV_B32 1078530011 | v0 = V_FMA_F32_e64 0, v1, 0, $sgpr6, 0, v0, 0, 0 | v0 = V_MUL_F32_e32 v2, v0",
        "$sgpr6 = S_MOV_B32 1078530011 | v0 = V_FMA_F32_e64 1, v1, 0, v0, 0, $sgpr6, 0, 0 | v0 = V_MUL_F32_e32 v2, v0",
        "$sgpr48 = S_MOV_B32 1078530011 | v0 = V_FMA_F32_e64 0, v1, 0, v0, 0, $sgpr48, 0, 0 | v0 = V_MUL_F32_e32 v2, v0",
    ),
    "two moves as one": (
        "v4 = V_MOV_B32_e32 v0 | v5 = V_MOV_B32_e32 v1 | v0 = V_SUB_U32_e32 v4, v5",
        "$vgpr4_vgpr5 = V_PK_MOV_B32 8, $vgpr0_vgpr1, 12, $vgpr0_vgpr1, 0, 0, 0, 0, 0 | v0 = V_SUB_U32_e32 v4, v5",
        "$vgpr4_vgpr5 = V_PK_MOV_B32 12, $vgpr0_vgpr1, 8, $vgpr0_vgpr1, 0, 0, 0, 0, 0 | v0 = V_SUB_U32_e32 v4, v5",
    ),
    "two operations as one": (
        f"v3 = V_LSHLREV_B32_e32 2, v1 | {ADD} v3, v0",
        "v0 = V_LSHL_ADD_U32_e64 v1, 2, v0",
        "v0 = V_LSHL_ADD_U32_e64 v1, 3, v0",
    ),
    "a class test for two compares": (
        f"""$vcc = V_CMP_U_F32_e64 0, v1, 0, v1, 0 | $sgpr4_sgpr5 = V_CMP_EQ_F32_e64 0, 0, 0, v1, 0
        | $vcc = S_OR_B64 $vcc, $sgpr4_sgpr5, implicit-def $scc | {SELECT}""",
        *(f"v3 = V_MOV_B32_e32 {kinds} | $vcc = V_CMP_CLASS_F32_e64 0, v1, v3 | {SELECT}" for kinds in (99, 98, 115)),
    ),
    "a select that known bits decide": (
        f"{MASKED} | $vcc = V_CMP_NE_U32_e64 77777, v3 | {SELECT} | bb.1: | {ADD} 1, v0",
        f"{MOVE} v2 | bb.1: | {ADD} 1, v0",
        f"{ADD} 1, v0",
    ),
    "a select that they all but decide": (
        f"{MASKED} | $vcc = V_CMP_NE_U32_e64 65533, v3 | {SELECT}",
        f"{MASKED} | v3 = V_XOR_B32_e32 65533, v3 | $vcc = V_CMP_LT_U32_e64 0, v3 | {SELECT}",
        f"{MOVE} v2",
    ),
    "a modifier for logic on the sign": (
        "v3 = V_XOR_B32_e32 -2147483648, v1 | v0 = V_MUL_F32_e32 v3, v0",
        *(f"v0 = V_MUL_F32_e64 {modifier}, v1, 0, v0, 0, 0" for modifier in (1, 2, 3)),
    ),
    "an address that needs no mask": (
        f"{MASKED} | v4 = V_AND_B32_e32 131071, v3 | {LOAD} | {MOVE} v3",
        f"{MASKED} | v4 = V_MOV_B32_e32 v3 | {LOAD} | {MOVE} v3",
        f"v4 = V_AND_B32_e32 131071, v1 | {LOAD} | {MOVE} v3",
    ),
    "a scalar base": (
        f"v4 = V_ADD_CO_U32_e32 $sgpr4, v1, implicit-def $vcc | v5 = V_MOV_B32_e32 $sgpr5"
        f" | v5 = V_ADDC_U32_e32 0, v5, implicit-def $vcc, implicit $vcc | {LOAD} | {MOVE} v3",
        *(
            f"{LOAD} | {MOVE} v3".replace(" $vgpr4_vgpr5, 0", f"_SADDR {address}")
            for address in ("$sgpr4_sgpr5, v1, 0", "$sgpr4_sgpr5, v1, 4", "$sgpr4_sgpr5, v2, 0", "$sgpr6_sgpr7, v1, 0")
        ),
    ),
    "no zero to subtract": (
        "v2 = V_LOG_F32_e32 v1 | v0 = V_SUBREV_F32_e32 0, v2",
        "v0 = V_LOG_F32_e32 v1",
        "v2 = V_LOG_F32_e32 v1 | v0 = V_ADD_F32_e32 0, v2",
    ),
    "an address that a register holds": (
        f"{address(4, 'g')} | {address(6, 'g')} | v0 = V_XOR_B32_e32 $sgpr6, v0",
        f"{address(4, 'g')} | v0 = V_XOR_B32_e32 $sgpr4, v0",
        f"{address(4, 'h')} | v0 = V_XOR_B32_e32 $sgpr4, v0",
        f"{address(4, 'g', 8)} | v0 = V_XOR_B32_e32 $sgpr4, v0",
    ),
    "a constant that only some lanes hold": (
        f"v3 = V_MOV_B32_e32 7 | {IF} | v3 = V_MOV_B32_e32 7 | {ADD} v3, v0 | {END} | {ADD} v3, v0",
        f"v3 = V_MOV_B32_e32 7 | {IF} | {ADD} v3, v0 | {END} | {ADD} v3, v0",
        f"{IF} | v3 = V_MOV_B32_e32 7 | {ADD} v3, v0 | {END} | {ADD} v3, v0",
    ),
    "a value that waits in inactive lanes": (
        f"v3 = V_MOV_B32_e32 1 | {IF} | bb.1: | v3 = V_MOV_B32_e32 2 | bb.2: | {END} | {MOVE} v3",
        f"v2 = V_MOV_B32_e32 1 | {IF} | bb.1: | v2 = V_MOV_B32_e32 2 | bb.2: | {END} | {MOVE} v2",
        f"v3 = V_MOV_B32_e32 5 | {IF} | bb.1: | v3 = V_MOV_B32_e32 2 | bb.2: | {END} | {MOVE} v3",
    ),
    "a read of another lane": (
        f"v3 = V_MOV_B32_e32 1 | {IF} | $sgpr6 = V_READLANE_B32 v3, 5 | {END} | {MOVE} $sgpr6",
        f"v3 = V_MOV_B32_e64 1 | {IF} | $sgpr7 = V_READLANE_B32 v3, 5 | {END} | {MOVE} $sgpr7",
        f"v2 = V_MOV_B32_e32 1 | {IF} | $sgpr6 = V_READLANE_B32 v2, 5 | {END} | {MOVE} $sgpr6",
        f"{IF} | v3 = V_MOV_B32_e32 1 | $sgpr6 = V_READLANE_B32 v3, 5 | {END} | {MOVE} $sgpr6",
    ),
    "a mask that is read whole": (
        f"{IF} | $sgpr6 = S_BCNT1_I32_B64 $vcc, implicit-def $scc | {MOVE} $sgpr6 | {END}",
        f"{IF} | $sgpr7 = S_BCNT1_I32_B64 $exec, implicit-def $scc | {MOVE} $sgpr7 | {END}",
        f"{IF} | $sgpr6 = S_BCNT1_I32_B64 $sgpr4_sgpr5, implicit-def $scc | {MOVE} $sgpr6 | {END}",
    ),
    "the caller's inactive lanes": (
        f"{ADD} 1, v0",
        f"v3 = V_MOV_B32_e32 1 | {ADD} v3, v0",
        f"$sgpr4_sgpr5 = S_MOV_B64 $exec | $exec = S_MOV_B64 -1 | v3 = V_MOV_B32_e32 1 | $exec = S_MOV_B64 $sgpr4_sgpr5 | {ADD} v3, v0",
        f"{ADD} 1, v0 | $exec = S_MOV_B64 -1",
    ),
    "a branch around no lanes": (
        f"{IF} | S_CBRANCH_EXECZ %bb.2, implicit $exec | bb.1: | {ADD} 1, v0 | bb.2: | {END}",
        f"{IF} | bb.1: | {ADD} 1, v0 | bb.2: | {END}",
        f"{IF} | S_CBRANCH_EXECNZ %bb.2, implicit $exec | bb.1: | {ADD} 1, v0 | bb.2: | {END}",
        f"{IF} | bb.1: | {ADD} 1, v0 | $sgpr4 = S_MOV_B32 0 | bb.2: | {END}",
    ),
    "hoisting": (
        loop("", "v3 = V_AND_B32_e32 7, v2"),
        loop("v3 = V_AND_B32_e32 7, v2", ""),
        loop("v3 = V_AND_B32_e32 7, v2", "v3 = V_AND_B32_e32 v1, v3"),
    ),
    "what only a later round shows": (
        loop("v3 = V_MOV_B32_e32 0 | v2 = V_MOV_B32_e32 0", "v3 = V_MOV_B32_e32 v2 | v2 = V_MOV_B32_e32 1"),
        loop("v3 = V_MOV_B32_e32 0 | v4 = V_MOV_B32_e32 0", "v3 = V_MOV_B32_e32 v4 | v4 = V_MOV_B32_e32 1"),
        loop("v3 = V_MOV_B32_e32 0 | v2 = V_MOV_B32_e32 0", "v3 = V_MOV_B32_e32 v2 | v2 = V_MOV_B32_e32 2"),
        loop("v3 = V_MOV_B32_e32 0", ""),
    ),
    "memory": (
        f"{STORE} | {ADD} 1, v0 | {LOAD} | {ADD} v3, v0",
        f"{ADD} 1, v0 | {STORE} | {LOAD} | {ADD} v3, v0",
        f"{LOAD} | {STORE} | {ADD} 1, v0 | {ADD} v3, v0",
        f"{ADD} 1, v0 | {LOAD} | {ADD} v3, v0",
        f"{LOAD} | {STORE} | {ADD} 1, v0 | {LOAD} | {ADD} v3, v0",
        f"{IF} | {STORE} | {END} | {ADD} 1, v0 | {LOAD} | {ADD} v3, v0",
    ),
    "a call": (
        f"$sgpr6 = S_MOV_B32 99 | {CALL} | $sgpr6 = S_MOV_B32 99 | {ADD} $sgpr6, v0",
        f"{CALL} | {ADD} 99, v0",
        f"$sgpr6 = S_MOV_B32 99 | {CALL} | {ADD} $sgpr6, v0",
    ),
    "a reserved register that a call overwrites": (
        f"$m0 = S_MOV_B32 5 | {CALL} | $m0 = S_MOV_B32 5 | {MOVE} $m0",
        f"$m0 = S_MOV_B32 5 | {CALL} | $m0 = S_MOV_B32 5 | {MOVE} 5",
        f"$m0 = S_MOV_B32 5 | {CALL} | {MOVE} $m0",
    ),
    "a load into a part": tuple(
        f"undef %0.sub1:vreg_64 = COPY v1 | {flag} {LOAD.replace('v3', '%0.sub0:vreg_64')} | {ADD} %0.sub0, {other}"
        for flag, other in (("", "%0.sub1"), ("undef", "v1"), ("undef", "%0.sub1"))
    ),
    "a tail call": (
        f"v3 = V_MOV_B32_e32 1 | {ADD} v3, v0 | {TAIL_CALL}",
        f"{ADD} 1, v0 | {TAIL_CALL}",
        f"{ADD} 2, v0 | {TAIL_CALL}",
        f"{ADD} 1, v0 | $sgpr30 = S_MOV_B32 0 | {TAIL_CALL}",
        f"{ADD} 1, v0 | $sgpr16 = S_MOV_B32 0 | {TAIL_CALL}",
    ),
    "undefined values": (
        "v3 = IMPLICIT_DEF | v0 = V_XOR_B32_e32 v3, v3",
        f"{MOVE} 0",
        "v0 = V_XOR_B32_e32 undef v3, undef v4",
        "v3 = V_AND_B32_e32 1, undef v3 | v4 = V_AND_B32_e32 1, undef v3 | v0 = V_XOR_B32_e32 v3, v4",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_only_the_right_rewrite_is_proved(name):
    old, right, *wrong = CASES[name]
    prove_lane_by_lane(function(old), function(right), 2)
    assert [each for each in wrong if is_proved(old, each)] == []


def test_making_an_address_overwrites_the_condition():
    halves = ", ".join(f"target-flags(amdgpu-rel32-{half}) &g" for half in ("lo", "hi"))
    make = f"$sgpr6_sgpr7 = SI_PC_ADD_REL_OFFSET {halves}, implicit-def $scc"
    test = "V_CMP_LT_U32_e32 v0, v1, implicit-def $vcc | $sgpr4_sgpr5 = S_AND_B64 $vcc, $exec, implicit-def $scc"
    assert is_proved(f"{test} | {make} | {MOVE} $sgpr6", f"{make} | {MOVE} $sgpr6")
    test, choose = "S_CMP_EQ_U32 $sgpr8, 0, implicit-def $scc", "$sgpr6 = S_CSELECT_B32 $sgpr6, 0, implicit $scc"
    assert not is_proved(f"{make} | {test} | {choose} | {MOVE} $sgpr6", f"{test} | {make} | {choose} | {MOVE} $sgpr6")


SAMPLED = """$sgpr8_sgpr9_sgpr10_sgpr11_sgpr12_sgpr13_sgpr14_sgpr15, $sgpr16_sgpr17_sgpr18_sgpr19, 1, 0, 0, 0, 0, 0, 0, 0,
    implicit $exec :: (dereferenceable load (s32), addrspace 8)""".replace("\n   ", "")


@pytest.mark.parametrize(
    ("cpu", "operation", "expected"),
    [
        ("gfx900", f"IMAGE_SAMPLE_LZ_V1_V2 $vgpr4_vgpr5, {SAMPLED}", True),
        ("gfx900", f"IMAGE_SAMPLE_V1_V2 $vgpr4_vgpr5, {SAMPLED}", False),
        ("gfx900", f"IMAGE_SAMPLE_B_V1_V2 $vgpr4_vgpr5, {SAMPLED}", False),
        ("gfx1100", "V_INTERP_P10_F32_inreg 0, v4, 0, v2, 0, v4, 0, 0, implicit $m0", False),
        ("gfx1200", "V_PERMLANE16_VAR_B32_e64 0, v4, 0, v2, v3, 0", False),
    ],
)
def test_what_reads_its_neighbours_is_not_sunk_past_a_branch(cpu, operation, expected):
    old, new = (f"{first} | {second} | {MOVE} v3 | {END}" for first, second in permutations((f"v3 = {operation}", IF)))
    if cpu != "gfx900":
        old, new = (in_wave_of_32(code) for code in (old, new))
    assert is_proved(old, old, cpu)
    assert is_proved(old, new, cpu) == expected


def in_wave_of_32(code):
    code = re.sub(r"\$(vcc|exec)\b(?!, implicit-def \$exec)", r"$\1_lo", code).replace("$vcc,", "$vcc_lo,")
    return re.sub(r"(\$sgpr\d)_sgpr\d", r"\1", code).replace("_B64", "_B32")


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("$src_scc", "S_CMP_EQ_U32 $sgpr8, 0, implicit-def $scc"),
        ("$src_vccz", "$vcc = S_MOV_B64 0"),
        ("$src_execz", "$exec = S_MOV_B64 0"),
    ],
)
def test_a_register_that_follows_another_is_not_taken_for_a_constant(name, change):
    read, end = f"$sgpr6 = S_MOV_B32 {name}", f"$exec = S_MOV_B64 -1 | {MOVE} $sgpr6"
    old, new = function(f"{change} | {read} | {end}"), function(f"{read} | {change} | {end}")
    assert compare(old, new).kind == "unchecked"
    assert compare(old, old).kind == "proved"


def test_a_run_too_loses_m0_at_a_call():
    old, _, wrong = CASES["a reserved register that a call overwrites"]
    assert compare(function(old), function(wrong)).kind == "differs"


def test_implicit_operands_may_be_left_out():
    code = f"v3 = V_CVT_NORM_I16_F16_e32 v1 | {MOVE} v3"
    assert is_proved(code, code.replace("v3", "v2"))


def test_a_missing_wait_is_no_proof():
    old, new = (f"S_WAITCNT 0 | {LOAD} | {wait} | {ADD} v3, v0" for wait in ("S_WAITCNT 3952", ""))
    assert compare(function(old), function(new)).kind == "differs"
    assert "lane by lane" in compare(function(old), function(old.replace("v3", "v2"))).detail


def test_an_early_result_keeps_clear_of_its_address():
    load = "early-clobber $sgpr8_sgpr9 = S_LOAD_DWORDX2_IMM_ec BASE, 0, 0 :: (invariant load (s64), addrspace 4)"
    old = f"$sgpr4_sgpr5 = S_MOV_B64 $sgpr8_sgpr9 | {load.replace('BASE', '$sgpr4_sgpr5')} | {MOVE} $sgpr9"
    verdict = compare(function(old), function(f"{load.replace('BASE', '$sgpr8_sgpr9')} | {MOVE} $sgpr9"))
    assert verdict.kind == "unchecked" and "early" in verdict.detail
    optimized = function(old)
    Peephole().run(optimized, Log())
    assert compare(function(old), optimized).kind == "proved"


def test_no_proved_mutant_differs_in_a_run():
    random, proved = Random(1), 0
    body = f"v2 = V_AND_B32_e32 v1, v2 | v0 = V_AND_B32_e32 7, v0 | v1 = V_AND_B32_e32 3, v1 | {IF} | v4 = V_MOV_B32_e32 v2"
    body += (
        f" | v2 = V_OR_B32_e32 v4, v2 | {END} | {loop('v3 = V_MOV_B32_e32 1', 'v4 = V_MOV_B32_e32 v2')} | {ADD} v4, v0"
    )
    places = list(re.finditer(r"(?<=\bv)\d", body))
    for place in random.sample(places, len(places)):
        mutant = body[: place.start()] + str((int(place[0]) + random.randint(1, 4)) % 5) + body[place.end() :]
        if is_proved(body, mutant):
            proved += 1
            assert compare(function(body), function(mutant), proof_seconds=0).kind != "differs", mutant
    assert 0 < proved < len(places) // 2


def test_a_copy_that_selection_left_is_no_evidence():
    start, end = "%0:vgpr_32 = COPY v0", "v0 = COPY %2"
    old, other = (
        function(f"{start} | %1:sreg_32 = COPY %0 | %2:sreg_32 = S_XOR_B32 %1, {number}, implicit-def $scc | {end}")
        for number in (5, 6)
    )
    assert compare(old, function(f"{start} | %2:vgpr_32 = V_XOR_B32_e32 5, %0 | {end}")).kind == "unchecked"
    assert compare(old, other).kind == "differs"
