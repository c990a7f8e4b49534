"""Short cases for RISC-V's `select`. Each is legalized, given banks, selected, and compared with what went in.

A case is lines of generic MIR joined by `;`. The inputs are `%a`, `%b` and `%c` (s64), the pointer `%p`, the doubles
`%x`, `%y` and `%z`, and the singles `%s`, `%t` and `%u`. The result is `%r` (an integer or a pointer), `%d` (a double)
or `%f` (a single). `%n:s32 =` gives a type, and s64 is the default. `#5` is a constant, and `#5:s32` a narrower one.
"""

import re
import struct
from functools import cache
from math import inf, nan
from typing import NamedTuple

from support import function_text, optimize, parse_function, run_passes

from mirtool.checks.equivalence.inputs import Trial
from mirtool.checks.equivalence.judge import Judge
from mirtool.checks.proof import prove
from mirtool.checks.verifier import verify

BASE = "+m,+a,+f,+d"
BITS = f"{BASE},+zba,+zbb,+zbs"
INPUTS = {
    **{name: ("s64", f"$x{10 + number}") for number, name in enumerate("abc")},
    "p": ("p0", "$x13"),
    **{name: ("s64", f"$f{10 + number}_d") for number, name in enumerate("xyz")},
    **{name: ("s32", f"$f{13 + number}_f") for number, name in enumerate("stu")},
}
RESULTS = {"r": "$x10", "d": "$f10_d", "f": "$f10_f"}


def _trial(seed, floats, integers):
    doubles, singles = ([int.from_bytes(struct.pack(f"<{kind}", x), "little") for x in floats] for kind in "df")
    values = [*(value % 2**64 for value in integers), 0x1000 + seed % 4, *doubles, *singles]
    return Trial({register: [value] for (_, register), value in zip(INPUTS.values(), values, strict=True)}, seed)


# `equiv` draws hundreds of inputs, which takes too long for so many cases. These tell the float instructions apart.
TRIALS = [
    _trial(seed, *row)
    for seed, row in enumerate(
        [
            ((1.7, 2.5, 0.1), (3, 5, 7)),
            ((2.5, -1.3, 3e10), (-3, 1 << 40, 0)),
            ((-7.75, -7.75, 1.0), (0x1_8000_0081, -1, 2)),
            ((nan, 1.0, 2.0), (0x7FFF_FFFF_FFFF_FFFF, 0x80, 1)),
            ((1.0, -nan, 2.0), (-(1 << 63) + 1, 0, -1)),
            ((0.0, -0.0, 0.0), (0, 0, 0)),
            ((3e9, inf, -inf), (0xFFFF_FFFF, 0x7FFF, 9)),
            ((1.5e19, 1e-40, -1.5e-21), (0x100_0003, 1, 1)),
        ]
    )
]


class Case(NamedTuple):
    code: str
    features: str = BASE
    proved: bool = True  # or else runs must find no difference
    header: str = ""
    module: str = ""

    @property
    def target(self):
        return {"triple": "riscv64", "features": self.features}


def program(case):
    used = {name: found for name, found in INPUTS.items() if re.search(rf"%{name}\b", case.code)}
    lines = [f"liveins: {', '.join(register for _, register in used.values())}"] * bool(used)
    lines += [f"%{name}:_({type}) = COPY {register}" for name, (type, register) in used.items()]

    def constant(found):
        name, type = f"%k{len(lines)}", found[2] or "s64"
        lines.append(f"{name}:_({type}) = G_CONSTANT i{type[1:]} {int(found[1], 0)}")
        return name

    def typed(found):
        return f"%{found[1]}:_({found[2] or ('s32' if found[1] == 'f' else 's64')}) ="

    code = re.sub(r"#(-?\w+)(?::(s\d+))?", constant, case.code)
    lines += [re.sub(r"^%(\w+)(?::(\w+))? =", typed, line.strip()) for line in code.split(";")]
    results = {name: register for name, register in RESULTS.items() if re.search(rf"%{name}\b", code)}
    if "PseudoRET" not in code:
        lines += [f"{register} = COPY %{name}" for name, register in results.items()]
        lines.append("PseudoRET " + ", ".join(f"implicit {register}" for register in results.values()))
    lines.sort(key=lambda line: not line.startswith("successors"))
    lines = ["bb.0:", *(line if line.startswith("bb.") else f"  {line}" for line in lines)]
    module = f"--- |\n  {case.module}\n  define void @f() {{ ret void }}\n...\n" if case.module else ""
    return module + function_text(lines, header=f"tracksRegLiveness: true\n{case.header}")


@cache
def selected(case):
    """The texts before and after `select`, and the rules that fired."""
    before = program(case)
    if "legalized: true" not in case.header:
        before = optimize(before, "legalize,regbank-select", **case.target)
    run = run_passes(before, "select", **case.target)
    fired = {rule for outcome in run.outcomes.values() for step in outcome.steps for rule in step.counts}
    return before, "".join(run.pieces()), fired


def assert_right(case):
    before, after, _ = selected(case)
    old, new = (parse_function(text, **case.target) for text in (before, after))
    assert not verify(new), after
    if case.proved:
        proof = prove(old, new, 20)
        assert proof.proved, f"{proof.reason}: {proof.counterexample}\n{before}\n{after}"
    else:
        judge = Judge(old, new)
        findings = [judge.examine(trial) for trial in TRIALS]
        assert any(finding.comparison for finding in findings), f"no run was compared\n{before}\n{after}"
        for trial, finding in zip(TRIALS, findings, strict=True):
            problem = finding.differences or finding.doubt
            assert not problem, f"{problem} on {trial.inputs}\n{before}\n{after}"
