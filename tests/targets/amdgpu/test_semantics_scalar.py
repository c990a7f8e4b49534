import pytest
from support import function_text, interpret

from mirtool.execution.interpreter import NoSemanticsError

ONES = 0xFFFF_FFFF
SIGN = 0x8000_0000
ONE, TWO = 0x3F80_0000, 0x4000_0000  # as floats


def run(*lines, cpu="gfx1200", **inputs):
    return interpret(function_text(lines), {f"${name}": value for name, value in inputs.items()}, cpu=cpu)


def value(finished, name):
    return finished.read(name).numbers()[0]


@pytest.mark.parametrize(
    ("code", "scc_before", "result", "scc"),
    [
        ("S_ADD_U32 -1, 2", 0, 1, 1),
        ("S_ADD_I32 -1, 2", 1, 1, 0),
        ("S_ADD_I32 2147483647, 1", 0, SIGN, 1),
        ("S_SUB_U32 1, 2", 0, ONES, 1),
        ("S_SUB_I32 -2147483648, 1", 0, SIGN - 1, 1),
        ("S_ADDC_U32 -1, 0", 1, 0, 1),
        ("S_SUBB_U32 5, 5", 1, ONES, 1),
        ("S_SUBB_U32 5, 4", 1, 0, 0),
        ("S_MIN_I32 -1, 2", 0, ONES, 1),
        ("S_MIN_U32 -1, 2", 1, 2, 0),
        ("S_MAX_I32 3, -2", 0, 3, 1),
        ("S_ANDN2_B32 12, 10", 0, 4, 1),
        ("S_XOR_B32_term 7, 7", 1, 0, 0),
        ("S_LSHL_B32 1, 33", 0, 2, 1),
        ("S_ASHR_I32 -8, 1", 0, ONES - 3, 1),
        ("S_LSHL2_ADD_U32 1073741824, 3", 0, 3, 1),
        (f"S_BFE_U32 {0xABCD}, {8 << 16 | 4}", 0, 0xBC, 1),
        (f"S_BFE_I32 {0xABCD}, {8 << 16 | 4}", 0, 0xFFFF_FFBC, 1),
        ("S_BFE_I32 -1, 4", 1, 0, 0),
        (f"S_BFE_U32 -1, {40 << 16 | 4}", 0, ONES >> 4, 1),
        ("S_BFM_B32 3, 4", 0, 0x70, 0),
        ("S_MUL_I32 -3, 0", 1, 0, 1),
        ("S_MUL_HI_I32 -1, 2", 0, ONES, 0),
        ("S_MUL_HI_U32 -1, 2", 0, 1, 0),
        ("S_ABSDIFF_I32 2, 5", 0, 3, 1),
        (f"S_PACK_LH_B32_B16 {0x1111_2222}, {0x3333_4444}", 0, 0x3333_2222, 0),
        ("S_CSELECT_B32 1, 2", 1, 1, 1),
        ("S_CSELECT_B32 1, 2", 0, 2, 0),
        ("S_MOVK_I32 65535", 0, ONES, 0),
        ("S_BREV_B32 1", 0, SIGN, 0),
        ("S_SEXT_I32_I8 384", 0, ONES - 127, 0),
        ("S_BCNT1_I32_B64 -1", 0, 64, 1),
        ("S_FF1_I32_B32 0", 0, ONES, 0),
        ("S_FLBIT_I32_B64 1", 0, 63, 0),
        ("S_FLBIT_I32 -2", 0, 31, 0),
        ("S_FLBIT_I32 -1", 0, ONES, 0),
        ("S_WQM_B32 258", 0, 0xF0F, 1),
        ("S_QUADMASK_B32 258", 0, 5, 1),
        ("COPY $scc", 1, 1, 1),
        (f"S_SUB_F32 {ONE}, {TWO}", 0, SIGN | ONE, 0),
        (f"S_FMAMK_F32 {TWO}, {TWO}, {ONE}", 0, 0x40A0_0000, 0),
        (f"S_CVT_HI_F32_F16 {0x4000_3C00}", 0, TWO, 0),
        (f"S_CVT_F16_F32 {ONE}", 0, 0x3C00, 0),
        (f"S_CVT_I32_F32 {TWO}", 1, 2, 1),
    ],
)
def test_a_word_and_scc(code, scc_before, result, scc):
    finished = run(f"$sgpr0 = {code}", scc=scc_before)
    assert (value(finished, "$sgpr0"), value(finished, "$scc")) == (result, scc)


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("S_MOV_B64 -1", 2**64 - 1),
        (f"S_MOV_B64_IMM_PSEUDO {5 << 32}", 5 << 32),
        ("S_LSHL_B64 1, 97", 1 << 33),
        ("S_BFM_B64 33, 1", 2**34 - 2),
        (f"S_BFE_I64 128, {8 << 16}", 2**64 - 128),
        (f"S_ADD_U64_PSEUDO {ONES}, 1", 1 << 32),
        ("S_BITREPLICATE_B64_B32 -2147483647", 3 << 62 | 3),
    ],
)
def test_a_pair(code, result):
    assert value(run(f"$sgpr0_sgpr1 = {code}"), "$sgpr0_sgpr1") == result


@pytest.mark.parametrize(
    ("code", "scc"),
    [
        ("S_CMP_LT_I32 $sgpr0, 1", 1),
        ("S_CMP_LT_U32 $sgpr0, 1", 0),
        ("S_CMP_EQ_U64 $sgpr0_sgpr1, -1", 0),
        ("S_CMPK_EQ_I32 $sgpr0, 65535", 1),
        ("S_CMPK_EQ_U32 $sgpr0, 65535", 0),
        ("S_BITCMP0_B64 $sgpr0_sgpr1, 32", 1),
        ("S_BITCMP0_B32 $sgpr0, 32", 0),
        ("$scc = COPY $sgpr1", 1),
        ("S_CMP_LG_F32 $sgpr0, 0", 0),
        ("S_CMP_NEQ_F32 $sgpr0, 0", 1),
    ],
)
def test_a_comparison(code, scc):
    assert value(run(code, cpu="gfx1150", sgpr0=ONES, sgpr1=2, scc=1 - scc), "$scc") == scc


@pytest.mark.parametrize(
    ("opcode", "saved", "mask"),
    [("AND_SAVE", 12, 8), ("OR_SAVE", 12, 14), ("ANDN2_SAVE", 12, 2), ("ANDN1_SAVE", 12, 4), ("ANDN2_WR", 2, 2)],
)
def test_an_operation_on_exec(opcode, saved, mask):
    finished = run(f"$sgpr0 = S_{opcode}EXEC_B32 10", exec_lo=12)
    assert (value(finished, "$sgpr0"), value(finished, "$exec_lo")) == (saved, mask)


def test_carries_chain_through_lane_masks():
    finished = run("$sgpr0, $sgpr2 = S_UADDO_PSEUDO -1, 1", "$sgpr1, $sgpr3 = S_ADD_CO_PSEUDO 4, 2, $sgpr2")
    assert [value(finished, f"$sgpr{number}") for number in range(4)] == [0, 7, ONES, 0]


def test_every_way_to_a_symbol_gives_one_address():
    low, high = (f"target-flags(amdgpu-rel32-{half}) @g" for half in ("lo", "hi"))
    finished = run(
        f"$sgpr0_sgpr1 = SI_PC_ADD_REL_OFFSET {low}, {high}",
        "$sgpr2_sgpr3 = S_GETPC_B64",
        "$sgpr3 = S_SEXT_I32_I16 $sgpr3",
        f"$sgpr2 = S_ADD_U32 $sgpr2, {low} + 8",
        f"$sgpr3 = S_ADDC_U32 $sgpr3, {high} + 16",
        "$vgpr0 = V_MOV_B32_e32 target-flags(amdgpu-abs32-lo) @g",
        "$sgpr4 = COPY $vgpr0",
        "$sgpr5 = S_MOV_B32 target-flags(amdgpu-abs32-hi) @g",
        "$sgpr6_sgpr7 = S_MOV_B64 @other",
    )
    *same, other = (value(finished, f"$sgpr{low}_sgpr{low + 1}") for low in (0, 2, 4, 6))
    assert len(set(same)) == 1
    assert other not in same


def test_a_vector_source_is_refused():
    with pytest.raises(NoSemanticsError, match="vector register"):
        run("$sgpr0 = S_NOT_B32 $vgpr0")
