"""No value that the interpreter computes in a compiled program contradicts the tracker or the queries."""

import subprocess
from collections import Counter
from random import Random

import pytest
from support import AMDGPU, needs, parse_function

from mirtool.analysis.bits import BitQueries, BitTracker, Ref
from mirtool.checks.equivalence.inputs import InputSource, constants_of
from mirtool.checks.equivalence.judge import Judge
from mirtool.semantics.concrete import Concrete


class Auditor:
    """Checks each register where it is written and wherever it is read, in the active lanes that have written it."""

    def __init__(self, function):
        self.tracker, self.queries = BitTracker(function), BitQueries(function)
        self.written = {}
        self.checked = 0

    def __call__(self, run, inst):
        assert self.tracker.is_executable(inst.block)
        active = {lane for lane in range(run.wave_size or 1) if run.active().lane(lane)}
        for reg in inst.defs + ([] if inst.is_phi else inst.uses):
            if reg.is_virtual and self.tracker.cell(reg.name) and not reg.undef:
                lanes = active if run.is_per_lane(reg.name) else {0}
                if reg.is_def:
                    self.written.setdefault(reg.name, set()).update(lanes)
                lanes = sorted(lanes & self.written.get(reg.name, set()))
                for lane in {*lanes[:2], *lanes[-2:]}:
                    self.check(run, inst, reg.name, lane)

    def check(self, run, inst, name, lane):
        value = run.read(name)
        if value.poison_bits(lane):
            return
        number, cell = value.lane(lane), self.tracker.cell(name)
        sources = {source: run.read(source) for source in {bit.register for bit in cell if isinstance(bit, Ref)}}
        claimed = [
            sources[bit.register].lane(lane) >> bit.position & 1 if isinstance(bit, Ref) else bit for bit in cell
        ]
        assert sum(bit << place for place, bit in enumerate(claimed)) == number, (name, inst, inst.line)
        known, sign_bits = self.queries.known(name), self.queries.sign_bits(name)
        assert not (number & known.zeros or ~number & known.ones), (name, inst, inst.line)
        assert len(set(f"{number % 2**known.width:0{known.width}b}"[:sign_bits])) == 1, (name, inst, inst.line)
        self.checked += any(bit != Ref(name, place) for place, bit in enumerate(cell))


def seen_outside(outcome):
    run = outcome.run
    lanes = [lane for lane in range(run.wave_size or 1) if run.entry_lanes.lane(lane)]
    results = [[value.numbers(run.wave_size)[lane] for lane in lanes] for value in run.results.values()]
    return type(outcome.failure), run.steps, results


def audit(function, trials):
    """Also flips every bit that is not demanded, which must change neither the path nor the results."""
    source = InputSource(function, constants_of(function.instructions()), 1)
    auditor, counts = Auditor(function), Counter()

    def flip(run, inst):
        for reg in inst.defs:
            if reg.is_virtual and (bits := len(auditor.tracker.cell(reg.name))):
                spare = Concrete.of(~auditor.queries.demanded(reg.name), bits)
                if spare.lanes[0]:
                    counts["flipped"] += 1
                    value = run.read(reg.name)
                    flipped = [number ^ spare.lanes[0] for number in value.lanes]
                    run.write(reg.name, Concrete(bits, flipped, value.poison))

    run_trial = Judge(function, function)._run
    for _ in range(trials):
        trial, auditor.written = source.fresh(), {}
        outcome = run_trial(trial, auditor)
        counts["finished"] += outcome.failure is None
        if outcome.failure is None and not outcome.run.unknown_names:
            assert seen_outside(run_trial(trial, flip)) == seen_outside(outcome)
    return counts + Counter(checked=auditor.checked)


def program(seed):
    random = Random(seed)

    def expression(depth):
        if not depth:
            return random.choice(["a", "b", "c", "i", f"{random.choice([1, 6, 255, 0xF0F0])}u"])
        forms = ["{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} & {1}", "{0} | {1} << 16", "{0} ^ {1}", "{0} >> 9"]
        forms += ["{0} << ({1} & 7)", "(signed char){0}", "(unsigned short){0}", "(int){0} >> 20", "{0} < {1} ? a : b"]
        return f"(unsigned)({random.choice(forms).format(expression(depth - 1), expression(depth - 1))})"

    def statements():
        return "".join(f"{name} ^= {expression(3)};" for name in "abc")

    return f"""unsigned f(unsigned a, unsigned b, unsigned c) {{
        unsigned i = 0, n = a & 28;
        for (; i < n; i += 4) {{ {statements()} if (b & 64) {{ {statements()} if (c % 5 == 1) break; }} }}
        {statements()} return a + b + c + i; }}"""


@needs("clang-22")
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "flags",
    [
        "--target=aarch64 -fglobal-isel -mllvm -stop-after=irtranslator",
        "--target=hexagon -mllvm -stop-after=finalize-isel",
        f"--target={AMDGPU} -mcpu=gfx90a -nogpulib -mllvm -stop-after=finalize-isel",
    ],
)
def test_compiled_programs(flags, seed):
    command = ["clang-22", *flags.split(), "-O1", "-w", "-S", "-x", "c", "-", "-o", "-"]
    text = subprocess.run(command, input=program(seed), capture_output=True, text=True, check=True).stdout
    counts = audit(parse_function(text), 3)
    assert counts["finished"] == 3
    assert counts["checked"] > 50
    assert counts["flipped"] > 0
