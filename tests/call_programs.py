"""Random signatures in LLVM IR, to run with one side translated by mirtool and the other compiled by llc.

The sender of each scalar loads it from `@noise`, and stores it in `@sent`; the receiver stores it in `@got`. The
program's exit status is the number of the first call after which the two differ.
"""

import re
import subprocess

SCALARS = [
    "i1",
    "i8",
    "i16",
    "i32",
    "i33",
    "i64",
    "i64",
    "i128",
    "i256",
    "ptr",
    "half",
    "float",
    "float",
    "double",
    "double",
    "fp128",
]
VECTORS = ["<2 x i32>", "<4 x float>", "<16 x i8>", "<1 x i64>", "<3 x i32>", "<8 x i32>", "<4 x i8>", "<2 x half>"]
SLOT, SLOTS = 32, 256
GLOBALS = "".join(f"@{name} = external dso_local global i8, align 32\n" for name in ("noise", "sent", "got"))
EXITS = {
    "riscv64": ("call main", ".word 0x05d00893", "li t0, 93", "ecall"),  # `li a7, 93`; RV64E uses t0
    "aarch64": ("bl main", "mov x8, 93", "svc 0"),
}
RUNTIME = """
define i1 @differ() {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%n, %loop]
  %d = phi i1 [false, %entry], [%e, %loop]
  %p = getelementptr i8, ptr @sent, i64 %i
  %q = getelementptr i8, ptr @got, i64 %i
  %a = load i8, ptr %p
  %b = load i8, ptr %q
  %c = icmp ne i8 %a, %b
  %e = or i1 %c, %d
  %n = add i64 %i, 1
  %more = icmp ult i64 %n, 8192
  br i1 %more, label %loop, label %end
end:
  ret i1 %e
}
define ptr @memcpy(ptr %to, ptr %from, i64 %size) {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%n, %loop]
  %p = getelementptr i8, ptr %from, i64 %i
  %q = getelementptr i8, ptr %to, i64 %i
  %a = load i8, ptr %p
  store i8 %a, ptr %q
  %n = add i64 %i, 1
  %more = icmp ult i64 %n, %size
  br i1 %more, label %loop, label %end
end:
  ret ptr %to
}
"""


def spelt(type):
    """A list is an array, and a tuple a struct."""
    if isinstance(type, str):
        return type
    return f"[{len(type)} x {spelt(type[0])}]" if isinstance(type, list) else f"{{{', '.join(map(spelt, type))}}}"


class Code:
    """One function's lines. Both sides go through the same values in the same order, so their slots agree."""

    def __init__(self):
        self.lines, self.slot = [], 0

    def add(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def place(self, table):
        return f"ptr getelementptr (i8, ptr @{table}, i64 {SLOT * self.slot})"

    def make(self, type, attribute=""):
        if not isinstance(type, str):
            whole = "poison"
            for index, member in enumerate(type):
                part = self.make(member)
                whole = self.add(f"insertvalue {spelt(type)} {whole}, {spelt(member)} {part}, {index}")
            return whole
        if type in ("i1", "i33"):
            value = self.add(f"trunc i64 {self.add('load i64, ' + self.place('noise'))} to {type}")
        else:
            value = self.add(f"load {type}, {self.place('noise')}")
        self.note(type, value, attribute, "sent")
        return value

    def note(self, type, value, attribute="", table="got"):
        if not isinstance(type, str):
            for index, member in enumerate(type):
                self.note(member, self.add(f"extractvalue {spelt(type)} {value}, {index}"))
            return
        if type in ("i1", "i8", "i16", "i32", "i33"):
            type, value = "i64", self.add(f"{'sext' if attribute == 'signext' else 'zext'} {type} {value} to i64")
        self.lines.append(f"store {type} {value}, {self.place(table)}")
        self.slot += 1

    def define(self, heading):
        return "\n".join([f"define {heading} {{", *self.lines, "}\n"])


def random_value(rng, scalars):
    """A type and an attribute."""
    kind, type = rng.random(), rng.choice(scalars)
    members = [each for each in scalars if each != "i256"]  # RISC-V refuses those
    if kind < 0.15:
        return [rng.choice(members)] * rng.randint(1, 4), ""
    if kind < 0.25:
        return tuple(rng.choices(members, k=rng.randint(1, 3))), ""
    return type, rng.choice(["", "signext", "zeroext"]) if re.fullmatch("i(8|16|32)", type) else ""


def random_call(rng, name, scalars, unnamed_types):
    """The caller's text and the callee's. The callee may hand all to a second one by a tail call."""
    result, extension = random_value(rng, scalars)
    values = [random_value(rng, scalars) for _ in range(rng.choice([2, 6, 12, 30]))]
    unnamed = rng.choices(unnamed_types, k=rng.randint(1, 14)) if rng.random() < 0.35 else []
    convention = "" if unnamed else rng.choice(["", "", "fastcc"])
    copied = rng.randrange(len(values)) if rng.random() < 0.25 else None
    caller, callee, arguments, parameters = Code(), Code(), [], []
    for position, (type, attribute) in enumerate(values):
        value, received, declared = caller.make(type, attribute), f"%a{position}", f"{spelt(type)} {attribute}"
        if position == copied:
            address, declared = caller.add(f"alloca {spelt(type)}"), f"ptr byval({spelt(type)})"
            caller.lines.append(f"store {spelt(type)} {value}, ptr {address}")
            value, received = address, callee.add(f"load {spelt(type)}, ptr {received}")
        callee.note(type, received, attribute)
        arguments.append(f"{declared} {value}")
        parameters.append(f"{declared} %a{position}")
    if unnamed:
        first, second = callee.add("alloca [4 x i64]"), callee.add("alloca [4 x i64]")
        callee.lines.append(f"call void @llvm.va_start.p0(ptr {first})")
        callee.lines.append(f"call void @llvm.va_copy.p0(ptr {second}, ptr {first})")
    for type in unnamed:
        arguments.append(f"{type} {caller.make(type)}")
        callee.note(type, callee.add(f"va_arg ptr {second}, {type}"))
    callee.lines.append(f"ret {spelt(result)} {callee.make(result, extension)}")

    start, listed = f"{convention} {extension} {spelt(result)}", ", ".join(parameters + ["..."] * bool(unnamed))
    types = ", ".join(["ptr" if n == copied else spelt(type) for n, (type, _) in enumerate(values)] + ["..."])
    called = caller.add(f"call {start} {f'({types})' * bool(unnamed)} @{name}({', '.join(arguments)})")
    caller.note(result, called, extension)
    caller.lines.append("ret void")
    calling = f"declare {start} @{name}({listed})\n" + caller.define(f"void @call_{name}()")
    if unnamed or rng.random() < 0.5:
        return calling, callee.define(f"{start} @{name}({listed})"), bool(unnamed)
    relay = Code()
    relay.lines.append(f"ret {spelt(result)} {relay.add(f'tail call {start} @last_{name}({listed})')}")
    both = callee.define(f"{start} @last_{name}({listed})") + relay.define(f"{start} @{name}({listed})")
    return calling, both, False


def random_program(rng, arch, scalars, count, unnamed_types):
    """For each call its two sides and whether it is variadic; and the rest of the program."""
    calls = [random_call(rng, f"f{number}", scalars, unnamed_types) for number in range(count)]
    noise = "".join(f"\\{rng.randrange(256):02X}" for _ in range(SLOT * SLOTS))
    rest = "".join(f'module asm "{line}"\n' for line in (".globl _start", "_start:", *EXITS[arch]))
    rest += f'@noise = global [{SLOT * SLOTS} x i8] c"{noise}", align 32\n'
    rest += "".join(f"@{name} = global [{SLOT * SLOTS} x i8] zeroinitializer, align 32\n" for name in ("sent", "got"))
    main = Code()
    status = "0"
    for number in reversed(range(count)):
        rest += f"declare void @call_f{number}()\n"
        main.lines.append(f"call void @call_f{number}()")
        is_first = main.add(f"icmp eq i32 {status}, 0")
        fails = main.add(f"and i1 {main.add('call i1 @differ()')}, {is_first}")
        status = main.add(f"select i1 {fails}, i32 {number + 1}, i32 {status}")
    main.lines.append(f"ret i32 {status}")
    return calls, rest + RUNTIME + main.define("i32 @main()")


def run(folder, arch, objects):
    subprocess.run(["ld.lld-22", "-static", *objects, "-o", folder / "program"], check=True)
    return subprocess.run([f"qemu-{arch}", folder / "program"], timeout=20).returncode
