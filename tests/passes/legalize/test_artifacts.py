"""The artifact combiner. With no rules all is legal, so whatever goes was combined."""

import re
from random import Random

import pytest
from combine_support import assert_refines, program
from legalize_support import assert_legalizes, legalized
from support import body

from mirtool.transform.policy import S32, fit, lower, only

HALVES = "%a:_(s16), %b:_(s16) = G_UNMERGE_VALUES"
BYTES = "%a:_(s8), %b:_(s8), %e:_(s8), %f:_(s8) = G_UNMERGE_VALUES"
JOINED = "%m:_(s64) = G_MERGE_VALUES %x, %y"


def opcodes(text):
    """Those of the case itself, without what makes its inputs."""
    lines = (line for line in body(text) if "exact G_LSHR" not in line)
    return " ".join(found[1] for line in lines if (found := re.search(r"\bG_(\w+)", line)))


@pytest.mark.parametrize(
    ("code", "left"),
    [
        ("%t:_(s7) = G_TRUNC %x; %r = G_ANYEXT %t", ""),
        ("%t:_(s7) = G_TRUNC %x; %u:_(s7) = COPY %t; %r = G_ZEXT %u", "CONSTANT AND"),
        ("%t:_(s7) = G_TRUNC %x; %r:_(s64) = G_SEXT %t", "ANYEXT SEXT_INREG"),
        ("%s = G_LSHR %x, #25; %t:_(s7) = G_TRUNC %s; %r = G_ZEXT %t", "CONSTANT LSHR"),
        ("%s = G_LSHR %x, #24; %t:_(s7) = G_TRUNC %s; %r = G_ZEXT %t", "CONSTANT LSHR CONSTANT AND"),
        ("%s = G_ASHR %x, #25; %t:_(s7) = G_TRUNC %s; %r = G_SEXT %t", "CONSTANT ASHR"),
        ("%s = G_ASHR %x, #24; %t:_(s7) = G_TRUNC %s; %r = G_SEXT %t", "CONSTANT ASHR SEXT_INREG"),
        ("%w:_(s40) = G_SEXT %x; %r:_(s64) = G_ZEXT %w", "SEXT CONSTANT AND"),
        ("%w:_(s40) = G_ZEXT %x; %r:_(s64) = G_SEXT %w", "ZEXT"),
        ("%w:_(s64) = G_SEXT %x; %r:_(s40) = G_TRUNC %w", "SEXT"),
        ("%r = G_SEXT #-3:s5", "CONSTANT"),
        ("%r = G_ZEXT #-3:s5", "CONSTANT"),
        (f"{JOINED}; %r:_(s9) = G_TRUNC %m", "TRUNC"),
        (f"{JOINED}; %a:_(s32), %r:_(s32) = G_UNMERGE_VALUES %m", ""),
        (f"{JOINED}; %r = G_EXTRACT %m, 32", ""),
        (f"{JOINED}; %r:_(s8) = G_EXTRACT %m, 40", "EXTRACT"),
        (f"{JOINED}; %i:_(s64) = G_INSERT %m, %z, 16; %r = G_EXTRACT %i, 16", ""),
        (f"{JOINED}; %v:_(<2 x s32>) = G_BITCAST %m; %a:_(s32), %r:_(s32) = G_UNMERGE_VALUES %v", ""),
        (f"{HALVES} %x; %r = G_MERGE_VALUES %a, %b", ""),
        (f"{HALVES} #305419896; %r:_(s16) = G_SUB %a, %b", "CONSTANT CONSTANT SUB"),
        (f"{BYTES} %x; %r:_(s16) = G_MERGE_VALUES %e, %f", "UNMERGE_VALUES"),
        ("%w:_(s64) = G_SEXT %x; %a:_(s32), %r:_(s32) = G_UNMERGE_VALUES %w", "CONSTANT ASHR"),
        ("%w:_(s64) = G_ZEXT %x; %a:_(s32), %r:_(s32) = G_UNMERGE_VALUES %w", "CONSTANT"),
        (
            "%v:_(<2 x s32>) = G_BUILD_VECTOR %x, %y; %t:_(<2 x s16>) = G_TRUNC %v;"
            "%a:_(s16), %r:_(s16) = G_UNMERGE_VALUES %t",
            "TRUNC",
        ),
    ],
)
def test_pairs_are_combined(code, left):
    assert opcodes(assert_legalizes(code, {}, "s32")) == left


@pytest.mark.parametrize(
    "code",
    [
        f"{HALVES} %x; %r = G_MERGE_VALUES %b, %a",
        f"{BYTES} %x; %r:_(s16) = G_MERGE_VALUES %b, %e",
        f"{JOINED}; %r = G_EXTRACT %m, 16",
        f"{JOINED}; %i:_(s64) = G_INSERT %m, %z, 16; %r = G_EXTRACT %i, 0",
        "%a = G_ADD %x, #0; %b = G_ADD %x, #0; %r = G_XOR %a, %b",
    ],
)
def test_other_code_stays(code):
    before = program(code, "s32")
    assert body(legalized(before, {})) == body(before)


def test_illegal_artifacts_go_without_a_step_of_their_own():
    rules = {"G_ADD G_XOR": fit(32), "G_MERGE_VALUES G_UNMERGE_VALUES": lower}
    code = "%w:_(s64) = G_ZEXT %x; %s:_(s64) = G_XOR %w, #77:s64; %r = G_TRUNC %s"
    assert opcodes(assert_legalizes(code, rules, "s32")) == "CONSTANT XOR"


def test_pairs_are_seen_through_any_number_of_copies():
    copies = "".join(f"%t{number + 1}:_(s7) = COPY %t{number};" for number in range(50))
    after = assert_legalizes(f"%t0:_(s7) = G_TRUNC %x; {copies} %r = G_ANYEXT %t50", {})
    assert "s7" not in after


def test_a_step_is_not_undone():
    rules = {"G_TRUNC": fit(32, index=1)}
    assert opcodes(assert_legalizes("%r:_(s3) = G_TRUNC %x", rules)) == "ANYEXT TRUNC"


def test_a_block_shares_its_new_constants():
    code = "%a = G_UDIV %x, %y; %r = G_UDIV %a, %y"
    after = assert_legalizes(code, {"G_UDIV": fit(16), "G_CONSTANT": only(lower, S32)})
    assert opcodes(after).split().count("CONSTANT") == 1


def _random_chain(random):
    lines, values = [], [("%x", 24), ("%y", 24)]
    for number in range(7):
        name, (source, width) = f"%v{number}", random.choice(values[-3:])
        kind = random.choice(["cast", "merge", "unmerge"])
        counts = [count for count in (2, 3, 4) if width % count == 0]
        if kind == "unmerge" and counts:
            count = random.choice(counts)
            parts = [(f"{name}_{index}", width // count) for index in range(count)]
            lines.append(", ".join(f"{part}:_(s{bits})" for part, bits in parts) + f" = G_UNMERGE_VALUES {source}")
            values += parts
        elif kind == "merge":
            parts = random.choices([value for value, bits in values if bits == width], k=random.choice([2, 3]))
            lines.append(f"{name}:_(s{width * len(parts)}) = G_MERGE_VALUES {', '.join(parts)}")
            values.append((name, width * len(parts)))
        else:
            bits = random.choice([bits for bits in (6, 8, 12, 24, 36, 48) if bits != width])
            opcode = "G_TRUNC" if bits < width else random.choice(["G_ZEXT", "G_SEXT"])
            lines.append(f"{name}:_(s{bits}) = {opcode} {source}")
            values.append((name, bits))
    return "; ".join([*lines, f"%r:_(s{values[-1][1]}) = COPY {values[-1][0]}"])


@pytest.mark.parametrize("seed", range(40))
def test_random_chains_keep_their_value(seed):
    before = program(_random_chain(Random(seed)), "s24")
    assert_refines(before, legalized(before, {}))
