import random

import pytest
from combine_support import assert_fires, assert_refines, assert_stays, combined, program

PAIR = "<2 x s8>"
SCALARS = "%a:_(s8) = COPY $b20; %b:_(s8) = COPY $b21; %i:_(s64) = COPY $x9; %j:_(s64) = COPY $x10; %u = G_IMPLICIT_DEF"
BUILD = "%v = G_BUILD_VECTOR %a, %b"
GET, PUT, SHUFFLE = "G_EXTRACT_VECTOR_ELT", "G_INSERT_VECTOR_ELT", "G_SHUFFLE_VECTOR"
EXTRACTS = f"%e:_(s8) = {GET} %x, #0:s64; %f:_(s8) = {GET} %x, #1:s64"
TRUNCATIONS = "%e:_(s8), %f:_(s8) = G_UNMERGE_VALUES %x; %g:_(s3) = G_TRUNC %e; %h:_(s3) = G_TRUNC %f"


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ("index-out-of-range", f"%r:_(s8) = {GET} %x, #2:s64"),
        ("index-out-of-range", f"%r = {PUT} %x, %a, #-1:s64"),
        ("extract-known-element", f"{BUILD}; %r:_(s8) = {GET} %v, #1:s64"),
        ("extract-known-element", f"%v = {SHUFFLE} %x, %y, shufflemask(3, 0); %r:_(s8) = {GET} %v, #0:s64"),
        ("extract-known-element", f"%v:_(<2 x s4>) = G_BUILD_VECTOR_TRUNC %a, %b; %r:_(s4) = {GET} %v, #1:s64"),
        ("extract-at-any-index", f"%v = {PUT} %x, %a, %i; %r:_(s8) = {GET} %v, %i"),
        ("extract-at-any-index", f"%v = G_BUILD_VECTOR %a, %a; %r:_(s8) = {GET} %v, %i"),
        ("insert-changes-nothing", f"%e:_(s8) = {GET} %x, %i; %r = {PUT} %x, %e, %i"),
        ("inserts-to-build", f"%v = {PUT} %x, %a, #1:s64; %r = {PUT} %v, %b, #0:s64"),
        ("insert-overwritten", f"%v = {PUT} %x, %a, %i; %r = {PUT} %v, %b, %i"),
        ("build-of-extracts", f"{EXTRACTS}; %r = G_BUILD_VECTOR %e, %f"),
        ("build-of-truncations", f"{TRUNCATIONS}; %r:_(<2 x s3>) = G_BUILD_VECTOR %g, %h"),
        ("concatenate-builds", f"{BUILD}; %r:_(<4 x s8>) = G_CONCAT_VECTORS %v, %u"),
        ("shuffle-to-build", f"{BUILD}; %r = {SHUFFLE} %v, %u, shufflemask(1, 0)"),
        ("shuffle-to-concatenation", f"%r:_(<4 x s8>) = {SHUFFLE} %x, %y, shufflemask(2, undef, 0, 1)"),
        ("shuffle-to-concatenation", f"%r = {SHUFFLE} %x, %y, shufflemask(2, 3)"),
        ("shuffle-one-source", f"%r = {SHUFFLE} %x, %y, shufflemask(3, 2)"),
        ("shuffle-one-source", f"%r = {SHUFFLE} %x, %x, shufflemask(3, 0)"),
    ],
)
def test_fires(rule, code):
    assert_fires(rule, f"{SCALARS}; {code}", PAIR)


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ("index-out-of-range", f"%v:_(<vscale x 2 x s8>) = COPY $z0; %r:_(s8) = {GET} %v, #2:s64"),
        ("extract-known-element", f"%v = {PUT} %x, %a, %i; %r:_(s8) = {GET} %v, #0:s64"),
        ("extract-at-any-index", f"%v = {PUT} %x, %a, %i; %r:_(s8) = {GET} %v, %j"),
        ("insert-changes-nothing", f"%r = {PUT} %x, %a, #0:s64"),
        ("inserts-to-build", f"%r = {PUT} %x, %a, #0:s64"),
        ("insert-overwritten", f"%v = {PUT} %x, %a, %i; %r = {PUT} %v, %b, %j"),
        ("build-of-extracts", f"{EXTRACTS}; %r = G_BUILD_VECTOR %f, %e"),
        ("build-of-truncations", f"{TRUNCATIONS}; %r:_(<2 x s3>) = G_BUILD_VECTOR %h, %g"),
        ("concatenate-builds", f"{BUILD}; %r:_(<4 x s8>) = G_CONCAT_VECTORS %v, %x"),
        ("shuffle-to-build", f"{BUILD}; %r = {SHUFFLE} %v, %x, shufflemask(1, 2)"),
        ("shuffle-to-concatenation", f"%r = {SHUFFLE} %x, %u, shufflemask(0, 3)"),
        ("shuffle-one-source", f"%r = {SHUFFLE} %x, %y, shufflemask(1, 2)"),
    ],
)
def test_stays(rule, code):
    assert_stays(rule, f"{SCALARS}; {code}", PAIR)


@pytest.mark.parametrize("seed", range(20))
def test_random_chains_keep_their_elements(seed):
    pick = random.Random(seed).choice
    vectors, scalars, lines = ["%x", "%y"], ["%a", "%b"], [SCALARS]
    for step in range(5):
        mask = ", ".join(pick("0123") for _ in range(2))
        lines.append(f"%s{step}:_(s8) = {GET} {pick(vectors[-2:])}, #{pick('01')}:s64")
        scalars.append(f"%s{step}")
        operations = [
            f"G_BUILD_VECTOR {pick(scalars)}, {pick(scalars)}",
            f"{PUT} {vectors[-1]}, {pick(scalars)}, #{pick('01')}:s64",
            f"{SHUFFLE} {vectors[-1]}, {pick(vectors)}, shufflemask({mask})",
        ]
        vectors.append("%r" if step == 4 else f"%v{step}")
        lines.append(f"{vectors[-1]} = {pick(operations)}")
    before = program(";".join(lines), PAIR)
    assert_refines(before, combined(before)[0])
