"""Extending loads, merged accesses and inlined block moves."""

import re

import pytest
from combine_support import assert_refines, combined, program


def loaded(bits, rest, kind=""):
    return f"%a:_(s{bits}) = G_LOAD %p :: ({kind} load (s{bits})); {rest}"


def byte_loads(shifts, between="", kind=""):
    lines = []
    for n, shift in enumerate(shifts):
        lines += [
            f"%at{n}:_(p0) = G_PTR_ADD %p, #{n}:s64",
            f"%byte{n}:_(s8) = G_LOAD %at{n} :: ({kind} load (s8))",
            f"%wide{n} = G_ZEXT %byte{n}",
            f"%part{n} = G_SHL %wide{n}, #{shift}",
            f"%all{n} = G_OR %all{n - 1}, %part{n}" if n else "%all0 = COPY %part0",
            *[between] * bool(between and not n),
        ]
    return "; ".join([*lines, f"%r = COPY %all{len(shifts) - 1}"])


def byte_stores(shifts, between="", kind=""):
    lines = ["%w = COPY $w3"]
    for n, shift in enumerate(shifts):
        lines += [
            f"%at{n}:_(p0) = G_PTR_ADD %p, #{n}:s64",
            f"%part{n} = G_LSHR %w, #{shift}",
            f"%byte{n}:_(s8) = G_TRUNC %part{n}",
            f"G_STORE %byte{n}, %at{n} :: ({kind} store (s8))",
            *[between] * bool(between and not n),
        ]
    return "; ".join(lines)


def copy(opcode, length, kind="", align=1):
    tail = "" if opcode == "G_MEMCPY_INLINE" else ", 0"
    return f"{opcode} %p, %q, #{length}:s64{tail} :: ({kind} store (s8), align {align}), (load (s8), align {align})"


def fill(byte, length):
    return f"%b:_(s8) = COPY $b3; G_MEMSET %p, {byte}, #{length}:s64, 0 :: (store (s8))"


CLOBBER = "G_STORE #1:s8, %q :: (store (s8))"
FIRES = [
    ("extending-load", loaded(8, f"{CLOBBER}; %r = G_SEXT %a")),
    ("extending-load", loaded(16, "%r = G_ZEXT %a")),
    ("shared-extending-load", loaded(8, "%r = G_ZEXT %a", "volatile")),
    ("shared-extending-load", loaded(8, "%s = G_SEXT %a; %u = G_ZEXT %a; %r = G_MUL %s, %u")),
    ("masked-load", loaded(32, f"{CLOBBER}; %r = G_AND %a, #255")),
    ("sign-extended-load", loaded(32, "%r = G_SEXT_INREG %a, 16")),
    ("truncated-load", loaded(64, "%r = G_TRUNC %a")),
    *(("merged-loads", byte_loads(shifts)) for shifts in [(0, 8, 16, 24), (24, 16, 8, 0), (8, 16), (8, 0)]),
    *(("merged-stores", byte_stores(shifts)) for shifts in [(0, 8, 16, 24), (24, 16, 8, 0), (8, 16)]),
    *(("inline-copy", copy(op, n)) for op in ["G_MEMCPY", "G_MEMMOVE", "G_MEMCPY_INLINE"] for n in (0, 7)),
    ("inline-copy", copy("G_MEMMOVE", 23)),
    *(("inline-fill", fill(byte, length)) for byte in ["%b", "#-86:s8"] for length in (3, 15, 36)),
]
STAYS = [
    ("G_SEXTLOAD", "%a:_(s8) = G_LOAD %p :: (load seq_cst (s8)); %r = G_SEXT %a"),
    ("G_ZEXTLOAD", loaded(32, "%r = G_AND %a, #255", "volatile")),
    ("G_ZEXTLOAD", loaded(32, "%r = G_AND %a, #127")),
    ("G_SEXTLOAD", loaded(32, "%r = G_SEXT_INREG %a, 8; $w5 = COPY %a")),
    ("load (s32)", loaded(64, "%r = G_TRUNC %a", "volatile")),
    ("(s16)", byte_loads((0, 8), CLOBBER)),
    ("(s16)", byte_loads((0, 8), kind="volatile")),
    ("(s16)", byte_loads((0, 9))),
    ("load (s32)", byte_loads((0, 16, 8, 24))),
    ("(s16)", byte_stores((0, 8), CLOBBER)),
    ("(s16)", byte_stores((0, 8), "%r = G_LOAD %q :: (load (s32))")),
    ("(s16)", byte_stores((0, 8), kind="volatile")),
    ("G_STORE", copy("G_MEMCPY", 8, "volatile")),
    ("G_STORE", copy("G_MEMCPY", 2**40)),
    ("G_STORE", fill("%b", 1000)),
]


@pytest.mark.parametrize(("rule", "code"), FIRES)
def test_fires(rule, code):
    before = program(code, "s32")
    after, fired = combined(before)
    assert rule in fired, after
    assert_refines(before, after, ("proved", "tested"))


@pytest.mark.parametrize(("absent", "code"), STAYS)
def test_stays(absent, code):
    assert absent not in combined(program(code, "s32"))[0]


@pytest.mark.parametrize("code", [loaded(32, "%r = G_AND %a, #255"), byte_loads((0, 8)), byte_stores((0, 8))])
def test_big_endian_accesses_keep_their_sizes(code):
    before = program(code, "s32")
    after, _ = combined(before, triple="aarch64_be")
    assert re.findall(r"\(s\d+\)\)", after) == re.findall(r"\(s\d+\)\)", before)


def test_strict_alignment():
    def accesses(code):
        after, _ = combined(program(code, "s32"), triple="aarch64", features="+strict-align")
        return re.findall(r"\((?:load|store) (.*)\)", after)

    assert accesses(byte_loads((0, 8))) == ["(s8)"] * 2
    assert accesses(copy("G_MEMCPY", 7, align=4)) == ["(s32)"] * 2 + ["(s16), align 4"] * 2 + ["(s8), align 2"] * 2


def test_a_piece_names_its_place():
    code = "G_MEMSET %p, #0:s8, #12:s64, 0 :: (store (s8) into @g + 8, align 8, basealign 16)"
    after, _ = combined(program(code))
    assert re.findall(":: (.*)", after) == [
        "(store (s64) into @g + 8, basealign 16)",
        "(store (s32) into @g + 16, align 16)",
    ]
