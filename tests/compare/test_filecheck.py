"""CHECK lines mean what they mean to LLVM's FileCheck."""

import subprocess
from random import Random

import pytest
from support import needs

from mirtool.compare.golden.matching import mismatch
from mirtool.compare.golden.run_lines import parse_command

OUTPUT = "name: f\n  %1 = ADD %0, 12\n  %2 = ADD %1,\t13\n\n  ab [x] {y} é\nname: g\n  %3 = MUL %2, ff\n  RET d\n"
PASSING = [
    "CHECK: ADD\nCHECK-SAME: 12\nCHECK-NEXT: ADD %1, 13\nCHECK-EMPTY:",
    "CHECK: [[R:%[0-9]+]] = ADD\nCHECK: ADD [[R]]",
    "CHECK: %0, [[#N:]]\nCHECK: , [[#N+1]]\nCHECK: %2, [[#%x,H:]]",
    "CHECK-DAG: MUL\nCHECK-DAG: ADD\nCHECK-DAG: ADD\nCHECK-NOT: ADD",
    "CHECK-LABEL: name: f\nCHECK-NOT: MUL\nCHECK-LABEL: name: g",
    "CHECK-COUNT-2: ADD\nCOM: CHECK: absent\nMY-CHECK: absent\nCHECK-OTHER: absent",
    r"CHECK: RET {{\d}}",
    "CHECK{LITERAL}: [x] {y}\nCHECK-SAME: {{^ ..$}}",
]
FAILING = [
    *(f"CHECK: name\n{name}: ADD" for name in ["CHECK_NEXT", "CHECK-NEXT-NOT", "CHECK-NOT-DAG", "CHECK_COUNT-2"]),
    *(f"CHECK: name\n{name}: ADD" for name in ["CHECK-COUNT-0", "CHECK-COUNT-x", "CHECK-COUNT-3", "CHECK-EMPTY"]),
    *(f"{before}CHECK-{kind}: name" for kind in ["SAME", "NEXT"] for before in ["", "CHECK-NOT: absent\n"]),
    *(
        f"CHECK: %{{{{{regex}}}}}"
        for regex in [r"\d", r"\w", r"[\d]", "(?:1)", "1*?", "(1|)", "", "1{2,1}", "[[:no:]]"]
    ),
    "CHECK:",
    "CHECK: ADD\nCHECK-NOT: [[UNDEFINED]]",
    "CHECK-LABEL: [[N:name]]",
    "CHECK-DAG: MUL\nCHECK-DAG: MUL",
    "CHECK: {{a|ab}} \nCHECK: {{a|ab}}\nCHECK-SAME: b",
    "CHECK: 12{{[^x]+}}13",
    "CHECK: [[R:%[0-9]]] = ADD [[R]]",
    "CHECK-LABEL: name: f\nCHECK: MUL\nCHECK-LABEL: name: g",
]
KINDS = [""] * 8 + ["-NEXT", "-SAME", "-NOT", "-DAG", "-DAG"] * 2 + ["-LABEL", "-COUNT-2", "{LITERAL}"]
ODD_KINDS = ["_NEXT", "-NEXT-NOT", "-NXT", " ", "-COUNT-", "-DAG-NEXT", "-NOT{LITERAL}", "{LIT}", "-EMPTY", "_"]
WORDS = ["name", "ADD", "ADD", "%", "%1", "=", "1", "a", "MUL", "RET", ", ", " ", "[x]", "{y}", "é", "b", "2"]
BLOCKS = ["[[V:%[0-9]]]", "[[V]]", "[[V:.*]]", "[[#N:]]", "[[#N+1]]", "[[#]]", "[[#%x,N:]]", "[[@LINE]]", "[[", "{{"]
ATOMS = [*".ab1^$|()*+?{}[]-", r"\d", r"\.", r"\[", "[0-9]", "[^a]", "[]x]", "[[:space:]]", "{1,2}", "a|ab", ".*", "AD"]


def passes(checks, flags=""):
    command = parse_command(f"mirtool opt %s | FileCheck %s {flags}", "test")
    return not mismatch(command.filecheck, "test", checks + "\n", OUTPUT)


def passes_filecheck(path, checks, flags=""):
    path.write_text(checks + "\n", encoding="utf-8")
    done = subprocess.run(["FileCheck-22", path, *flags.split()], input=OUTPUT.encode(), capture_output=True)
    return done.returncode == 0


def random_checks(chance):
    def piece():
        regex = "{{" + "".join(chance.choices(ATOMS, k=chance.randint(1, 3))) + "}}"
        return chance.choice([*chance.choices(WORDS, k=5), regex, regex, chance.choice(BLOCKS)])

    def line():
        if chance.random() < 0.04:
            return "CHECK-EMPTY:"
        kind = chance.choice(ODD_KINDS if chance.random() < 0.05 else KINDS)
        lead = chance.choice(["; "] * 20 + ["COM: ", "x", "0", "é", "TRUNC: "])
        return f"{lead}CHECK{kind}: {''.join(piece() for _ in range(chance.choice([1, 1, 1, 2])))}"

    flags = chance.choice([""] * 6 + ["-DV=%1"] * 3 + ["--match-full-lines"])
    return "\n".join(line() for _ in range(chance.randint(1, 4))), flags


@pytest.mark.parametrize("checks", PASSING + FAILING)
def test_known_cases(checks):
    assert passes(checks) == (checks in PASSING)


@needs("FileCheck-22")
def test_filecheck_agrees_on_the_known_cases(tmp_path):
    assert [checks for checks in PASSING + FAILING if passes_filecheck(tmp_path / "test", checks)] == PASSING


@needs("FileCheck-22")
def test_filecheck_agrees_on_random_directives(tmp_path):
    chance = Random(0)
    cases = [random_checks(chance) for _ in range(300)]
    expected = [passes_filecheck(tmp_path / "test", *case) for case in cases]
    assert 30 < sum(expected) < 270
    assert [case for case, verdict in zip(cases, expected, strict=True) if passes(*case) != verdict] == []
