"""Generic opcodes in the interpreter against the same MIR, compiled by llc and run under qemu.

Each case is a function on a buffer of 16-byte slots: it loads its arguments from the first and stores its results
in the last.
"""

import re
from random import Random
from typing import NamedTuple

import pytest
from execution import TARGETS, needs_execution, printed_numbers, run_program
from support import function_text, parse_function

from mirtool.execution.interpreter import Interpreter, UndefinedBehaviourError
from mirtool.semantics import floats
from mirtool.semantics.value import ones

SLOT, ARGUMENT_SLOTS, RESULT_SLOTS = 16, 3, 2
BUFFER = 0x10000
RUNS = 16
CONVENTIONS = {"aarch64": ("$x0", "RET_ReallyLR"), "riscv64": ("$x10", "PseudoRET")}


class Case(NamedTuple):
    """In `code`, the arguments are %a0 and up, and the results %r0 and up.

    Beside MIR's types there are `f32` for a float, and `s32<5` for a number below five.
    """

    code: str
    results: list[str]
    arguments: list[str]


def operation(opcode, results, arguments, before="", after=""):
    targets = ", ".join(f"%r{index}:_({mir_type(type)})" for index, type in enumerate(results))
    sources = ", ".join(filter(None, [before, *(f"%a{index}" for index in range(len(arguments))), after]))
    return Case(f"{targets} = G_{opcode} {sources}", results, arguments)


def mir_type(type):
    return re.sub(r"<\d+$", "", type).replace("f", "s")


def shape(type):
    count, bits = re.search(r"(?:(\d+) x )?[sf](\d+)", type).groups()
    return int(count or 1), int(bits)


def memory_type(type):
    count, bits = shape(type)
    return mir_type(type) if count > 1 or bits in (8, 16, 32, 64, 128) else "s64"


def text_of(case, name, machine):
    pointer, leave = CONVENTIONS[machine]
    lines = [f"liveins: {pointer}", f"%buffer:_(p0) = COPY {pointer}"]
    for slot in range(ARGUMENT_SLOTS + RESULT_SLOTS):
        lines += [f"%o{slot}:_(s64) = G_CONSTANT i64 {SLOT * slot}", f"%p{slot}:_(p0) = G_PTR_ADD %buffer, %o{slot}"]
    for index, type in enumerate(case.arguments):
        stored = memory_type(type)
        lines.append(f"%in{index}:_({stored}) = G_LOAD %p{index} :: (load ({stored}))")
        lines.append(f"%a{index}:_({mir_type(type)}) = {'COPY' if stored == mir_type(type) else 'G_TRUNC'} %in{index}")
    lines += case.code.split("; ")
    for index, type in enumerate(case.results):
        stored = memory_type(type)
        lines.append(f"%out{index}:_({stored}) = {'COPY' if stored == mir_type(type) else 'G_ZEXT'} %r{index}")
        lines.append(f"G_STORE %out{index}, %p{ARGUMENT_SLOTS + index} :: (store ({stored}))")
    return function_text([*lines, leave], name)


def sample(type, random):
    count, bits = shape(type)
    if limit := re.search(r"<(\d+)$", type):
        elements = [random.randrange(int(limit[1])) for _ in range(count)]
    else:
        elements = [(sample_float if "f" in type else sample_integer)(bits, random) for _ in range(count)]
    return sum(element << bits * index for index, element in enumerate(elements))


def sample_integer(bits, random):
    edges = [0, 1, -1, 1 << (bits - 1), ones(bits - 1), random.randint(-9, 9)]
    return random.choice(edges + [random.getrandbits(bits)] * 4 + [random.getrandbits(bits // 2)]) & ones(bits)


def sample_float(bits, random):
    """No NaN is signalling: for those, LLVM allows several results."""
    format = floats.format_of(bits)
    edges = [0, 1, format.infinity, format.infinity - 1, format.nan, random.getrandbits(bits) % format.infinity]
    plain = [random.randrange(12) / 2, random.random() * 300, random.random(), 2.0 ** random.choice([7, 31, 32, 63])]
    return random.choice(edges + [*map(format.encode, plain)] * 2) | format.sign_bit * random.getrandbits(1)


def integer_cases(bits):
    type, amount = f"s{bits}", f"s{bits}<{bits}"
    binary = "ADD SUB MUL AND OR XOR SMIN SMAX UMIN UMAX SDIV UDIV SREM UREM UADDSAT SADDSAT USUBSAT SSUBSAT"
    yield from (operation(name, [type], [type, type]) for name in binary.split())
    yield from (operation(name, [type], [type, amount]) for name in ["SHL", "LSHR", "ASHR"])
    yield from (operation(name, [type], [type, type, type]) for name in ["FSHL", "FSHR"])
    unary = "ABS CTLZ CTTZ CTLZ_ZERO_UNDEF CTTZ_ZERO_UNDEF CTPOP BITREVERSE FREEZE"
    yield from (operation(name, [type], [type]) for name in unary.split())
    for sign in "SU":
        yield from (operation(sign + name, [type, "s1"], [type, type]) for name in ["ADDO", "SUBO", "MULO"])
        yield operation(f"{sign}CMP", ["s8"], [type, type])
    for predicate in ["eq", "ne", "ult", "ule", "ugt", "uge", "slt", "sle", "sgt", "sge"]:
        yield operation("ICMP", ["s1"], [type, type], before=f"intpred({predicate})")
    yield operation("SELECT", [type], ["s1", type, type])
    yield operation("SEXT_INREG", [type], [type], after="5")
    if bits < 64:
        yield from (operation(name, ["s64"], [type]) for name in ["SEXT", "ZEXT"])
    if bits >= 32:
        yield operation("BSWAP", [type], [type])
        yield from (
            operation(name, [type], [type, type]) for name in ["ROTL", "ROTR", "UMULH", "SMULH", "ABDS", "ABDU"]
        )
        yield from (operation(name, [type, type], [type, type]) for name in ["SDIVREM", "UDIVREM"])
        yield from (operation(name, [type, "s1"], [type, type, "s1"]) for name in ["UADDE", "USUBE", "SADDE", "SSUBE"])


def float_cases(bits):
    type = f"f{bits}"
    binary = "FADD FSUB FMUL FDIV FCOPYSIGN FMINNUM FMAXNUM FMINIMUM FMAXIMUM"
    yield from (operation(name, [type], [type, type]) for name in binary.split())
    unary = "FNEG FABS FSQRT FCEIL FFLOOR FRINT FNEARBYINT INTRINSIC_TRUNC INTRINSIC_ROUND INTRINSIC_ROUNDEVEN"
    yield from (operation(name, [type], [type]) for name in unary.split())
    for relation in ["oeq", "one", "olt", "ole", "ogt", "oge", "ord", "ueq", "une", "ult", "ule", "ugt", "uge", "uno"]:
        yield operation("FCMP", ["s1"], [type, type], before=f"floatpred({relation})")
    for integer in ["s32", "s64"]:
        yield from (operation(name, [integer], [type]) for name in ["FPTOSI", "FPTOUI", "FPTOSI_SAT", "FPTOUI_SAT"])
        yield from (operation(name, [type], [integer]) for name in ["SITOFP", "UITOFP"])
    yield from (operation("IS_FPCLASS", ["s1"], [type], after=str(mask)) for mask in [3, 0x54, 0x2A8, 0x1C2, 0x30C])
    for other in {16, 32, 64} - {bits}:
        yield operation("FPEXT" if other > bits else "FPTRUNC", [f"f{other}"], [type])
    if bits > 16:
        yield operation("FMA", [type], [type, type, type])


def vector_cases():
    words, halves, narrow = "<4 x s32>", "<8 x s16>", "<4 x s16>"
    binary = "ADD MUL SMIN UMAX SADDSAT USUBSAT ABDS ABDU UAVGFLOOR UAVGCEIL SAVGFLOOR SAVGCEIL"
    yield from (operation(name, [halves], [halves, halves]) for name in binary.split())
    yield operation("ASHR", [words], [words, f"{words}<32"])
    yield operation("FMUL", ["<4 x f32>"], ["<4 x f32>"] * 2)
    yield operation("ICMP", [words], [words, words], before="intpred(slt)")
    yield operation("SELECT", [words], ["s1", words, words])
    yield operation("SEXT", [words], [narrow])
    for name in ["TRUNC", "TRUNC_SSAT_S", "TRUNC_SSAT_U", "TRUNC_USAT_U"]:
        yield operation(name, [narrow], [words])
    yield operation("BITCAST", [halves], [words])
    yield operation("BUILD_VECTOR", ["<2 x s32>"], ["s32", "s32"])
    yield operation("CONCAT_VECTORS", [halves], [narrow, narrow])
    yield operation("UNMERGE_VALUES", [narrow, narrow], [halves])
    yield operation("EXTRACT_VECTOR_ELT", ["s32"], [words, "s64<4"])
    yield operation("INSERT_VECTOR_ELT", [words], [words, "s32", "s64<4"])
    yield operation("SHUFFLE_VECTOR", [words], [words, words], after="shufflemask(7, 0, 2, 5)")
    for name in ["ADD", "MUL", "AND", "OR", "XOR", "SMIN", "SMAX", "UMIN", "UMAX"]:
        yield operation(f"VECREDUCE_{name}", ["s32"], [words])
    for name in ["FMIN", "FMAX", "FMINIMUM", "FMAXIMUM"]:
        yield operation(f"VECREDUCE_{name}", ["f32"], ["<4 x f32>"])
    yield operation("VECREDUCE_SEQ_FADD", ["f32"], ["f32", "<4 x f32>"])


def part_and_memory_cases():
    yield operation("MERGE_VALUES", ["s64"], ["s32", "s32"])
    yield operation("UNMERGE_VALUES", ["s64", "s64"], ["s128"])
    for name in ["ZEXTLOAD", "SEXTLOAD"]:
        for stored in ["s8", "s16", "s32"]:
            yield Case(f"%r0:_(s64) = G_{name} %p0 :: (load ({stored}))", ["s64"], ["s64"])
    reload = "%r1:_(s64) = G_LOAD %p0 :: (load (s64))"
    yield Case(f"G_STORE %a1, %p0 :: (store (s16)); %r0:_(s32) = COPY %a1; {reload}", ["s32", "s64"], ["s64", "s32"])


def aarch64_cases():
    yield operation("EXTRACT", ["s16"], ["s64"], after="24")
    yield operation("INSERT", ["s64"], ["s64", "s16"], after="8")
    for name in ["UBFX", "SBFX"]:
        for low, size in [(0, 1), (3, 9), (20, 12)]:
            constants = f"%low:_(s32) = G_CONSTANT i32 {low}; %size:_(s32) = G_CONSTANT i32 {size}"
            yield Case(f"{constants}; %r0:_(s32) = G_{name} %a0, %low, %size", ["s32"], ["s32"])
    yield from (operation(name, ["s128"], ["s128", "s128"]) for name in ["ADD", "SUB", "MUL"])
    yield from (operation(name, ["s128"], ["s128", "s128<128"]) for name in ["SHL", "LSHR", "ASHR"])
    yield from (operation(name, ["s64"], ["f64"]) for name in ["LROUND", "INTRINSIC_LRINT"])
    access, reload = ":: (load store monotonic (s32))", "%r1:_(s32) = G_LOAD %p0 :: (load (s32))"
    for name in ["XCHG", "ADD", "SUB", "AND", "OR", "XOR", "MIN", "MAX", "UMIN", "UMAX"]:
        yield Case(f"%r0:_(s32) = G_ATOMICRMW_{name} %p0, %a1 {access}; {reload}", ["s32"] * 2, ["s32"] * 2)
    exchange = f"%old:_(s32), %r0:_(s1) = G_ATOMIC_CMPXCHG_WITH_SUCCESS %p0, %a1, %a2 {access}"
    yield Case(f"{exchange}; {reload}", ["s1", "s32"], ["s32<2", "s32<2", "s32"])


SATURATING_SHIFTS = [
    operation(name, [f"s{bits}"], [f"s{bits}", f"s{bits}<{bits}"])
    for name in ("USHLSAT", "SSHLSAT")
    for bits in (16, 64)
]

GROUPS = {
    "integers": ("aarch64", [case for bits in (8, 13, 32, 64) for case in integer_cases(bits)]),
    "floats": ("aarch64", [case for bits in (16, 32, 64) for case in float_cases(bits)]),
    "others": ("aarch64", [*vector_cases(), *part_and_memory_cases(), *aarch64_cases()]),
    "riscv": ("riscv64", [*integer_cases(16), *integer_cases(64), *SATURATING_SHIFTS, *part_and_memory_cases()]),
}


def driver(inputs):
    """Prints the result slots of each run."""
    words = [argument >> shift & ones(64) for runs in inputs for run in runs for argument in run for shift in (0, 64)]
    names = [f"f{index}" for index in range(len(inputs))]
    return f"""
        void {", ".join(f"{name}(uint64_t *)" for name in names)};
        static void (*const functions[])(uint64_t *) = {{{", ".join(names)}}};
        static const uint64_t inputs[] = {{{", ".join(f"{word}u" for word in words)}}};
        int main(void) {{
          const uint64_t *next = inputs;
          for (int run = 0; run < {len(names) * RUNS}; run++) {{
            _Alignas(16) uint64_t buffer[{2 * (ARGUMENT_SLOTS + RESULT_SLOTS)}] = {{0}};
            for (int word = 0; word < {2 * ARGUMENT_SLOTS}; word++) buffer[word] = *next++;
            functions[run / {RUNS}](buffer);
            for (int word = 0; word < {2 * RESULT_SLOTS}; word++) print(buffer[{2 * ARGUMENT_SLOTS} + word]);
          }}
          return 0;
        }}"""


def interpreted(function, machine, arguments, results, choice):
    """Each result, or None where it is poison or the behaviour is undefined."""
    run = Interpreter(function, {CONVENTIONS[machine][0]: [BUFFER]}, choice=choice)
    for slot, argument in enumerate(arguments):
        run.store(run.constant(BUFFER + SLOT * slot, 64), run.constant(argument, 8 * SLOT))
    try:
        run.run()
    except UndefinedBehaviourError:
        return [None] * len(results)
    places = [run.constant(BUFFER + SLOT * (ARGUMENT_SLOTS + slot), 64) for slot in range(len(results))]
    sizes = [count * bits // 8 for count, bits in map(shape, map(memory_type, results))]
    return [run.load(place, size).numbers()[0] for place, size in zip(places, sizes, strict=True)]


def elements(value, type):
    """All NaNs are alike."""
    count, bits = shape(type)
    parts = [value >> bits * index & ones(bits) for index in range(count)]
    return ["nan" if "f" in type and floats.format_of(bits).is_nan(part) else part for part in parts]


def faults_of(case, text, machine, runs, printed):
    function, compared = parse_function(text, triple=TARGETS[machine].triple), 0
    for arguments in runs:
        real = [next(printed) | next(printed) << 64 for _ in range(RESULT_SLOTS)]
        ours = interpreted(function, machine, arguments, case.results, choice=0)
        if "RINT" in case.code or "LROUND" in case.code:  # out of range, the result is arbitrary
            ours = ours if ours == interpreted(function, machine, arguments, case.results, choice=1) else [None]
        for type, expected, found in zip(case.results, real, ours, strict=False):
            compared += found is not None
            if found is not None and elements(found, type) != elements(expected, type):
                yield f"{case.code} of {[*map(hex, arguments)]} is {expected:#x}, not {found:#x}"
    if not compared:
        yield f"{case.code} never has a result"


@pytest.mark.parametrize(
    "group", [pytest.param(name, marks=needs_execution(machine)) for name, (machine, _) in GROUPS.items()]
)
def test_the_interpreter_agrees_with_compiled_code(group):
    (machine, cases), random = GROUPS[group], Random(group)
    texts = [text_of(case, f"f{index}", machine) for index, case in enumerate(cases)]
    padded = [case.arguments + ["s8"] * (ARGUMENT_SLOTS - len(case.arguments)) for case in cases]
    inputs = [[[sample(type, random) for type in types] for _ in range(RUNS)] for types in padded]
    flags = ["-global-isel", "-global-isel-abort=1", "-start-before=legalizer"]
    # Without Zbb, llc 22 expands a 64-bit G_BSWAP wrongly.
    flags.append("-mattr=+lse" if machine == "aarch64" else "-mattr=+zbb")
    printed = iter(printed_numbers(run_program(driver(inputs), "".join(texts), machine, *flags)))
    faults = [
        fault
        for case, text, runs in zip(cases, texts, inputs, strict=True)
        for fault in faults_of(case, text, machine, runs, printed)
    ]
    assert not faults, "\n".join(faults[:40])
