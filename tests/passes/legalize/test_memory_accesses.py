"""Loads and stores keep their bytes through each step."""

import pytest
from combine_support import TARGET, program
from legalize_support import assert_legalizes, legalized
from support import function_text, parse_function, run_passes

from mirtool.checks.equivalence import compare
from mirtool.errors import MirError
from mirtool.ir import Scalar, Vector
from mirtool.transform.policy import S32, Action, Step, fit, lower, split, when

ACCESSES = "G_LOAD G_SEXTLOAD G_ZEXTLOAD G_STORE"


def is_awkward(query):
    access = query.accesses[0]
    return access.bits < 8 or access.bits.bit_count() > 1 or access.bits > 8 * access.alignment


WORDS = {ACCESSES: [fit(32), when(is_awkward, lower)]}


def load(type, opcode="G_LOAD", stored=None, align=4):
    return f"%r:_({type}) = {opcode} %p :: (load ({stored or type}), align {align})"


def store(type, stored=None, align=4):
    return f"%v:_({type}) = G_LOAD %q :: (load ({type})); G_STORE %v, %p :: (store ({stored or type}), align {align})"


@pytest.mark.parametrize(("bits", "align"), [(1, 1), (13, 2), (24, 4), (32, 1), (56, 2), (65, 4), (96, 4)])
def test_scalars_go_in_aligned_words(bits, align):
    type = f"s{bits}"
    for code in (
        load(type, align=align),
        load("s128", "G_SEXTLOAD", type, align),
        load(f"s{bits + 3}", "G_ZEXTLOAD", type, align),
        store(type, align=align),
        store("s128", type, align),
    ):
        assert_legalizes(code, WORDS, proved=False)


@pytest.mark.parametrize("opcode", ["G_LOAD", "G_SEXTLOAD", "G_ZEXTLOAD"])
def test_an_extending_load_becomes_a_load_and_an_extension(opcode):
    extends = when(lambda query: query.bits() > query.accesses[0].bits, lower)
    after = assert_legalizes(
        f"{load('s32', opcode, 's16')}".replace("%r", "%v") + "; %r:_(s16) = G_TRUNC %v", {ACCESSES: extends}
    )
    assert "(s16) = G_LOAD" in after


@pytest.mark.parametrize("type", ["<3 x s16>", "<5 x s8>", "<4 x s32>", "<3 x p0>", "<8 x s1>", "<4 x s6>"])
@pytest.mark.parametrize("count", [1, 2])
def test_vectors_go_in_parts(type, count):
    assert_legalizes(store(type), {ACCESSES: split(count)}, proved=False)


@pytest.mark.parametrize(("type", "other"), [("<4 x s8>", S32), ("p0", Vector(2, S32)), ("<2 x p0>", Scalar(128))])
def test_an_access_changes_its_type(type, other):
    def cast(query):
        return None if query.types[0] == other else Step(Action.BITCAST, 0, other)

    assert_legalizes(store(type), {ACCESSES: cast}, proved=False)


@pytest.mark.parametrize(("access", "grows"), [("load", True), ("volatile load", False)])
@pytest.mark.parametrize("align", [4, 16])
def test_a_load_grows_only_within_its_alignment(access, grows, align):
    pad = when(lambda query: query.types[0] == Vector(3, S32), lambda query: Step(Action.PAD, 0, Vector(4, S32)))
    code = f"%r:_(<3 x s32>) = G_LOAD %p :: ({access} (<3 x s32>), align {align})"
    assert ("load (<4 x s32>)" in legalized(program(code), {"G_LOAD": pad})) == (grows and align == 16)


@pytest.mark.parametrize("code", [load("s64", align=8), load("s32", align=1), "G_STORE #1:s64, %p :: (store (s64))"])
def test_an_atomic_access_is_never_divided(code):
    with pytest.raises(MirError, match="cannot legalize"):
        legalized(program(code.replace("(load", "(load acquire").replace("(store", "(store release")), WORDS)


def test_parts_of_an_access_agree_at_the_end_of_the_address_space():
    code = f"%p:_(p0) = G_INTTOPTR #-4:s64; {store('s64')}; {load('s64')}"
    before = program(code)
    old, new = (parse_function(text, **TARGET) for text in (before, legalized(before, WORDS)))
    assert compare(old, new, proof_seconds=0).kind == "tested"


def test_riscv_truncates_a_float_before_it_stores_a_byte_of_it():
    body = ["bb.0:", "%p:_(p0) = COPY $x10", "%x:_(s64) = COPY $f10_d", "G_STORE %x, %p :: (store (s64), align 1)"]
    after = "".join(run_passes(function_text([*body, "PseudoRET"]), "legalize", triple="riscv64").pieces())
    assert after.count("(store (s8)") == 8
    assert "G_STORE %x" not in after
