"""What makes `combine` fast changes no result: rules that are skipped, and known bits that are kept."""

import random

import pytest
from combine_support import TARGET, combined, program
from support import parse_function

from mirtool.analysis.bits import BitQueries, ToldBitQueries
from mirtool.analysis.bits.domain import Bits
from mirtool.analysis.bits.transfer import Transfer
from mirtool.ir import TypedInt
from mirtool.transform.combiner import Combiner
from mirtool.transform.rewrite import Rules

BINARY = [*["ADD", "SUB", "AND", "OR", "XOR"] * 2, "MUL", "SHL", "LSHR", "ASHR", "UMIN", "UDIV", "ROTL"]


def random_code(rng):
    values, lines = ["%x", "%y"], []

    def operand():
        return f"#{rng.choice([0, 1, -1, 3, 4, 15])}" if rng.random() < 0.3 else rng.choice(values[-3:])

    for number in range(8):
        name, helper, kind = f"%v{number}", f"%t{number}", rng.randrange(12)
        if kind == 0:
            lines.append(f"{helper}:_(s4) = {rng.choice(['', 'nuw', 'nsw'])} G_TRUNC {operand()}")
            text = f"G_{rng.choice(['Z', 'S', 'ANY'])}EXT {helper}"
        elif kind == 1:
            predicate = rng.choice(["eq", "ne", "ult", "sgt"])
            lines.append(f"{helper}:_(s1) = G_ICMP intpred({predicate}), {operand()}, {operand()}")
            text = f"G_SELECT {helper}, {operand()}, {operand()}"
        elif kind == 2:
            text = f"G_{rng.choice(['SEXT_INREG', 'ASSERT_SEXT', 'ASSERT_ZEXT', 'ASSERT_ALIGN'])} {operand()}, 4"
        elif kind == 3:
            text = rng.choice([f"COPY {operand()}", f"G_FREEZE {operand()}", "G_IMPLICIT_DEF"])
        elif kind == 4:
            text = f"G_{rng.choice(['', 'ZEXT', 'SEXT'])}LOAD %p :: (load (s4))"
        else:
            text = f"G_{rng.choice(BINARY)} {operand()}, {operand()}"
        lines.append(f"{name} = {text}")
        values.append(name)
    return program("; ".join(lines).replace(name, "%r"))


@pytest.fixture(scope="module")
def cases():
    texts = [random_code(random.Random(seed)) for seed in range(60)]
    return {text: combined(text) for text in texts}


def test_rules_without_hope_would_not_have_fired(cases, monkeypatch):
    monkeypatch.setattr(Rules, "hopeful", lambda rules, info, makers: rules[info])
    assert len(set().union(*(fired for _, fired in cases.values()))) > 20
    for text, result in cases.items():
        assert combined(text) == result


def test_kept_bits_are_never_stale(cases, monkeypatch):
    """A rewrite may give a value to what was poison, and then the old facts are false."""
    monkeypatch.setattr("mirtool.analysis.bits.queries._DEPTH", 50)
    monkeypatch.setattr("mirtool.analysis.bits.queries._ANY_DEPTH", 51)
    replace, compared = Combiner.replace, []

    def checked(at, inst, values):
        replace(at, inst, values)
        fresh = BitQueries(at.function)
        for name in at.registers.names():
            assert (at.bits(name), at.sign_bits(name)) == (fresh.known(name), fresh.sign_bits(name))
            compared.append(name)

    monkeypatch.setattr(Combiner, "replace", checked)
    for text in cases:
        combined(text)
    assert len(compared) > 500


def test_forgetting_reaches_the_readers_of_readers():
    function = parse_function(program("%m = G_CONSTANT i8 3; %a = G_AND %x, %m; %r = G_SHL %a, #1"), **TARGET)
    queries = ToldBitQueries(function)
    assert queries.known("%r").possible == 6
    queries.forget(["%m"])
    function.registers.definition("%m").set_operand(1, TypedInt(8, 7))
    assert queries.known("%r").possible == 14


def test_the_short_transfer_agrees_with_the_semantics(cases):
    rng, compared = random.Random(0), 0
    for text in cases:
        function = parse_function(text, **TARGET)
        known = {
            name: Bits.of(rng.getrandbits(64), function.bits(type)).keeping(rng.getrandbits(64)).held_in(name)
            for name, type in function.registers.types.items()
        }
        state = Transfer(function, known.get)
        for inst in function.instructions():
            if (short := state.scalar_result(inst)) is not None:
                name = inst.reg(0).name
                state.run(inst)
                assert short.held_in(name).cell() == state.written.get(name, Bits(short.bits)).held_in(name).cell()
                compared += 1
    assert compared > 500
