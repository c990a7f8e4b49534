"""Random chains of casts, shifts, masks and selects keep their meaning."""

import random
import re

import pytest
from combine_support import assert_refines, combined, program

WIDTHS = (3, 8, 16)
BINARY = ("G_AND", "G_OR", "G_XOR", "G_ADD", "nsw G_ADD", "G_SUB", "G_SMIN", "G_UMAX")
SHIFTS = ("G_SHL", "nuw G_SHL", "nsw G_SHL", "G_LSHR", "exact G_LSHR", "G_ASHR", "G_ROTL")


def chain(rng):
    values, lines = [("%x", 8), ("%y", 8)], []
    for number in range(5):
        last, width = values[-1] if rng.random() < 0.8 else rng.choice(values)

        def constant(width=width):
            return f"#{rng.choice([0, 1, -1, 2, -4, rng.randrange(-4, 4), (1 << min(8, width - 1)) - 1])}:s{width}"

        name, kind = f"%v{number}", rng.randrange(8)
        if kind < 3:
            old, width = width, rng.choice([other for other in WIDTHS if other != width])
            casts = ["G_TRUNC", "G_TRUNC", "nuw G_TRUNC", "nsw G_TRUNC"] if width < old else ["G_ZEXT", "G_SEXT"]
            text = f"{rng.choice(casts)} {last}"
        elif kind < 5:
            text = f"{rng.choice(SHIFTS)} {last}, #{rng.choice([1, 2, width - 1])}:s{width}"
        elif kind == 5:
            other = rng.choice([constant(), rng.choice([value for value, own in values if own == width])])
            text = f"{rng.choice(BINARY)} {last}, {other}"
        elif kind == 6:
            text = f"G_SEXT_INREG {last}, {rng.randrange(1, width)}"
        else:
            lines.append(f"%t{number}:_(s1) = G_ICMP intpred({rng.choice(['slt', 'ugt', 'ne'])}), {last}, {constant()}")
            text = f"G_SELECT %t{number}, {rng.choice([last, constant()])}, {constant()}"
        lines.append(f"{name}:_(s{width}) = {text}")
        values.append((name, width))
    return "; ".join(lines).replace(name, "%r")


def check(seed, triple):
    before = program(chain(random.Random(seed)))
    if triple == "riscv64":
        on_riscv = re.sub(r"\$q(\d)", r"$x1\1", before).replace("RET_ReallyLR", "PseudoRET")
        after = combined(on_riscv, triple=triple)[0]
        after = re.sub(r"\$x1(\d)", r"$q\1", after).replace("PseudoRET", "RET_ReallyLR")
    else:
        after = combined(before)[0]
    assert_refines(before, after)


@pytest.mark.parametrize("triple", ["aarch64", "riscv64"])
def test_random_chains_keep_their_meaning(triple):
    for seed in range(15):
        check(seed, triple)
