"""`bit-simplify` on Hexagon and generic MIR. The solver proves that results refine their inputs."""

import random
import re

import pytest
from combine_support import assert_refines, combined, flag_variants, program
from support import body, function_text, llc, needs_llc, optimize, parse_function

HEXAGON = {"triple": "hexagon", "cpu": "hexagonv67"}
CLASSES = {"d": "doubleregs", "p": "predregs"}


def hexagon(code):
    """Lines joined by `;`. `%x`, `%y` and `%dx` are inputs and `%r` the result; `%d…` is a pair and `%p…` a predicate."""
    lines = ["liveins: $r0, $r1, $d1", "%x = COPY $r0", "%y = COPY $r1", "%dx = COPY $d1", *code.split("; ")]
    if "%pr =" in code:
        lines.append("%r = C2_muxii %pr, 3, 4")
    lines.append("$d0 = COPY %dr" if "%dr =" in code else "$r0 = COPY %r" if "%r =" in " ".join(lines) else "")
    lines.append(f"PS_jmpret $r31, implicit-def $pc, implicit {'$d0' if '%dr =' in code else '$r0'}")
    typed = (re.sub(r"^%(\w)\w*", lambda name: f"{name[0]}:{CLASSES.get(name[1], 'intregs')}", line) for line in lines)
    return function_text(["bb.0:", *typed])


def fired_on(code, passes="bit-simplify"):
    return combined(hexagon(code), passes, **HEXAGON)[1]


def simplified(text):
    after, fired = combined(text, "bit-simplify", **HEXAGON)
    from mirtool.checks.proof import prove

    assert prove(parse_function(text, **HEXAGON), parse_function(after, **HEXAGON), 20).proved, f"{text}\n{after}"
    return after, fired


FIRES = [
    ("constant", "%a = A2_zxtb %x; %r = S2_lsr_i_r %a, 8", "A2_tfrsi 0"),
    ("constant", "%a = A2_tfrsi -2; %dr = A2_sxtw %a", "A2_tfrpi -2"),
    ("constant", "%a = A2_tfrsi 200; %dr = A4_combineir 0, %a", "A4_combineii 0, 200"),
    ("constant", "%a = A2_tfrsi 200; %dr = A4_combineri %a, -1", "A2_combineii 200, -1"),
    ("constant", "%a = A2_tfrsi -200; %dr = A2_combinew %a, %a", "CONST64 -854698492104"),
    ("constant", "%a = A2_orir %x, 4; %p = S2_tstbit_i %a, 2; $p0 = COPY %p; %r = C2_tfrpr $p0", "PS_true"),
    ("reuse", "%a = A2_zxtb %x; %r = A2_zxth %a", "$r0 = COPY %a"),
    ("reuse", "%da = S2_lsr_i_p %dx, 32; %a = COPY %da.isub_lo; %r = A2_add %a, %x", "A2_add %dx.isub_hi, %x"),
    ("unread-bits", "%a = A2_zxth %x; %b = A2_add %a, %y; %r = A2_zxtb %b", "A2_add %x, %y"),
    ("extract", "%a = S2_lsr_i_r %x, 3; %r = A2_andir %a, 31", "S2_extractu %x, 5, 3"),
    ("extract", "%a = S2_asl_i_r %x, 20; %r = S2_asr_i_r %a, 25", "S4_extract %x, 7, 5"),
    ("extract", "%a = S2_asl_i_r %x, 24; %r = S2_asr_i_r %a, 24", "A2_sxtb %x"),
    ("extract", "%a = S2_asl_i_r %x, 16; %r = S2_lsr_i_r %a, 16", "A2_zxth %x"),
    ("extract", "%da = S2_lsr_i_p %dx, 40; %r = A2_zxtb %da.isub_lo", "S2_extractu %dx.isub_hi, 8, 8"),
    ("extract", "%da = S2_asl_i_p %dx, 4; %dr = S2_lsr_i_p %da, 24", "S2_extractup %dx, 40, 20"),
    ("shift", "%a = A2_sxth %x; %r = S2_asl_i_r %a, 20", "S2_asl_i_r %x, 20"),
    ("combine", "%a = S2_lsr_i_r %x, 16; %b = A2_aslh %y; %r = A2_or %a, %b", "A2_combine_lh %y, %x"),
    ("combine", "%da = A4_combineir 0, %x; %db = A4_combineri %y, 0; %dr = A2_orp %da, %db", "A2_combinew %y, %x"),
    ("insert", "%a = A2_andir %x, -16; %b = A2_andir %y, 15; %r = A2_or %a, %b", "S2_insert %x, %y, 4, 0"),
    ("bit-split", "%a = A2_andir %x, 7; %b = S2_lsr_i_r %x, 3; %r = A2_sub %a, %b", "A4_bitspliti %x, 3"),
    ("bit-split", "%b = S2_lsr_i_r %x, 3; %a = A2_andir %x, 7; %r = A2_sub %a, %b", "A4_bitspliti %x, 3"),
    ("bit-test", "%a = S2_lsr_i_r %x, 3; %pr = S2_tstbit_i %a, 2", "S2_tstbit_i %x, 5"),
    ("bit-test", "%a = A2_andir %x, 4; %pr = C2_cmpeqi %a, 0", "S4_ntstbit_i %x, 2"),
    ("store-part", "%a = S2_lsr_i_r %y, 16; S2_storerh_io %x, 2, %a", "S2_storerf_io %x, 2, %y"),
    ("store-part", "%a = A2_sxtb %y; S2_storerb_io %x, 1, %a", "S2_storerb_io %x, 1, %y"),
    ("store-immediate", "%a = A2_tfrsi 255; S2_storerb_io %x, 63, %a", "S4_storeirb_io %x, 63, -1"),
]


@pytest.mark.parametrize(("rule", "code", "expected"), FIRES)
def test_hexagon_rule_fires_unless_turned_off(rule, code, expected):
    after, fired = simplified(hexagon(code))
    assert rule in fired and expected in after, after
    assert rule not in fired_on(code, f"bit-simplify<no-{rule}>")


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ("constant", "%a = A2_zxtb %x; %r = S2_lsr_i_r %a, 7"),
        ("reuse", "%a = A2_sxtb %x; %r = A2_zxth %a"),
        ("reuse", "%a = COPY %dx.isub_hi; %r = M2_maci %a, %x, %y"),
        ("unread-bits", "%a = A2_zxtb %x; %b = A2_add %a, %y; %r = A2_zxth %b"),
        ("extract", "%a = S2_asr_i_r %x, 28; %r = A2_zxtb %a"),
        ("extract", "%da = S2_lsr_i_p %dx, 28; %r = A2_zxtb %da.isub_lo"),
        ("shift", "%a = A2_sxth %x; %r = S2_asl_i_r %a, 15"),
        ("combine", "%a = S2_lsr_i_r %x, 15; %b = A2_aslh %y; %r = A2_or %a, %b"),
        ("insert", "%a = A2_andir %x, -16; %b = A2_andir %y, 31; %r = A2_or %a, %b"),
        ("bit-split", "%a = A2_andir %x, 7; %b = S2_lsr_i_r %x, 4; %r = A2_sub %a, %b"),
        ("bit-test", "%a = A2_andir %x, 6; %pr = C2_cmpeqi %a, 0"),
        ("store-part", "%a = S2_lsr_i_r %y, 16; S2_storerb_io %x, 2, %a"),
        ("store-immediate", "%a = A2_tfrsi 255; S2_storerh_io %x, 2, %a"),
        ("store-immediate", "%a = A2_tfrsi 1; S2_storerb_io %x, 64, %a"),
    ],
)
def test_hexagon_rule_stays(rule, code):
    assert rule not in fired_on(code)


@needs_llc
def test_llc_compiles_every_new_form():
    texts = (hexagon(code).replace("name: f", f"name: f{number}") for number, (_, code, _) in enumerate(FIRES))
    assert "bitsplit" in llc(
        optimize("".join(texts), "bit-simplify", **HEXAGON), "-start-after=hexagon-bit-simplify", **HEXAGON
    )


def diamond(mask, label="bb.2:"):
    return hexagon(
        f"%a = A2_andir %x, {mask}; %p = S2_tstbit_i %a, 0; J2_jumpt %p, %bb.2, implicit-def $pc; "
        "bb.1:; %b = A2_zxtb %y; J2_jump %bb.3, implicit-def $pc; "
        f"{label}; %c = A2_zxtb %y; %e = A2_add %c, %x; bb.3:; %r = PHI %b, %bb.1, %e, %bb.2"
    )


def test_known_branch_goes_with_its_block_and_phi():
    after = optimize(diamond(6), "hexagon-bit-simplify", **HEXAGON)
    assert "$r0 = COPY %b" in after
    assert "bb.2" not in after and "PHI" not in after and "J2_jumpt" not in after


def test_nothing_is_reused_from_the_other_side_of_a_branch():
    assert simplified(diamond(7))[0].count("A2_zxtb") == 2


def test_address_taken_block_stays():
    assert "bb.2 (" in optimize(diamond(6, "bb.2 (machine-block-address-taken):"), "bit-simplify", **HEXAGON)


def test_opaque_reader_keeps_its_operand():
    text = hexagon("%a = COPY %x; %r = PRIVATE_OP %a")
    assert "%r:intregs = PRIVATE_OP %a" in body(optimize(text, "bit-simplify", **HEXAGON))


def test_debugger_is_not_shown_changed_bits():
    text = hexagon("%a = A2_zxth %x; DBG_VALUE %a, $noreg; %b = A2_add %a, %y; %r = A2_zxtb %b")
    assert "DBG_VALUE $noreg, $noreg" in body(optimize(text, "bit-simplify", **HEXAGON))


@pytest.mark.parametrize("seed", range(40))
def test_random_hexagon_code_keeps_its_meaning(seed):
    rng = random.Random(seed)
    names, lines = ["%x", "%y"], []
    for number in range(12):
        first, second, amount = rng.choice(names[-3:]), rng.choice(names), rng.choice([1, 3, 8, 16, 24])
        forms = [f"{opcode} {first}" for opcode in ("A2_zxtb", "A2_sxtb", "A2_zxth", "A2_sxth")]
        forms += [f"S2_{kind}_i_r {first}, {amount}" for kind in ("asl", "lsr", "asr")]
        forms += [f"A2_{kind} {first}, {second}" for kind in ("or", "or", "and", "xor", "add", "combine_lh")]
        forms += [f"A2_andir {first}, {mask}" for mask in ((1 << amount) - 1, -1 << amount)]
        names.append(f"%v{number}")
        lines.append(f"{names[-1]} = {rng.choice(forms)}")
    store = f"S2_storer{rng.choice('bh')}_io %x, 0, {rng.choice(names)}"
    simplified(hexagon("; ".join([*lines, store, f"%r = A2_xor {names[-1]}, {rng.choice(names)}"])))


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ("constant", "%a = G_AND %x, #15; %r = G_LSHR %a, #4"),
        ("reuse", "%a = G_LSHR %x, #4; %r = G_AND %a, #15"),
        ("reuse", "%a = G_AND %x, #15; %b = G_SHL %a, #2; %r = G_LSHR %b, #2"),
        ("unread-bits", "%a = G_AND %x, #15; %b = G_ADD %a, #1; %c1 = G_SHL %b, #1; %r = G_AND %c1, #14"),
        ("unread-bits", "%a = G_AND %x, #-4; %r = G_LSHR %a, #2"),
        ("unread-bits", "%a = G_AND %x, #15; %r:_(s4) = G_TRUNC %a"),
        (None, "%a = G_AND %x, #15; %b = G_ADD %a, %y; %r = G_AND %b, #31"),
        (None, "%a = G_SHL %x, #1; %b = G_SHL %x, #1; %r = G_SELECT %c, %a, %b"),
        (None, "%a = G_AND %x, #15; %b = G_FREEZE %a; %e = G_AND %b, #15; %r = G_SUB %b, %e"),
    ],
)
def test_generic_rules_add_no_poison(rule, code):
    for variant in flag_variants(code):
        before = program(variant)
        after, fired = combined(before, "bit-simplify")
        assert rule in fired if rule else not fired, after
        assert_refines(before, after)


@pytest.mark.parametrize(("target", "folds"), [({"triple": "aarch64"}, True), ({"cpu": "gfx900"}, False)])
def test_generic_branch_is_folded_except_on_a_gpu(target, folds):
    text = function_text("""
        bb.0:
          %0:_(s1) = G_CONSTANT i1 true
          G_BRCOND %0, %bb.2
          G_BR %bb.1
        bb.1:
          G_TRAP
        bb.2:
          G_DEBUGTRAP
    """)
    assert (body(optimize(text, "bit-simplify", **target)) == ["G_DEBUGTRAP"]) == folds
