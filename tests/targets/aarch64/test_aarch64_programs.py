"""Whole AArch64 functions at several stages against qemu, the halves of registers, and what must be refused."""

import subprocess
from functools import cache
from random import Random

import pytest
from execution import compile_with_llc, needs_execution, printed_numbers, run_program
from support import cli, function_text, interpret, target_flags

from mirtool.execution.interpreter import Interpreter, NoSemanticsError
from mirtool.pipeline.files import select_tasks
from mirtool.syntax import read_function, read_module

TRIPLE = "aarch64-linux-gnu"
PRELUDE = """
    typedef unsigned u32; typedef unsigned long u64;
    const short table[8] = {3, -1, 4, -1, 5, -9, 2, 6};
    u32 shared;
"""
FUNCTIONS = {
    "dispatch": """
        _Pragma("nounroll") for (int i = 0; i < 8; i++, a >>= 3)
          switch (a & 7) {
            case 0: b += c; break;  case 1: b ^= c >> 3; break;  case 2: c *= b; break;
            case 3: b = b << 5 | c >> 27; break;  case 5: c -= 77; break;  case 6: b = ~b; break;
          }
        return b - c;""",
    "arrays": """
        volatile short halves[8];
        for (int i = 0; i < 8; i++) halves[i] = table[(a + i) & 7] * b;
        return halves[c & 7] + __builtin_popcountl((u64)a << 20 ^ b) + (long)(c * 0.3183 - a);""",
    "atomics": """
        __atomic_store_n(&shared, a, __ATOMIC_RELEASE);
        c += __atomic_fetch_add(&shared, b, __ATOMIC_ACQ_REL);
        b &= a;
        c += __atomic_compare_exchange_n(&shared, &b, c, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
        return __atomic_load_n(&shared, __ATOMIC_ACQUIRE) + b * c;""",
}
STAGES = [
    "-stop-after=finalize-isel",
    "-stop-after=finalize-isel -O0",
    "-stop-after=finalize-isel -relocation-model=pic",
    "-stop-after=finalize-isel -code-model=large",
    "-stop-after=twoaddressinstruction",
    "-stop-after=register-coalescer",
    "-stop-after=virtregrewriter",
    "-stop-after=aarch64-expand-pseudo -relocation-model=pic",
    "-stop-after=branch-relaxation",
]
ARGUMENTS = [[Random(3 * row + column).getrandbits(4 + 7 * row) for column in range(3)] for row in range(5)]


@cache
def compiled_and_executed():
    source = PRELUDE + "".join(f"u32 {name}(u32 a, u32 b, u32 c) {{ {code} }}" for name, code in FUNCTIONS.items())
    clang = f"clang-22 --target={TRIPLE} -O1 -fPIC -mno-outline-atomics -S -emit-llvm -x c - -o -"
    code = subprocess.run(clang.split(), input=source, capture_output=True, text=True, check=True).stdout
    declarations = "".join(f"uint32_t {name}(uint32_t, uint32_t, uint32_t);" for name in FUNCTIONS)
    calls = "".join(f"print({name}({a}u, {b}u, {c}u));" for name in FUNCTIONS for a, b, c in ARGUMENTS)
    driver = f"{declarations} int main(void) {{ {calls} return 0; }}"
    return code, printed_numbers(run_program(driver, code, "aarch64", language="ir"))


@needs_execution("aarch64")
@pytest.mark.parametrize("stage", STAGES)
def test_functions_agree_with_qemu(stage):
    code, expected = compiled_and_executed()
    text = compile_with_llc(code, "aarch64", "-aarch64-min-jump-table-entries=4", *stage.split(), language="ir")
    results = []
    for task in select_tasks(read_module(text), target_flags(TRIPLE)):
        function = read_function(*task)
        for a, b, c in ARGUMENTS:
            run = Interpreter(function, {"$w0": [a], "$w1": [b], "$w2": [c]})
            run.run()
            results.append(run.get("$w0", 32).numbers()[0])
    assert results == expected


def text_of(code, result="$x0"):
    return function_text([*code.split("; "), f"RET_ReallyLR implicit {result}"], header="tracksRegLiveness: false")


@pytest.mark.parametrize(
    ("code", "result", "expected"),
    [
        ("$w0 = ADDWri $w0, 0, 0", "$x0", 2**32 - 1),
        ("$w0 = COPY $w1", "$x0", 5),
        ("$w0 = COPY $w0", "$x0", 2**64 - 1),
        ("$lr = COPY $x0; $w30 = MOVi32imm 1; $x0 = COPY $lr", "$x0", 1),
        ("undef %0.sub_32:gpr64 = MOVi32imm 7; $x0 = COPY %0", "$x0", 7),
        ("$wzr = SUBSWri $w1, 1, 0, implicit-def $nzcv; $x0 = COPY $xzr", "$x0", 0),
        ("$d0 = COPY $x1", "$q0", 5),
        ("$s0 = FMOVSr $s0", "$q0", 2**32 - 1),
    ],
)
def test_a_write_clears_the_rest_of_its_register(code, result, expected):
    run = interpret(text_of(code, result), {"$x0": -1, "$x1": 5, "$q0": -1}, triple=TRIPLE)
    assert run.results[result].numbers() == [expected]


@pytest.mark.parametrize(
    "code",
    [
        "$w0 = ANDWri $w0, 4096",
        "$w0 = ADDWri $w0, 4096, 0",
        "$w0 = UBFMWri $w0, 32, 0",
        "$w0 = STXRW $w1, $x2",
        "$x0 = ADRP target-flags(aarch64-page, aarch64-tls) &counter",
        "HINT 25",
    ],
)
def test_forms_that_are_not_modelled_are_refused(code):
    with pytest.raises(NoSemanticsError):
        interpret(text_of(code), triple=TRIPLE)


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ("$w0 = LDARW $x1 :: (load acquire (s32))", "$w0 = LDRWui $x1, 0 :: (load acquire (s32))", "differs"),
        ("$w0 = LDARW $x1 :: (load seq_cst (s32))", "$w0 = LDAPRW $x1 :: (load seq_cst (s32))", "differs"),
        ("$w0 = LDARW $x1 :: (load acquire (s32))", "$w0 = LDAPRW $x1 :: (load acquire (s32))", None),
        ("STLRW $w0, $x1", "STRWui $w0, $x1, 0", "differs"),
        ("DMB 11", "MEMBARRIER", "differs"),
        ("DMB 11", "DMB 9", "differs"),
    ],
)
def test_the_opcode_decides_how_an_access_is_ordered(tmp_path, before, after, verdict):
    paths = tmp_path / "before.mir", tmp_path / "after.mir"
    for path, code in zip(paths, (before, after), strict=True):
        path.write_text(text_of(code))
    done = cli("equiv", *paths, f"--mtriple={TRIPLE}")
    assert verdict in done.stdout if verdict else done.exit_code == 0


def test_a_trap_ends_the_function():
    run = interpret(text_of("BRK 1; $w0 = MOVi32imm 1"), triple=TRIPLE)
    assert run.inst.opcode == "BRK" and len(run.effects) == 1
