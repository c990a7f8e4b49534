import random

import pytest
from support import body, function_text, llc, needs_llc, optimize, parse_function

from mirtool.checks.equivalence import compare

EXEC = ", implicit $exec"
MODE = ", 0, 0, 0, implicit $mode, implicit $exec"
INPUTS = [
    "%x:vgpr_32 = COPY $vgpr0",
    "%y:vgpr_32 = COPY $vgpr1",
    "%p:vreg_64_align2 = COPY $vgpr2_vgpr3",
    "%s:sreg_32 = COPY $sgpr4",
    "%a:areg_128_align2 = COPY $agpr0_agpr1_agpr2_agpr3",
]
LIVE = "liveins: $vgpr0, $vgpr1, $vgpr2_vgpr3, $sgpr4, $agpr0_agpr1_agpr2_agpr3"
CPUS = ["gfx908", "gfx90a", "gfx942", "gfx950"]
ONE_F32, ONE_F64 = 0x3F800000, 0x3FF << 52


def text_of(lines):
    return function_text(["bb.0:", *(x if x.startswith("bb.") else f"  {x}" for x in [LIVE, *INPUTS, *lines])])


def verdict(before, after, cpu="gfx90a"):
    return compare(parse_function(before, cpu=cpu), parse_function(after, cpu=cpu), proof_seconds=0).kind


def fold(lines, cpu="gfx90a", passes="fold"):
    """What is left of `lines`, which must compute the same."""
    before = text_of(lines)
    after = optimize(before, passes, cpu=cpu)
    assert verdict(before, after, cpu) in ("tested", "proved")
    return "\n".join(body(after))


def sequence(parts):
    return "REG_SEQUENCE " + ", ".join(f"{part}, %subreg.sub{number}" for number, part in enumerate(parts))


def product(addend, result="%r"):
    return f"{result}:areg_128_align2 = V_MFMA_F32_4X4X1F32_e64 %x, %y, {addend}{MODE}"


END = "S_ENDPGM 0, implicit %r"
STORE = f"GLOBAL_STORE_DWORDX4 %p, %v, 0, 0{EXEC} :: (store (s128), addrspace 1)"
LOAD = f"%v:vreg_128_align2 = GLOBAL_LOAD_DWORDX4 %p, 0, 0{EXEC} :: (load (s128), addrspace 1)"


def filled(words, kind):
    lines = []
    for number, word in enumerate(words):
        lines += [
            f"%k{number}:vgpr_32 = V_MOV_B32_e32 {word}{EXEC}",
            f"%w{number}:agpr_32 = V_ACCVGPR_WRITE_B32_e64 %k{number}{EXEC}",
        ]
    return [*lines, f"%c:{kind} = " + sequence(f"%w{number}" for number in range(len(words)))]


def splat(*words):
    return [*filled(words, "areg_128_align2"), product("%c"), END]


def constant(value, kind):
    return [f"%k:sreg_32 = S_MOV_B32 {value}", f"%r:{kind} = COPY %k", END]


def loop(start=("%zero",) * 4, divergent=False, scaled=()):
    """An accumulator that goes round in four VGPRs, some of which are also negated there."""
    leave = ["S_CMP_LT_U32 %next, 3, implicit-def $scc", "S_CBRANCH_SCC1 %bb.1, implicit $scc"]
    if divergent:
        leave = [
            f"%done:sreg_64 = V_CMP_GT_U32_e64 %next, %limit{EXEC}",
            "%left:sreg_64 = SI_IF_BREAK %done, %gone, implicit-def dead $scc",
            f"SI_LOOP %left, %bb.1, implicit-def $exec, implicit-def dead $scc{EXEC}",
        ]
    back = [f"%n{n}" if n in scaled else f"%o{n}" for n in range(4)]
    return [
        f"%zero:vgpr_32 = V_MOV_B32_e32 0{EXEC}",
        f"%limit:vgpr_32 = V_AND_B32_e64 %x, 3{EXEC}",
        "%first:sreg_32 = S_MOV_B32 0",
        "%nobody:sreg_64 = S_MOV_B64 0",
        "bb.1:",
        "%count:sreg_32 = PHI %first, %bb.0, %next, %bb.1",
        *["%gone:sreg_64 = PHI %nobody, %bb.0, %left, %bb.1"] * divergent,
        *(f"%i{n}:vgpr_32 = PHI {start[n]}, %bb.0, {back[n]}, %bb.1" for n in range(4)),
        "%t:vreg_128_align2 = " + sequence(f"%i{n}" for n in range(4)),
        "%c:areg_128_align2 = COPY %t",
        product("%c", "%m"),
        *(f"%o{n}:vgpr_32 = COPY %m.sub{n}" for n in range(4)),
        *(f"%n{n}:vgpr_32 = V_NOT_B32_e32 %o{n}{EXEC}" for n in scaled),
        "%next:sreg_32 = S_ADD_U32 %count, 1, implicit-def dead $scc",
        *leave,
        "S_BRANCH %bb.2",
        "bb.2:",
        *(f"%e{n}:vgpr_32 = PHI {back[n]}, %bb.1" for n in range(4)),
        *[f"SI_END_CF %left, implicit-def $exec, implicit-def dead $scc{EXEC}"] * divergent,
        "%v:vreg_128_align2 = " + sequence(f"%e{n}" for n in range(4)),
        STORE,
        "S_ENDPGM 0",
    ]


READS = [f"%o{n}:vgpr_32 = COPY %a.sub{n}" for n in range(4)]
REVERSED = [*READS, "%v:vreg_128_align2 = " + sequence(["%o3", "%o2", "%o1", "%o0"])]
EXAMPLES = {  # the code, and what only that rule makes of it
    "accumulator-constant": (constant(7, "agpr_32"), "%r:agpr_32 = V_ACCVGPR_WRITE_B32_e64 7"),
    "accumulator-splat": (splat(*[ONE_F32] * 4), f"%x, %y, {ONE_F32}, 0"),
    "accumulator-phi": (loop(), ":agpr_32 = PHI"),
    "accumulator-sequence": ([*REVERSED, STORE, "S_ENDPGM 0"], "%v:areg_128_align2"),
    "accumulator-copy": (["%v:vreg_128_align2 = COPY %a", STORE, "S_ENDPGM 0"], "STORE_DWORDX4 %p, %a"),
    "accumulator-round-trip": (
        ["%v:vgpr_32 = COPY %a.sub1", "%r:agpr_32 = COPY %v", f"{END}, implicit %v"],
        "%r:agpr_32 = COPY %a.sub1",
    ),
    "accumulator-load": ([LOAD, "%c:areg_128_align2 = COPY %v", product("%c"), END], "%v:areg_128_align2"),
}


@pytest.mark.parametrize("rule", EXAMPLES)
def test_each_rule_fires_and_can_be_switched_off(rule):
    lines, sign = EXAMPLES[rule]
    assert sign in fold(lines)
    assert sign not in optimize(text_of(lines), f"fold<no-{rule}>", cpu="gfx90a")


@needs_llc
@pytest.mark.parametrize("cpu", CPUS)
def test_llc_accepts_the_results(cpu):
    from_sgpr = ["%v:vgpr_32 = COPY %s", f"%r:agpr_32 = V_ACCVGPR_WRITE_B32_e64 %v{EXEC}", END]
    cases = [lines for lines, _ in EXAMPLES.values()]
    cases += [from_sgpr, constant(1, "av_32"), loop(("%x", "%zero", "%y", "%x"), True, [2])]
    texts = (text_of(lines).replace("name: f", f"name: f{number}") for number, lines in enumerate(cases))
    llc(optimize("".join(texts), "fold", cpu=cpu), cpu=cpu)


def test_only_inline_constants_are_written_to_accumulators():
    assert "%r:av_32 = AV_MOV_B32_IMM_PSEUDO 64" in fold(constant(64, "av_32"))
    assert "%r:agpr_32 = COPY" in fold(constant(65, "agpr_32"))


@pytest.mark.parametrize(("cpu", "words"), [("gfx908", [0] * 4), ("gfx90a", [1, 1, 1, 2]), ("gfx942", [100] * 4)])
def test_accumulator_stays_a_register(cpu, words):
    assert "%x, %y, %c" in fold(splat(*words), cpu)


@pytest.mark.parametrize(("words", "addend"), [([0, ONE_F64 >> 32], ONE_F64), ([1, 1], "%c"), ([-1, -1], -1)])
def test_a_double_splat_has_wide_elements_and_unties_the_result(words, addend):
    multiply = f"%r:areg_256_align2 = V_MFMA_F64_16X16X4F64_mac_e64 %p, %p, %c{MODE}"
    after = fold([*filled(words * 4, "areg_256_align2"), multiply, END])
    assert f"%p, %p, {addend}," in after
    assert ("early-clobber %r" in after) == ("_mac_" not in after) == (addend != "%c")


@pytest.mark.parametrize("rule", ["accumulator-sequence", "accumulator-copy", "accumulator-load"])
def test_gfx908_loads_and_stores_vgprs_only(rule):
    assert "%v:vreg_128_align2" in fold(EXAMPLES[rule][0], "gfx908")


@pytest.mark.parametrize("definition", [[LOAD], REVERSED, ["%v:vreg_128_align2 = COPY %a"]])
def test_a_value_that_the_vector_unit_reads_stays_in_vgprs(definition):
    uses = ["%c:areg_128_align2 = COPY %v", product("%c"), f"{END}, implicit %v"]
    assert "%v:vreg_128_align2" in fold([*definition, *uses])


def test_both_data_operands_of_an_instruction_stay_in_one_file():
    write = f"DS_WRITE2_B32_gfx9 %x, %o0, %y, 0, 1, 0{EXEC} :: (store (s64), addrspace 3)"
    assert "%o0:vgpr_32" in fold([READS[0], write, "S_ENDPGM 0"])


def test_a_loop_keeps_its_accumulator_out_of_vgprs():
    after = fold(loop(), "gfx908")
    assert "vgpr_32 = " not in after[after.index("PHI") : after.index("S_CBRANCH")]


def test_phis_stay_in_vgprs_where_exec_is_set_by_hand():
    assert "agpr_32 = PHI" not in fold(["$exec = S_MOV_B64 -1", *loop()])


@pytest.mark.parametrize("seed", range(4))
def test_random_loops_compute_the_same(seed):
    pick = random.Random(seed)
    start = pick.choices(["%x", "%y", "%zero"], k=4)
    assert "agpr_32 = PHI" in fold(loop(start, seed % 2, pick.sample(range(4), pick.randrange(3))), CPUS[seed])


@pytest.mark.parametrize(("old", "new"), [("%y, 1,", "%y, 2,"), ("%x, %y", "%y, %x"), ("1, 0, 0, 0", "1, 0, 0, 1")])
def test_equiv_sees_every_input_of_a_product(old, new):
    text = text_of([product(1), END])
    assert verdict(text, text.replace(old, new)) in ("differs", "unchecked")
