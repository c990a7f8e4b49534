"""Compiles, links and runs small freestanding programs, to check semantics against real execution."""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from support import needs


class Target(NamedTuple):
    triple: str
    clang_flags: str
    llc_flags: str
    emulator: str


TARGETS = {
    "aarch64": Target("aarch64-linux-gnu", "", "", "qemu-aarch64"),
    "riscv64": Target("riscv64-linux-gnu", "-march=rv64gc", "-mattr=+m,+a,+f,+d,+c", "qemu-riscv64"),
    "x86-64": Target("x86_64-linux-gnu", "", "", "qemu-x86_64"),
    "hexagon": Target(
        "hexagon-unknown-linux-musl", "-mv67 -G0", "-mcpu=hexagonv67 -hexagon-small-data-threshold=0", "qemu-hexagon"
    ),
}

RUNTIME = r"""
#include <stddef.h>
#include <stdint.h>

#if defined(__x86_64__)
enum { WRITE = 1, EXIT = 60 };
#else
enum { WRITE = 64, EXIT = 93 };
#endif

static void call_kernel(long number, long a, long b, long c) {
#if defined(__x86_64__)
  __asm volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
#else
#if defined(__aarch64__)
  register long n __asm("x8") = number, x __asm("x0") = a, y __asm("x1") = b, z __asm("x2") = c;
#define TRAP "svc 0"
#elif defined(__riscv)
  register long n __asm("a7") = number, x __asm("a0") = a, y __asm("a1") = b, z __asm("a2") = c;
#define TRAP "ecall"
#else
  register long n __asm("r6") = number, x __asm("r0") = a, y __asm("r1") = b, z __asm("r2") = c;
#define TRAP "trap0(#1)"
#endif
  __asm volatile(TRAP : "+r"(x) : "r"(n), "r"(y), "r"(z) : "memory");
#endif
}

__attribute__((noinline)) void print(uint64_t value) {
  char line[17];
  for (int i = 0; i < 16; i++) line[i] = "0123456789abcdef"[value >> (60 - 4 * i) & 15];
  line[16] = '\n';
  call_kernel(WRITE, 1, (long)line, sizeof line);
}

void *memmove(void *to, const void *from, size_t size) {
  char *t = to;
  const char *f = from;
  if (t < f) for (size_t i = 0; i < size; i++) t[i] = f[i];
  else while (size--) t[size] = f[size];
  return to;
}
void *memcpy(void *to, const void *from, size_t size) { return memmove(to, from, size); }
void *memset(void *to, int byte, size_t size) {
  while (size--) ((char *)to)[size] = byte;
  return to;
}

int main(void);
#if defined(__x86_64__)
__attribute__((force_align_arg_pointer))
#endif
void _start(void) { call_kernel(EXIT, main(), 0, 0); }
"""

_FREESTANDING = ["-O1", "-w", "-ffreestanding", "-fno-pic", "-fno-stack-protector", "-ffp-contract=off"]


def needs_execution(machine):
    return needs("clang-22", "llc-22", "ld.lld-22", TARGETS[machine].emulator)


def _tool(*command, input=None):
    done = subprocess.run(list(map(str, command)), input=input, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, f"{command[0]} ended with {done.returncode}: {done.stderr[-3000:]}"
    return done.stdout


def compile_with_llc(code, machine, *flags, language="mir", output="-"):
    """What llc prints for MIR, or for IR if `language` is "ir"."""
    target = TARGETS[machine]
    options = [f"-mtriple={target.triple}", *target.llc_flags.split(), *flags]
    return _tool("llc-22", "-x", language, *options, "-o", output, input=code)


def run_program(driver, code, machine, *llc_flags, language="mir"):
    """Links the C `driver` with `code`, which llc compiles with the flags, and gives what the program prints.

    The driver defines `int main(void)`, and may call `print(uint64_t)` for a line of hexadecimal digits.
    """
    target = TARGETS[machine]
    with tempfile.TemporaryDirectory() as folder:
        driver_object, code_object, program = (Path(folder, name) for name in ("driver.o", "code.o", "program"))
        clang = ["clang-22", f"--target={target.triple}", *target.clang_flags.split(), *_FREESTANDING]
        _tool(*clang, "-x", "c", "-c", "-", "-o", driver_object, input=RUNTIME + driver)
        compile_with_llc(code, machine, *llc_flags, "-filetype=obj", language=language, output=code_object)
        _tool("ld.lld-22", "-static", driver_object, code_object, "-o", program)
        return _tool(target.emulator, program)


def printed_numbers(output):
    return [int(line, 16) for line in output.split()]
