"""`domain-fix` on 32-bit Arm. Each rewrite is checked against the meaning of the move that it replaces."""

import json
from random import Random

import pytest

from mirtool.checks.equivalence import compare
from tests.support import body, cli, function_text, llc, needs_llc, optimize, parse_function

A9 = {"triple": "armv7a-linux-gnueabihf", "cpu": "cortex-a9", "features": "+neon"}
AL = "14, $noreg"
LIVE = "$r0, $r1, $cpsr, $d0, $d1, $d2, $d3"


def neon(register):
    return f"{register} = VORRd {register}, {register}, {AL}"


def vfp(register):
    return f"{register} = VNEGD {register}, {AL}"


def text_of(lines, live=LIVE, results="$r0, $d0, $d1, $d2, $d3"):
    returned = "".join(f", implicit {name}" for name in results.split(", "))
    return function_text([f"liveins: {live}", *lines, f"BX_RET {AL}{returned}"])


def opcodes(lines, **target):
    after = optimize(text_of(lines), "domain-fix", **{**A9, **target})
    return [line.split(" = ")[-1].split()[0] for line in body(after)[:-1]]


def verdict(before, after):
    return compare(parse_function(before, **A9), parse_function(after, **A9), proof_seconds=0).kind


REWRITES = [
    ("$d1 = VMOVD $d0", ["VORRd"]),
    *((f"$r0 = VMOVRS $s{lane}", ["VGETLNi32"]) for lane in (0, 1)),
    *((f"$s{lane} = VMOVSR $r1", ["VSETLNi32"]) for lane in (0, 1)),
    *((f"$s{lane} = VMOVS $s{1 - lane}", ["VDUPLN32d"]) for lane in (0, 1)),
    *((f"$s{to} = VMOVS $s{source}", ["VEXTd32"] * 2) for to in (2, 3) for source in (0, 1)),
]


@pytest.mark.parametrize(("move", "expected"), REWRITES)
def test_a_move_among_neon_code_keeps_its_meaning(move, expected):
    lines = [neon("$d0"), f"{move}, {AL}", neon("$d0")]
    assert opcodes(lines)[1:-1] == expected
    assert verdict(text_of(lines), optimize(text_of(lines), "domain-fix", **A9)) == "tested"


@pytest.mark.parametrize("move", [move for move, _ in REWRITES])
def test_a_move_among_vfp_code_stays(move):
    text = text_of([vfp("$d0"), f"{move}, {AL}", vfp("$d0")])
    assert optimize(text, "domain-fix", **A9) == text


@pytest.mark.parametrize(
    ("move", "right", "wrong"),
    [
        ("$r0 = VMOVRS $s1", "$d0, 1,", "$d0, 0,"),
        ("$s0 = VMOVSR $r1", "$r1, 0,", "$r1, 1,"),
        ("$s0 = VMOVS $s1", "$d0, 1,", "$d0, 0,"),
        ("$s2 = VMOVS $s0", ", implicit $s3", ""),
        ("$s3 = VMOVS $s0", "$d1, undef $d0", "undef $d0, $d1"),
    ],
)
def test_the_check_sees_a_wrong_or_lost_lane(move, right, wrong):
    before = text_of([neon("$d0"), f"{move}, {AL}", neon("$d0")])
    after = optimize(before, "domain-fix", **A9)
    assert right in after
    assert verdict(before, after.replace(right, wrong)) == "differs"


@pytest.mark.parametrize(
    ("writer", "expected"),
    [
        (f"$q0 = VMOVv4i32 1, {AL}", "VGETLNi32"),
        (f"$d1_d2 = VLD1q32 $r1, 0, {AL}", "VGETLNi32"),
        (f"$q1 = VMOVv4i32 1, {AL}", "VMOVRS"),
    ],
)
def test_a_wide_result_covers_its_single_registers(writer, expected):
    assert opcodes([vfp("$d1"), writer, f"$r0 = VMOVRS $s3, {AL}"])[-1] == expected


def test_a_wide_reader_decides_for_its_parts():
    moves = [f"$s3 = VMOVSR $r0, {AL}", f"$s4 = VMOVSR $r0, {AL}"]
    assert opcodes([*moves, f"$q0 = VORRq $q0, $q0, {AL}"])[:2] == ["VSETLNi32", "VMOVSR"]


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ({}, ["VORRd", "VGETLNi32"]),
        ({"triple": "thumbv7-linux-gnueabihf"}, ["VORRd", "VGETLNi32"]),
        ({"cpu": "swift"}, ["VORRd", "VMOVRS"]),
        ({"cpu": ""}, ["VORRd", "VMOVRS"]),
        ({"cpu": "", "triple": "armv8a", "features": ""}, ["VORRd", "VMOVRS"]),
        ({"features": "-neon"}, ["VMOVD", "VMOVRS"]),
        ({"cpu": "cortex-m7", "triple": "thumbv7em", "features": ""}, ["VMOVD", "VMOVRS"]),
    ],
)
def test_the_cpu_decides_which_moves_may_change(target, expected):
    assert opcodes([neon("$d0"), f"$d1 = VMOVD $d0, {AL}", f"$r0 = VMOVRS $s0, {AL}"], **target)[1:] == expected


@pytest.mark.parametrize(("cpu", "expected"), [("cortex-a8", "VORRd"), ("cortex-a9", "VMOVD")])
def test_the_a8_runs_single_floats_in_its_neon_unit(cpu, expected):
    assert opcodes([f"$s0 = VNEGS $s0, {AL}", f"$d1 = VMOVD $d0, {AL}"], cpu=cpu)[1] == expected


@pytest.mark.parametrize(
    "move",
    [
        "$d1 = VMOVD $d0, 0, $cpsr, implicit $d1",
        f"$d1 = VMOVD $d0, {AL}, implicit $itstate",
        f"$s0 = VMOVS $s0, {AL}",
        f"$s2 = VMOVS $s0, {AL}, debug-instr-number 1",
    ],
)
def test_moves_with_no_neon_form_stay(move):
    text = text_of([neon("$d0"), move, neon("$d1")])
    assert optimize(text, "domain-fix", **A9) == text


@pytest.mark.parametrize(
    ("live", "earlier", "is_kept"),
    [
        ("$q0", [], True),
        ("$s0", [], False),
        ("$s0", [f"$s1 = VLDRS $r0, 0, {AL}"], True),
        ("$d0", [f"VSTRS killed $s1, $r0, 0, {AL}"], False),
        ("$d0", ["BL @g, csr_aapcs, implicit-def $lr, implicit $sp, implicit-def $r0"], False),
    ],
)
def test_the_other_lane_is_read_only_if_it_holds_a_value(live, earlier, is_kept):
    text = text_of([*earlier, f"$s0 = VMOVSR $r0, {AL}", neon("$d0")], f"$r0, {live}", "$s0")
    kept = ", implicit $s1" * is_kept
    assert f"$d0 = VSETLNi32 undef $d0, $r0, 0, {AL}{kept}" in body(optimize(text, "domain-fix", **A9))


def test_a_result_is_taken_to_be_in_the_domain_of_the_argument():
    call = "BL @g, csr_aapcs, implicit-def $lr, implicit $sp, implicit $d0, implicit-def $d0"
    assert opcodes([neon("$d0"), call, f"$d1 = VMOVD $d0, {AL}"])[-1] == "VORRd"
    assert opcodes([vfp("$d0"), call, f"$d1 = VMOVD $d0, {AL}"])[-1] == "VMOVD"


def test_the_comment_stays_with_the_condition():
    text = text_of([neon("$d0"), "$d1 = VMOVD killed $d0, 14 /* CC::al */, $noreg"], results="$d1")
    assert body(optimize(text, "domain-fix", **A9))[1] == "$d1 = VORRd $d0, killed $d0, 14 /* CC::al */, $noreg"


def test_a_lane_that_is_read_counts_as_a_crossing():
    text = text_of([vfp("$d0"), f"$r0 = VGETLNi32 undef $d0, 1, {AL}, implicit $s1"])
    result = cli("analyze", "domains", "--mtriple=armv7a", "--json", input=text)
    assert '"vfp"' in json.dumps(json.loads(result.stdout))


def random_moves(seed):
    """Lanes die and come back, so that every mix of live and dead neighbours occurs."""
    rng = Random(seed)
    live = set(rng.sample(range(8), 4))
    liveins, lines = ", ".join(["$r0", *(f"$s{number}" for number in sorted(live))]), []
    for _ in range(30):
        source, to = rng.choice(sorted(live)), rng.randrange(8)
        kill = "killed " * (len(live) > 2 and rng.random() < 0.5)
        kind = rng.randrange(5)
        if kind == 0 and source ^ 1 in live:
            lines.append(neon(f"$d{source // 2}"))
        elif kind == 1:
            lines.append(f"$s{to} = VMOVSR $r0, {AL}")
            live.add(to)
        else:
            lines.append(
                f"$r0 = VMOVRS {kill}$s{source}, {AL}" if kind == 2 else f"$s{to} = VMOVS {kill}$s{source}, {AL}"
            )
            live = (live - {source} if kill else live) | (set() if kind == 2 else {to})
    return text_of(lines, liveins, ", ".join(["$r0", *(f"$s{number}" for number in sorted(live))]))


@pytest.mark.parametrize("seed", range(3))
def test_random_moves_keep_their_meaning(seed):
    before = random_moves(seed)
    after = optimize(before, "domain-fix", **A9)
    assert after != before
    assert verdict(before, after) == "tested"
    assert cli("verify", "--mtriple=armv7a", "--strict", "-", input=after).exit_code == 0


@needs_llc
def test_llc_accepts_the_liveness_of_random_moves():
    texts = (random_moves(seed).replace("name: f", f"name: f{seed}") for seed in range(40))
    assert "VEXTd32" in llc(optimize("".join(texts), "domain-fix", **A9), **A9)
