import pytest
from combine_support import assert_fires, assert_stays, combined, program

PAIR = "%m:_(s16) = G_MERGE_VALUES %x, %y"
FOUR = "%m:_(s32) = G_MERGE_VALUES %x, %y, %z, %x"
SPLIT = "%a:_(s8), %b:_(s8) = G_UNMERGE_VALUES %m; %r = G_SUB %a, %b"
BITCAST = f"%v:_(<2 x s8>) = G_BUILD_VECTOR %x, %y; %m:_(s16) = G_BITCAST %v; {SPLIT}"
HALVES = "%a:_(s4), %b:_(s4) = G_UNMERGE_VALUES %x"
CAST_VECTOR = (
    "%v:_(<2 x s8>) = G_BUILD_VECTOR %x, %y; %w:_(<2 x s9>) = G_SEXT %v;"
    "%a:_(s9), %b:_(s9) = G_UNMERGE_VALUES %w; %r:_(s9) = G_SUB %a, %b"
)


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ("unmerge-of-merge", f"{PAIR}; {SPLIT}"),
        ("unmerge-of-merge", f"{FOUR}; %a:_(s16), %b:_(s16) = G_UNMERGE_VALUES %m; %r:_(s16) = G_SUB %a, %b"),
        (
            "unmerge-of-merge",
            f"{PAIR}; %a:_(s4), %b:_(s4), %e:_(s4), %f:_(s4) = G_UNMERGE_VALUES %m; %r:_(s4) = G_SUB %b, %e",
        ),
        ("unmerge-of-bitcast", BITCAST),
        ("unmerge-of-constant", SPLIT.replace("%m", "#4660:s16")),
        ("undefined-pieces", f"%m:_(s16) = G_IMPLICIT_DEF; {SPLIT}"),
        ("unmerge-of-extension", f"%m:_(s16) = G_ZEXT %x; {SPLIT}"),
        ("unmerge-of-extension", f"%m:_(s16) = G_ZEXT %c; {SPLIT}"),
        ("unmerge-of-cast-vector", CAST_VECTOR),
        ("unmerge-lowest-part", "%r:_(s4), %b:_(s4) = G_UNMERGE_VALUES %x"),
        ("merge-of-unmerge", f"{HALVES}; %r = G_MERGE_VALUES %a, %b"),
        ("merge-of-constants", "%r:_(s16) = G_MERGE_VALUES #-2, #3"),
        ("truncate-merge", f"{PAIR}; %r:_(s5) = G_TRUNC %m"),
        ("truncate-merge", f"{FOUR}; %r:_(s16) = G_TRUNC %m"),
        ("extract-of-merge", f"{PAIR}; %r = G_EXTRACT %m, 8"),
        ("bitcast-of-bitcast", "%v:_(<2 x s4>) = G_BITCAST %x; %r = G_BITCAST %v"),
        ("bitcast-of-bitcast", "%v:_(<2 x s4>) = G_BITCAST %x; %r:_(<4 x s2>) = G_BITCAST %v"),
    ],
)
def test_fires(rule, code):
    assert_fires(rule, code)


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        (
            "unmerge-of-merge",
            "%m:_(s24) = G_MERGE_VALUES %x, %y, %z; %a:_(s12), %r:_(s12) = G_UNMERGE_VALUES %m",
        ),
        ("unmerge-of-constant", "%a:_(s4), %r:_(s4) = G_UNMERGE_VALUES %x"),
        ("undefined-pieces", "%u = G_IMPLICIT_DEF; %r:_(s16) = G_MERGE_VALUES %u, %x"),
        ("unmerge-of-extension", f"%m:_(s16) = G_SEXT %x; {SPLIT}"),
        ("unmerge-of-extension", "%m:_(s12) = G_ZEXT %x; %a:_(s6), %r:_(s6) = G_UNMERGE_VALUES %m"),
        ("unmerge-of-cast-vector", f"{CAST_VECTOR}; G_STORE %w, %p :: (store (<2 x s9>))"),
        ("unmerge-lowest-part", "%a:_(s4), %r:_(s4) = G_UNMERGE_VALUES %x"),
        ("merge-of-unmerge", f"{HALVES}; %r = G_MERGE_VALUES %b, %a"),
        ("merge-of-constants", "%r:_(s16) = G_MERGE_VALUES #1, %x"),
        ("truncate-merge", f"{PAIR}; %r:_(s9) = G_TRUNC %m"),
        ("extract-of-merge", f"{PAIR}; %r = G_EXTRACT %m, 4"),
        ("bitcast-of-bitcast", "%r:_(<2 x s4>) = G_BITCAST %x"),
    ],
)
def test_stays(rule, code):
    assert_stays(rule, code)


def test_a_bitcast_is_not_looked_through_on_a_big_endian_target():
    assert "unmerge-of-bitcast" not in combined(program(BITCAST), triple="aarch64_be")[1]
