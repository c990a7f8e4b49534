import random

import pytest
from support import body, function_text, interpret, llc, needs_llc, optimize

GPU = {"cpu": "gfx90a"}
CLOBBERS = "implicit-def dead $exec, implicit-def dead $scc, implicit $exec"
INPUTS = ["liveins: $vgpr0, $vgpr1, $sgpr0", "%0:vgpr_32 = COPY $vgpr0", "%1:vgpr_32 = COPY $vgpr1"]


def vector(*steps):
    """Each step defines the next register from %2 on, and the last is the result."""
    lines = [f"%{number}:vgpr_32 = {step}, implicit $exec" for number, step in enumerate(steps, 2)]
    return function_text([*INPUTS, *lines, f"$vgpr0 = COPY %{len(steps) + 1}", "SI_RETURN implicit $vgpr0"])


def simplified(text):
    return body(optimize(text, "bit-simplify", **GPU))


def arithmetic(text):
    return [
        line.split(" = ")[1].split(", implicit")[0] for line in simplified(text) if "_B32" in line or "32_e" in line
    ]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (["V_LSHLREV_B32_e64 8, %0", "V_AND_B32_e64 15, %2"], ["V_MOV_B32_e32 0"]),
        (["V_LSHRREV_B32_e64 28, %0", "V_AND_B32_e64 15, %2"], ["V_LSHRREV_B32_e64 28, %0"]),
        (["V_ASHRREV_I32_e64 24, %0", "V_BFE_I32_e64 %2, 0, 16"], ["V_ASHRREV_I32_e64 24, %0"]),
        (["V_AND_B32_e32 2147483647, %0", "V_LSHRREV_B32_e64 23, %2"], ["V_BFE_U32_e64 %0, 23, 8"]),
        (["V_LSHLREV_B32_e64 4, %0", "V_ASHRREV_I32_e64 12, %2"], ["V_BFE_I32_e64 %0, 8, 20"]),
        (["V_AND_B32_e32 4080, %0", "V_AND_B32_e32 255, %2"], ["V_AND_B32_e32 240, %0"]),
        (["V_AND_B32_e64 31, %0", "V_LSHLREV_B32_e64 %2, %1"], ["V_LSHLREV_B32_e64 %0, %1"]),
    ],
)
def test_fires(steps, expected):
    assert arithmetic(vector(*steps)) == expected


@pytest.mark.parametrize(
    "steps",
    [
        ["V_AND_B32_e64 15, %0", "V_LSHLREV_B32_e64 %2, %1"],
        ["V_LSHRREV_B32_e64 4, %0", "V_AND_B32_e64 5, %2"],
        ["V_AND_B32_e32 4080, %0", "V_OR_B32_e64 1, %2"],
        ["V_LSHRREV_B32_e64 4, %0", "V_AND_B32_e64 15, %2", "V_ADD_U32_e32 %2, %3"],
    ],
)
def test_stays(steps):
    assert arithmetic(vector(*steps)) == steps


@needs_llc
@pytest.mark.parametrize(("scc", "fires"), [("dead $scc", True), ("$scc", False)])
def test_scalar_extract(scc, fires):
    code = [
        *INPUTS,
        "%2:sreg_32 = COPY $sgpr0",
        "%3:sreg_32 = S_LSHR_B32 %2, 4, implicit-def dead $scc",
        f"%4:sreg_32 = S_AND_B32 %3, 255, implicit-def {scc}",
        "S_ENDPGM 0, implicit %4",
    ]
    result = optimize(function_text(code), "bit-simplify", **GPU)
    assert ("%4:sreg_32 = S_BFE_U32 %2, 524292, implicit-def dead $scc" in body(result)) == fires
    llc(result, **GPU)


def test_no_reuse_in_lanes_that_were_off():
    code = [*INPUTS, "%2:vgpr_32 = V_AND_B32_e64 15, %0, implicit $exec", "$exec = S_MOV_B64 -1"]
    code += ["%3:vgpr_32 = V_BFE_U32_e64 %0, 0, 4, implicit $exec", "S_ENDPGM 0, implicit %2, implicit %3"]
    assert len(arithmetic(function_text(code))) == 2
    code.remove("$exec = S_MOV_B64 -1")
    assert len(arithmetic(function_text(code))) == 1


def test_scalar_of_a_loop_differs_from_its_copy_afterwards():
    code = f"""
    bb.0:
      %0:vgpr_32 = COPY $vgpr0
      %1:sreg_32 = S_MOV_B32 0
      %9:sreg_64 = S_MOV_B64 0
    bb.1:
      %4:sreg_32 = PHI %1, %bb.0, %5, %bb.1
      %8:sreg_64 = PHI %9, %bb.0, %7, %bb.1
      %5:sreg_32 = S_ADD_I32 %4, 1, implicit-def dead $scc
      %2:vgpr_32 = COPY %5, implicit $exec
      %6:sreg_64 = V_CMP_LT_U32_e64 %0, %5, implicit $exec
      %7:sreg_64 = SI_IF_BREAK %6, %8, implicit-def dead $scc
      SI_LOOP %7, %bb.1, {CLOBBERS}
      S_BRANCH %bb.2
    bb.2:
      SI_END_CF %7, {CLOBBERS}
      %10:vgpr_32 = V_AND_B32_e64 15, %2, implicit $exec
      %11:vgpr_32 = V_AND_B32_e64 15, %5, implicit $exec
      S_ENDPGM 0, implicit %10, implicit %11
    """
    assert simplified(function_text(code)) == body(function_text(code))


@pytest.mark.parametrize(("bit", "fires"), [(1, True), (16, False)])
def test_known_branch(bit, fires):
    code = f"""
    bb.0:
      %0:sreg_32 = COPY $sgpr0
      %1:sreg_32 = S_LSHL_B32 %0, 4, implicit-def dead $scc
      %2:sreg_32 = S_AND_B32 %1, {bit}, implicit-def dead $scc
      S_CMP_LG_U32 %2, 0, implicit-def $scc
      S_CBRANCH_SCC1 %bb.2, implicit $scc
    bb.1:
      S_ENDPGM 0
    bb.2:
      S_ENDPGM 1
    """
    assert ("S_ENDPGM 1" not in simplified(function_text(code))) == fires


def random_step(rng, count):
    first, second = (f"%{max(0, count - 1 - int(rng.expovariate(1)))}" for _ in range(2))
    amount = rng.choice([1, 4, 8, 16, 24, 31])
    mask = rng.choice([15, 31, 255, 65535, -256, 0xFF00, 0xFFFFFF])
    shift = rng.choice(["V_LSHLREV_B32", "V_LSHRREV_B32", "V_ASHRREV_I32"])
    return rng.choice(
        [
            f"{shift}_e64 {rng.choice([amount, amount, second])}, {first}",
            f"V_{rng.choice(['AND', 'OR'])}_B32_e32 {rng.choice([mask, mask, second])}, {first}",
            f"V_BFE_{rng.choice('IU')}32_e64 {first}, {rng.choice([0, 4, 8, 24])}, {amount}",
            f"V_MUL_U32_U24_e32 {first}, {second}",
        ]
    )


@pytest.mark.parametrize("seed", range(60))
def test_random_code_keeps_its_result(seed):
    rng = random.Random(seed)
    text = vector(*(random_step(rng, count) for count in range(2, 6)))
    inputs = {name: [rng.getrandbits(32) for _ in range(64)] for name in ("$vgpr0", "$vgpr1")}
    before, after = (interpret(code, inputs, **GPU) for code in (text, optimize(text, "bit-simplify", **GPU)))
    assert before.read("$vgpr0", 32).eq(after.read("$vgpr0", 32)).numbers() in ([1], [1] * 64)
