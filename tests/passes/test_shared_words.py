"""Poison in one element or part never reaches another that shares its word."""

import re

import pytest
from support import function_text, interpret, optimize

GPU = [f"$vgpr{n}" for n in range(4)], "$vgpr0_vgpr1", "SI_RETURN"
TARGETS = {
    "gfx803": ({"cpu": "gfx803"}, 32, *GPU),
    "gfx90a": ({"cpu": "gfx90a"}, 32, *GPU),
    "uniform": ({"cpu": "gfx90a"}, 32, [f"$sgpr{n}" for n in range(4, 8)], "$vgpr0_vgpr1", "SI_RETURN"),
    "riscv64": ({"triple": "riscv64", "features": "+m"}, 64, ["$x10", "$x11", "$x12", "$x13"], "$x14", "PseudoRET"),
}
SHAPES = [(2, 16), (3, 16), (4, 16), (2, 8), (3, 8), (4, 8)]
# Each makes %e, which is not poison. %bad is, and is the last element of %v.
FIRST = "; %e:_(ELEMENT) = G_EXTRACT_VECTOR_ELT %w, %zero"
SECOND = "; %one:_(sWORD) = G_CONSTANT iWORD 1; %e:_(ELEMENT) = G_EXTRACT_VECTOR_ELT %w, %one"
SPOIL = "G_STORE %bad, %p :: (store (ELEMENT), addrspace SPACE);"
RELOAD = "; %e:_(ELEMENT) = G_LOAD %p :: (volatile load (ELEMENT), addrspace SPACE)"
CASES = {
    "extract": "%w:_(VECTOR) = COPY %v" + FIRST,
    "shift": "%u:_(VECTOR) = G_SUB %v, %v; %w:_(VECTOR) = G_LSHR %good, %u" + FIRST,
    "logic": "%w:_(VECTOR) = G_XOR %v, %good" + FIRST,
    "add": "%w:_(VECTOR) = G_ADD %v, %good" + FIRST,
    "select": "%c:_(s1) = G_TRUNC %i2; %w:_(VECTOR) = G_SELECT %c, %v, %good" + FIRST,
    "freeze": "%w:_(VECTOR) = G_FREEZE %v" + FIRST,
    "any-index": "%u:_(VECTOR) = G_XOR %v, %good; %e:_(ELEMENT) = G_EXTRACT_VECTOR_ELT %u, %index",
    "insert": "%u:_(VECTOR) = G_INSERT_VECTOR_ELT %good, %bad, %index; %w:_(VECTOR) = G_XOR %u, %good" + SECOND,
    "truncate": "%u:_(VECTOR) = G_XOR %v, %good; %n:_(WHOLE) = G_BITCAST %u; %e:_(ELEMENT) = G_TRUNC %n",
    "merge": "%n:_(WHOLE) = G_MERGE_VALUES PARTS; %e:_(ELEMENT) = G_EXTRACT %n, 0",
    "store": "G_STORE %v, %p :: (store (VECTOR), align 8, addrspace SPACE)" + RELOAD,
    "misaligned": "G_STORE %v, %p :: (store (VECTOR), align 1, addrspace SPACE)" + RELOAD,
    "reload": SPOIL + "%w:_(VECTOR) = G_LOAD %p :: (load (VECTOR), align 8, addrspace SPACE)" + SECOND,
    "reload-misaligned": SPOIL + "%w:_(VECTOR) = G_LOAD %p :: (load (VECTOR), align 1, addrspace SPACE)" + SECOND,
}


def program(target, case, count, bits, maker="G_LSHR"):
    _, word, inputs, pointer, leave = TARGETS[target]
    result = "$x10" if word == 64 else "$vgpr0"
    code = f"""liveins: {", ".join(inputs)}{f", {pointer}" * (pointer[:6] not in inputs)};
        {";".join(f"%i{n}:_(sWORD) = COPY {name}" for n, name in enumerate(inputs))};
        %p:_(pSPACE) = COPY {pointer}; %zero:_(sWORD) = G_CONSTANT iWORD 0; %index:_(sWORD) = COPY %i1;
        %a:_(ELEMENT) = G_TRUNC %i2; %b:_(ELEMENT) = G_TRUNC %i3; %bad:_(ELEMENT) = {maker} %a, %b;
        %v:_(VECTOR) = G_BUILD_VECTOR PARTS; %good:_(VECTOR) = G_BUILD_VECTOR {", ".join(["%b"] * count)};
        {CASES[case]}; %r:_(sWORD) = G_ZEXT %e; {result} = COPY %r; {leave} implicit {result}"""
    words = {"VECTOR": f"<{count} x s{bits}>", "ELEMENT": f"s{bits}", "WHOLE": f"s{count * bits}", "WORD": word}
    for key, value in {**words, "PARTS": "%a, " * (count - 1) + "%bad", "SPACE": int(word == 32)}.items():
        code = re.sub(rf"(?<!_){key}", str(value), code)
    return function_text([line.strip() for line in code.split(";")])


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("target", TARGETS)
def test_each_pass_keeps_poison_in_its_place(target, case):
    flags, word, inputs, *_ = TARGETS[target]
    given = {"$x14": 0x1000, "$vgpr0": 0x1000, "$vgpr1": 0} | dict(zip(inputs[1:], (0, 0x65, 0x42), strict=True))

    def result(text):
        found = interpret(text, given, **flags).get("$x10" if word == 64 else "$vgpr0", word)
        return None if found.is_poison().lane(0) else found.lane(0)

    for shape in SHAPES if target in ("gfx90a", "riscv64") else SHAPES[:3:2]:
        before = program(target, case, *shape)
        expected = result(before)
        assert expected is not None
        for passes in ("combine,bit-simplify", "legalize", "legalize,combine,regbank-select"):
            after = optimize(before, passes, **flags)
            assert result(after) == expected, f"{shape} {passes}\n{after}"


@pytest.mark.parametrize("case", ["logic", "add", "truncate", "store", "reload"])
@pytest.mark.parametrize("target", ["gfx803", "gfx90a", "uniform"])
def test_nothing_is_frozen_where_nothing_is_poison(target, case):
    for shape in [(2, 16), (4, 16), (4, 8)]:
        text = program(target, case, *shape, maker="G_ADD")
        assert "G_FREEZE" not in optimize(text, "legalize,regbank-select", **TARGETS[target][0])
