"""Skip branches, and the blocks and branches that `lower-cf` removes."""

from random import Random

import pytest
from support import function_text, interpret, llc, needs_llc, optimize, parse_function

EFFECTS = "implicit-def dead $exec, implicit-def dead $scc, implicit $exec"
VECTOR = "$vgpr2 = V_MOV_B32_e32 0, implicit $exec"
ADD = "%v:vgpr_32 = V_ADD_U32_e32 7, %v, implicit $exec"
INPUTS = "liveins: $vgpr0, $vgpr1, $sgpr0_sgpr1"
SKIP = "S_CBRANCH_EXECZ"
GPU = {"cpu": "gfx90a"}


def region(*inside, above=(), below=()):
    head = ["bb.0:", INPUTS, *above, "%c:sreg_64 = V_CMP_EQ_U32_e64 0, $vgpr0, implicit $exec"]
    head += [f"%m:sreg_64 = SI_IF %c, %bb.2, {EFFECTS}", "S_BRANCH %bb.1"]
    join = ["bb.2:", *below[:-1], f"SI_END_CF %m, {EFFECTS}", *below[-1:], "S_ENDPGM 0"]
    return function_text([*head, "bb.1:", INPUTS, *inside, *join])


def lower(text, options="skip-threshold=40"):
    return optimize(text, f"lower-cf<{options}>", **GPU)


def skip_is_untouched(text):
    return lower(text) == lower(text, "") and SKIP in lower(text)


@pytest.mark.parametrize(("options", "stays"), [("", True), ("skip-threshold=2", True), ("skip-threshold=3", False)])
def test_a_skip_goes_with_its_edge_below_the_threshold(options, stays):
    lowered = lower(region(VECTOR, "DBG_VALUE $noreg, $noreg", VECTOR), options)
    assert (SKIP in lowered) == stays
    assert len(parse_function(lowered, **GPU).blocks[0].successors) == 1 + stays


@pytest.mark.parametrize(
    "unsafe",
    [
        "%s:sreg_32_xm0_xexec = S_LOAD_DWORD_IMM $sgpr0_sgpr1, 0, 0",
        "S_STORE_DWORD_IMM $sgpr0, $sgpr0_sgpr1, 0, 0",
        "S_DCACHE_WB",
        "S_SENDMSG 1, implicit $exec, implicit $m0",
        "EXP_DONE 0, $vgpr0, $vgpr0, $vgpr0, $vgpr0, -1, 0, 15, implicit $exec",
        "DS_GWS_INIT $vgpr0, 0, implicit $m0, implicit $exec",
        "%s:sreg_32_xm0 = V_READFIRSTLANE_B32 $vgpr0, implicit $exec",
        "%s:sreg_32_xm0 = V_READLANE_B32 $vgpr0, 1",
        "$vgpr1 = V_WRITELANE_B32 1, 1, $vgpr1",
        "$sgpr30_sgpr31 = SI_CALL $sgpr0_sgpr1, 0, csr_amdgpu",
        "S_BARRIER",
        "S_TRAP 2",
        "S_WAITCNT 0",
        "S_SETREG_B32_mode $sgpr0, 1, implicit-def $mode, implicit $mode",
        "S_ROUND_MODE 0, implicit-def $mode, implicit $mode",
        "$exec = S_MOV_B64 -1",
        "$m0 = S_MOV_B32 0",
        'INLINEASM &"s_nop 0", 0',
        "%w:vgpr_32 = STRICT_WWM $vgpr0, implicit $exec",
        "S_FROM_THE_FUTURE 0",
        "S_CBRANCH_VCCNZ %bb.1, implicit undef $vcc",
    ],
)
def test_a_skip_stays_around_code_that_acts_without_lanes(unsafe):
    assert skip_is_untouched(region(VECTOR, unsafe))


def test_a_skip_stays_if_the_region_writes_a_scalar_that_is_read_later():
    first, second = "%s:sreg_32 = S_MOV_B32 0", "%s:sreg_32 = S_MOV_B32 1"
    assert SKIP not in lower(region(second, above=[first]))
    assert skip_is_untouched(region(second, above=[first], below=["S_NOP 0, implicit %s"]))
    assert skip_is_untouched(region("$sgpr0 = S_MOV_B32 1", below=[INPUTS, "S_NOP 0, implicit $sgpr0"]))


MERGING = region(*[ADD] * 30, above=["%v:vgpr_32 = COPY $vgpr1"], below=["S_NOP 0, implicit %v"])


@pytest.mark.parametrize("text", [MERGING, region(VECTOR.replace("2 =", "1 ="), below=[INPUTS, VECTOR])])
def test_an_edge_that_carries_a_vector_value_is_only_marked_unlikely(text):
    head = parse_function(lower(text), **GPU).blocks[0]
    assert dict(zip(map(repr, head.successors), head.probabilities, strict=True)) == {"bb.2": 0, "bb.1": 2**31}


@needs_llc
def test_llc_drops_an_unlikely_skip():
    resume = "-start-before=twoaddressinstruction"
    assert "s_cbranch_exec" in llc(lower(MERGING, ""), resume, **GPU)
    assert "s_cbranch_exec" not in llc(lower(MERGING), resume, **GPU)
    assert "s_cbranch_exec" not in llc(lower(region(*[VECTOR] * 30)), resume, **GPU)


@pytest.mark.parametrize(("options", "branches"), [("", 0), ("no-branch-to-next", 1)])
def test_a_branch_to_the_next_block_goes(options, branches):
    assert lower(region(VECTOR), options).count("S_BRANCH") == branches


def nest(inner_end=(), after=(), label="bb.3:"):
    outer = [f"%m:sreg_64 = SI_IF undef %c:sreg_64, %bb.5, {EFFECTS}"]
    inner = ["bb.1:", f"%n:sreg_64 = SI_IF undef %c, %bb.3, {EFFECTS}", "bb.2:", VECTOR]
    ends = [label, f"SI_END_CF %n, {EFFECTS}", *inner_end, *after, "bb.5:", f"SI_END_CF %m, {EFFECTS}", "S_ENDPGM 0"]
    return function_text([*outer, *inner, *ends])


FAR = nest(["S_BRANCH %bb.5"], ["bb.4:", "S_ENDPGM 0"])


@pytest.mark.parametrize(
    ("text", "options", "stays"),
    [
        (nest(), "", False),
        (nest(["DBG_VALUE $noreg, $noreg"]), "", False),
        (FAR, "", False),
        (nest(), "no-empty-block", True),
        (nest(["$sgpr0 = S_MOV_B32 0"]), "", True),
        (nest(label="bb.3 (machine-block-address-taken):"), "", True),
    ],
)
def test_a_block_goes_if_it_held_only_a_redundant_end(text, options, stays):
    assert ("bb.3" in lower(text, options)) == stays


def test_a_block_that_fell_into_a_removed_one_branches_instead():
    assert parse_function(lower(FAR, ""), **GPU).block(2).last.targets[0].number == 5


@needs_llc
def test_a_waterfall_loop_becomes_a_branch():
    text = function_text(["bb.0:", "bb.1:", "SI_WATERFALL_LOOP %bb.1, implicit $exec", "bb.2:", "S_ENDPGM 0"])
    assert "S_CBRANCH_EXECNZ %bb.1" in llc(lower(text), **GPU)


def shuffled_nest(seed):
    """Nested `if`s that add to `$vgpr1`, with their blocks in a random order."""
    rng, blocks = Random(seed), [[]]

    def follow():
        blocks[-1].append(f"S_BRANCH %bb.{len(blocks)}")
        blocks.append([])

    def fill(depth):
        if rng.random() < 0.5:
            target = rng.choice(["$vgpr1", "$vgpr2"])
            blocks[-1].append(f"{target} = V_ADD_U32_e32 {rng.randrange(1, 60)}, $vgpr1, implicit $exec")
        for _ in range(rng.randint(1, 2) if depth else 0):
            head, number = blocks[-1], len(blocks)
            head.append(f"%c{number}:sreg_64 = V_CMP_GT_U32_e64 {rng.choice([0, 9, 30, 64])}, $vgpr0, implicit $exec")
            follow()
            fill(rng.randrange(depth))
            head.insert(-1, f"%m{number}:sreg_64 = SI_IF %c{number}, %bb.{len(blocks)}, {EFFECTS}")
            follow()
            blocks[-1].append(f"SI_END_CF %m{number}, {EFFECTS}")

    fill(3)
    blocks[-1].append("S_ENDPGM 0, implicit $vgpr1")
    order = sorted(range(1, len(blocks)), key=lambda number: number + rng.uniform(0, 3))
    return function_text([line for number in [0, *order] for line in [f"bb.{number}:", INPUTS, *blocks[number]]])


def test_random_layouts_compute_the_same():
    inputs = {"$vgpr0": list(range(64)), "$vgpr1": 0, "$exec": 2**64 - 1}
    for seed in range(40):
        text = shuffled_nest(seed)
        before, after = (interpret(version, inputs, **GPU).read("$vgpr1") for version in (text, lower(text)))
        assert [before.lane(lane) for lane in range(64)] == [after.lane(lane) for lane in range(64)], seed


@needs_llc
def test_llc_accepts_random_layouts():
    text = "".join(shuffled_nest(seed).replace("name: f", f"name: f{seed}") for seed in range(40))
    assert "SI_IF" not in llc(lower(text), **GPU)
