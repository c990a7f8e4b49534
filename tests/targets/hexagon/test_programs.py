"""Whole Hexagon functions at several stages of compilation against qemu, and the forms that must be refused."""

import re
import subprocess
from random import Random

import pytest
from execution import TARGETS, compile_with_llc, needs_execution, printed_numbers, run_program
from support import function_text, interpret, parse_function, target_flags

from mirtool.execution.interpreter import Interpreter, NoSemanticsError
from mirtool.pipeline.files import select_tasks
from mirtool.semantics.folding import evaluate
from mirtool.syntax import read_function, read_module

RETURN = "PS_jmpret $r31, implicit-def $pc, implicit $r0"
FUNCTIONS = {
    "nested_loops": """
        _Pragma("nounroll") for (u32 i = 0; i < 6; i++) {
          _Pragma("nounroll") for (u32 j = 0; j < (a & 7) + 2; j++) b = b * 33 + (c >> j);
          c += b;
        }
        return b;""",
    "local_arrays": """
        short halves[16]; unsigned char bytes[16];
        _Pragma("nounroll") for (int i = 0; i < 16; i++) halves[i] = a += b, bytes[i] = c ^= a >> i;
        bytes[b & 15] += 3; halves[c & 15] |= 64;
        return halves[a & 15] * bytes[c >> 28] + halves[b & 15];""",
    "dispatch": """
        _Pragma("nounroll") for (int i = 0; i < 8; i++, a >>= 3)
          switch (a & 7) {
            case 0: b += c; break;  case 1: b ^= c >> 3; break;  case 2: c *= b; break;
            case 3: b = b << 5 | c >> 27; break;  case 5: c -= 77; break;  case 6: b = ~b; break;
            default: c ^= i;
          }
        return b - c;""",
    "wide": """
        u64 x = (u64)a << 32 | b;
        while (c) { x = x * 6364136223846793005ull + (x >> (c & 63)); if ((long long)x < 0) x ^= (int)c; c >>= 5; }
        return x >> 19 ^ __builtin_popcountll(x);""",
    "fields": """
        struct { int low : 5; u32 middle : 11; int high : 13; } s = {a, b, c};
        if (a & 64 && b > c) s.middle += s.low; else s.high ^= __builtin_clz(b | 1);
        return (signed char)s.middle + (short)(s.high * s.low) + (a < b ? a : b) + (float)(c & 255) * 0.5f;""",
}
STAGES = [
    "-stop-before=hexagon-bit-simplify",
    "-stop-after=hexagon-bit-simplify",
    "-stop-before=phi-node-elimination",
    "-stop-before=prologepilog",
    "-stop-before=hexagon-packetizer",
    "-stop-after=hexagon-packetizer",
]


def arguments():
    rng = Random(1)
    return [[rng.getrandbits(rng.choice([3, 8, 32, 32])) for _ in range(3)] for _ in range(6)]


def executed(names, code, *llc_flags, language="mir"):
    declarations = "".join(f"uint32_t {name}(uint32_t, uint32_t, uint32_t);" for name in names)
    calls = "".join(f"print({name}({a}u, {b}u, {c}u));" for name in names for a, b, c in arguments())
    driver = f"{declarations} int main(void) {{ {calls} return 0; }}"
    return printed_numbers(run_program(driver, code, "hexagon", *llc_flags, language=language))


def interpreted(text):
    results = []
    for task in select_tasks(read_module(text), target_flags("hexagon")):
        function = read_function(*task)
        for a, b, c in arguments():
            run = Interpreter(function, {"$r0": [a], "$r1": [b], "$r2": [c], "$r29": [0x6000_0000]})
            run.run()
            results += run.get("$r0", 32).numbers()
    return results


@pytest.fixture(scope="module")
def compiled():
    """The IR of the functions, and what they return."""
    source = "typedef unsigned u32; typedef unsigned long long u64;\n"
    source += "".join(f"u32 {name}(u32 a, u32 b, u32 c) {{ {code} }}\n" for name, code in FUNCTIONS.items())
    flags = f"--target={TARGETS['hexagon'].triple} -mv67 -O2 -fno-pic -fno-vectorize -fno-slp-vectorize -S -emit-llvm"
    command = ["clang-22", *flags.split(), "-x", "c", "-", "-o", "-"]
    code = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    return code, executed(FUNCTIONS, code, language="ir")


@needs_execution("hexagon")
@pytest.mark.parametrize("stage", STAGES)
def test_c_functions_agree_with_qemu(compiled, stage):
    code, expected = compiled
    text = compile_with_llc(code, "hexagon", stage, language="ir")
    assert interpreted(text) == expected
    wanted = ["J2_jumpr"] + (["ENDLOOP0", "ENDLOOP1"] if "bit-simplify" not in stage else [])
    assert [opcode for opcode in wanted if not re.search(rf"\b{opcode}\b", text)] == []


@needs_execution("hexagon")
def test_predicates_keep_eight_bits_through_copies_and_spills():
    header = "tracksRegLiveness: true\nstack:\n  - { id: 0, type: spill-slot, size: 4, alignment: 4 }"
    code = f"""
        liveins: $r0
        $p0 = COPY $r0
        STriw_pred %stack.0, 0, $p0 :: (store (s32) into %stack.0)
        $p1 = LDriw_pred %stack.0, 0 :: (load (s32) from %stack.0)
        $r0 = COPY $p1
        {RETURN}"""
    text = function_text(code, header=header)
    expected = [a & 0xFF for a, _, _ in arguments()]
    assert interpreted(text) == executed(["f"], text, "-start-before=prologepilog") == expected


@needs_execution("hexagon")
def test_a_frame_is_made_and_freed():
    code = f"""
        $r3 = A2_tfr $r29
        $r29 = S2_allocframe $r29, 24, implicit-def $r30, implicit $framekey, implicit $framelimit, implicit $r30, implicit $r31
        $r4 = A2_sub $r3, $r29
        $r5 = A2_sub $r3, $r30
        $d15 = L2_deallocframe $r30, implicit-def $r29, implicit $framekey
        $r0 = A2_sub $r3, $r29
        $r0 = M2_maci $r0, $r4, $r5
        {RETURN}"""
    text = function_text(code, header="tracksRegLiveness: false")
    assert interpreted(text) == executed(["f"], text, "-start-after=hexagon-packetizer")


def packet(*members):
    return function_text(["BUNDLE {", *(f"  {member}" for member in members), "}", RETURN])


def test_a_packet_may_overwrite_what_it_reads():
    run = interpret(packet("$r0 = A2_tfr $r1", "$r1 = A2_tfrsi 0"), {"$r1": 5}, triple="hexagon")
    assert run.results["$r0"].numbers() == [5]


@pytest.mark.parametrize(
    "members",
    [
        ("$r0 = A2_tfr $r1", "$r1 = A2_tfr $r0"),
        ("$d0 = A2_combineii 1, 2", "$r2 = COPY $r1"),
        ("$p0 = C2_cmpeqi $r0, 0", "$r0 = C2_cmoveit $p0, 1"),
        ("$r0 = C2_cmovenewit $p0, 1", "$p0 = C2_cmpeqi $r1, 0"),
        ("$p0 = C2_cmpeqi $r0, 0", "$p0 = C2_cmpeqi $r1, 0"),
        ("S2_storeri_io $r1, 0, $r2", "$r0 = L2_loadri_io $r1, 0"),
        (RETURN, "$r0 = A2_tfrsi 1"),
    ],
)
def test_a_packet_whose_order_matters_is_refused(members):
    with pytest.raises(NoSemanticsError, match="in its packet"):
        interpret(packet(*members), triple="hexagon")


@pytest.mark.parametrize(
    "line",
    [
        "$r0 = S2_asl_i_r $r0, 32",
        "$r0 = S2_extractu $r0, 4, -1",
        "$r0 = A2_tfrcrr $pc",
        "J2_jumpr $r0, implicit-def $pc",
    ],
)
def test_forms_that_are_not_modelled_are_refused(line):
    with pytest.raises(NoSemanticsError):
        interpret(function_text([line]), triple="hexagon")


def test_only_an_ordered_access_that_happens_is_an_effect():
    code = [
        "S2_storeri_io $r1, 0, $r0 :: (store (s32))",
        "S2_pstorerit_io $p0, $r1, 0, $r0 :: (volatile store (s32))",
        "S2_pstorerif_io $p0, $r1, 4, $r0 :: (volatile store (s32))",
    ]
    run = interpret(function_text(code), {"$p0": 0xFE, "$r0": 7, "$r1": 64}, triple="hexagon")
    assert [[value.numbers() for value in effect.values] for effect in run.effects] == [[[68], [7]]]


def test_constant_folding_uses_the_same_meanings():
    function = parse_function(function_text(["%1:intregs = S4_extract %0:intregs, 4, 8"]), triple="hexagon")
    assert evaluate(function.blocks[0].first, {"%0": 0xA00}.get) == {"%1": 0xFFFF_FFFA}
