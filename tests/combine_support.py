"""Short cases for `combine`, each proved with the solver under every choice of poison-generating flags.

A case is lines of generic MIR joined by `;`. `%x`, `%y` and `%z` are inputs, `%c` and `%d` one-bit inputs and `%p` and
`%q` pointers; all but the pointers may be poison. `%r` is the result. A register with no type has the case's, and `#5`
is a constant of it, or a splat; `#5:s64` has its own type.
"""

import re

from support import function_text, parse_function, run_passes

from mirtool.checks.equivalence import compare
from mirtool.checks.equivalence.inputs import Trial
from mirtool.checks.equivalence.judge import Judge
from mirtool.checks.proof import prove

TARGET = {"triple": "aarch64"}
FLAGS = {
    **dict.fromkeys(["G_ADD", "G_SUB", "G_MUL", "G_SHL", "G_TRUNC"], ("nuw", "nsw")),
    **dict.fromkeys(["G_LSHR", "G_ASHR", "G_UDIV", "G_SDIV"], ("exact",)),
    "G_OR": ("disjoint",),
    "G_ZEXT": ("nneg",),
    "G_ICMP": ("samesign",),
    "G_PTR_ADD": ("nuw", "nusw"),
}


def _input(name, type, number):
    if type == "p0":
        return [f"%{name}:_(p0) = COPY $x{number}"]
    return [  # an exact shift by an unknown amount can give any value, or poison
        f"%{name}_bits:_({type}) = COPY $q{2 * number}",
        f"%{name}_shift:_({type}) = COPY $q{2 * number + 1}",
        f"%{name}:_({type}) = exact G_LSHR %{name}_bits, %{name}_shift",
    ]


def _constant(name, value, type):
    if vector := re.fullmatch(r"<(\d+) x (\w+)>", type):
        splat = ", ".join([f"{name}_element"] * int(vector[1]))
        return [*_constant(f"{name}_element", value, vector[2]), f"{name}:_({type}) = G_BUILD_VECTOR {splat}"]
    return [f"{name}:_({type}) = G_CONSTANT i{type[1:]} {value}"]


def program(code, type="s8", header="tracksRegLiveness: false"):
    lines = []
    types = {"x": type, "y": type, "z": type, "c": "s1", "d": "s1", "p": "p0", "q": "p0"}
    for number, (name, own) in enumerate(types.items()):
        if re.search(rf"%{name}\b", code) and not re.search(rf"%{name}(:\S+.*?)? =", code.replace(";", "\n")):
            lines += _input(name, own, number)

    def constant(found):
        name = f"%k{len(lines)}"
        lines.extend(_constant(name, found[1], found[2] or type))
        return name

    code = re.sub(r"#(-?\d+)(?::(s\d+|<.*?>))?", constant, code)
    lines += [re.sub(r"^(%\w+) =", rf"\1:_({type}) =", line.strip()) for line in code.split(";")]
    return function_text(["bb.0:", *lines, "RET_ReallyLR" + " implicit %r" * ("%r" in code)], header=header)


def flag_variants(code):
    """The case as it is, with each flag alone on each instruction, with each flag wherever it fits, and with all."""
    places = [(found.start(), flag) for found in re.finditer(r"(?<== )G_\w+", code) for flag in FLAGS.get(found[0], ())]
    by_flag = [[place for place in places if place[1] == flag] for flag in dict.fromkeys(flag for _, flag in places)]
    for chosen in dict.fromkeys(map(tuple, [[], *([place] for place in places), *by_flag, places])):
        variant = code
        for start, flag in sorted(chosen, reverse=True):
            variant = f"{variant[:start]}{flag} {variant[start:]}"
        yield variant


def combined(text, passes="combine", **target):
    """The new text, and the names of the rules that fired."""
    run = run_passes(text, passes, **(target or TARGET))
    fired = {rule for outcome in run.outcomes.values() for step in outcome.steps for rule in step.counts}
    return "".join(run.pieces()), fired


def assert_refines(before, after, verdicts=("proved",)):
    """With "tested" among the verdicts, runs may stand in for a proof, but never overrule a counterexample."""
    old, new = (parse_function(text, **TARGET) for text in (before, after))
    proof = prove(old, new, 20)
    if proof.proved:
        return
    assert "tested" in verdicts, f"{proof.reason}: {proof.counterexample}\n{before}\n{after}"
    if proof.counterexample is not None:  # the solver takes floats as unknown functions, so a run decides
        finding = Judge(old, new).examine(Trial(proof.counterexample))
        assert not finding.differences, f"differs on {proof.counterexample}\n{before}\n{after}"
    verdict = compare(old, new, proof_seconds=0)
    assert verdict.kind in verdicts, f"{verdict.kind}: {verdict.detail}\n{before}\n{after}"


def assert_fires(rule, code, type="s8", proved=True):
    """The rule fires on the case as written. With `proved` off, as for floats, a test by `equiv` is enough."""
    for variant in flag_variants(code):
        before = program(variant, type)
        after, fired = combined(before)
        assert rule in fired or variant != code, f"{rule} did not fire, but {sorted(fired)}\n{after}"
        if after != before:
            assert_refines(before, after, ("proved",) if proved else ("proved", "tested"))


def assert_stays(rule, code, type="s8"):
    after, fired = combined(program(code, type))
    assert rule not in fired, after
