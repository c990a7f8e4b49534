"""A function that clang wrote, as selected and as finished, against real execution."""

import subprocess

import pytest
from execution import compile_with_llc, needs_execution, printed_numbers, run_program
from support import parse_function

from mirtool.execution.interpreter import Interpreter

pytestmark = needs_execution("x86-64")

SOURCE = """
typedef unsigned long word;
struct block { word at[40]; };
const struct block first = {{3, 1, 4, 1, 5, 9, 2, 6}};
struct block second;
word f(word x, word y) {
  volatile unsigned char bytes[8] = {1, 2, 3, 4, 5, 6, 7, 8};
  __builtin_memcpy_inline(&second, &first, sizeof first);
  for (int step = 0; step < 24; step++) {
    switch ((x ^ step) & 7) {
    case 0: x += second.at[y & 7] << 4 | 3; break;
    case 1: x = (long)x / (int)(y & 0xFFF | 2); break;
    case 2: bytes[y & 7] += (signed char)x < (signed char)y ? 9 : x; break;
    case 3: x = (unsigned __int128)x * y >> (step + 50); break;
    case 4: x ^= __atomic_fetch_add(&second.at[step & 3], y, __ATOMIC_SEQ_CST); break;
    case 5: x -= (x < y) + __builtin_clzl(y | 1); break;
    case 6: x = y >> (x & 63) & 1 ? (short)x : ~x; break;
    }
    y = y * 6364136223846793005 + bytes[x & 7];
  }
  return x ^ y;
}
"""
ARGUMENTS = [(0, 0), (1, 2**64 - 1), (2**63, 77), (0x123456789ABCDEF, 0xFEDCBA987654321)]


@pytest.mark.parametrize("flags", [["-O1", "-fno-pic"], ["-O2", "-fPIC"]])
def test_selected_and_finished_code_give_the_real_results(flags):
    clang = ["clang-22", "--target=x86_64-linux-gnu", *flags, "-w", "-x", "c", "-S", "-emit-llvm", "-o", "-", "-"]
    code = subprocess.run(clang, input=SOURCE, capture_output=True, text=True, check=True).stdout
    model = f"-relocation-model={'pic' if '-fPIC' in flags else 'static'}"
    calls = "".join(f"print(f({x}ul, {y}ul));" for x, y in ARGUMENTS)
    driver = f"uint64_t f(uint64_t, uint64_t); int main(void) {{ {calls} return 0; }}"
    expected = printed_numbers(run_program(driver, code, "x86-64", model, language="ir"))
    for stage in ("finalize-isel", "virtregrewriter", "livedebugvalues"):
        function = parse_function(compile_with_llc(code, "x86-64", model, f"-stop-after={stage}", language="ir"))
        runs = [Interpreter(function, {"$rdi": [x], "$rsi": [y]}) for x, y in ARGUMENTS]
        for run in runs:
            run.run()
        assert [run.read("$rax").lane(0) for run in runs] == expected, stage
