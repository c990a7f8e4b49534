"""Seeded C programs without undefined behaviour. All but `lanes` have a `main` that prints a checksum."""

import tempfile
from pathlib import Path
from random import Random

from toolchain import output

_PRELUDE = "typedef unsigned u32; typedef unsigned long long u64;\nvoid mix(u64), report(void);\n"
_CONSTANTS = (0, 1, 7, 64, 65, 0xFF, 0xFFFF, 0xFFFFFFF0, 0x3F800000, 0x80000000)


def csmith(seed: int) -> str:
    """General C: globals, structs, bit-fields, pointers and calls."""
    flags = ["--no-argc", "--no-packed-struct", "--no-unions", "--max-funcs", 4]
    with tempfile.TemporaryDirectory() as scratch:  # Csmith leaves a file where it runs
        return output("csmith", "--seed", seed, *flags, folder=Path(scratch))


def lanes(seed: int) -> str:
    """`f(a, b, c)`, for a GPU: arithmetic under branches and loops that differ from lane to lane."""
    return _PRELUDE + _function(Random(seed), "f")


def arithmetic(seed: int) -> str:
    """Several such functions, for a CPU."""
    random = Random(seed)
    functions = "".join(_function(random, f"f{n}") for n in range(4))
    calls = "".join(f"mix(f{n}(x, x >> 7 ^ i, i));" for n in range(4))
    return _program(functions, f"for (u32 i = 0, x = 1; i < 200; i++, x = x * 1664525 + 1013904223) {{ {calls} }}")


def vectors(seed: int) -> str:
    """Vectors that cross between the integer, float and double domains."""
    random = Random(seed)

    def statement() -> str:
        to, x, y = (f"v{random.randrange(4)}" for _ in range(3))
        kind, count = random.choice([("I", 4), ("F", 4), ("D", 2), ("L", 2)])
        blend = ", ".join(str(lane + count * random.randrange(2)) for lane in range(count))
        unpack = ", ".join(str(lane // 2 + count * (lane % 2)) for lane in range(count))
        forms = [
            f"{to} = {x} {random.choice('&|^+')} {y};",
            f"{to} = ~{x} & {y};",
            f"{to} = (I)((F)({x} & 0x3fffffff | 0x20000000) * (F)({y} & 0x3fffffff | 0x20000000));",
            f"{to} = (I)((D)((L){x} >> 3) + (D)((L){y} >> 3));",
            f"{to} = (I)__builtin_shufflevector(({kind}){x}, ({kind}){y}, {random.choice([blend, unpack])});",
            f"{to} = m[i + {random.randrange(8)} & 7];",
            f"if (i & {1 << random.randrange(3)}) {{ {to} ^= {x}; m[{random.randrange(8)}] = {y}; }}",
        ]
        return random.choice(forms)

    elements = {"I": "u32", "L": "u64", "F": "float", "D": "double"}
    text = "".join(f"typedef {each} {name} __attribute__((vector_size(16)));\n" for name, each in elements.items())
    text += (
        f"union {{ u32 w[32]; I v[8]; }} data = {{{{{', '.join(str(random.getrandbits(32)) for _ in range(32))}}}}};\n"
    )
    for n in range(6):
        text += (
            f"__attribute__((noinline)) void f{n}(I *m, u32 n) {{\nI v0 = m[0], v1 = m[1], v2 = m[2], v3 = m[3];\n"
            f"for (u32 i = 0; i < n; i++) {{ {' '.join(statement() for _ in range(14))} }}\n"
            "m[0] ^= v0; m[1] = v1 & v2; m[2] += v3;\n}\n"
        )
    stir = "for (int i = 0; i < 32; i++) mix(data.w[i]), data.w[i] += i * 2654435761u;\n"
    return _program(text, "".join(f"f{n}(data.v, 9); {stir}" for n in range(6)))


def dispatch(seed: int) -> str:
    """A threaded interpreter, whose computed gotos are what tail duplication is for."""
    random = Random(seed)
    count = random.randrange(4, 12)
    labels = "".join(f"&&op{n}, " for n in range(count))
    handlers = "".join(
        f"op{n}: {x} += {_expression(random, 2)}; {{ u32 t = {x}; {x} = {y}; {y} = t; }} goto *table[*code++];\n"
        for n in range(count)
        for x, y in [random.sample("abc", 2)]
    )
    return _program(
        "__attribute__((noinline)) u32 f(const unsigned char *code, u32 a, u32 b, u32 c) {\n"
        f"static void *table[] = {{{labels}&&end}};\ngoto *table[*code++];\n{handlers}end: return a ^ b ^ c;\n}}\n"
        f"unsigned char code[] = {{{', '.join(str(random.randrange(count)) for _ in range(300))}, {count}}};\n",
        "for (u32 i = 0; i < 20; i++) mix(f(code, i, i * 77777, ~i));",
    )


def _program(definitions: str, main: str) -> str:
    return f"{_PRELUDE}{definitions}int main(void) {{ {main} report(); return 0; }}\n"


def _function(random: Random, name: str) -> str:
    body = _block(random, 3, in_loop=False) + _block(random, 2, in_loop=False)
    return f"__attribute__((noinline)) u32 {name}(u32 a, u32 b, u32 c) {{\n{body}return a + (b ^ c);\n}}\n"


def _block(random: Random, depth: int, in_loop: bool) -> str:
    return "".join(_statement(random, depth, in_loop) + "\n" for _ in range(random.randrange(2, 4)))


def _statement(random: Random, depth: int, in_loop: bool) -> str:
    roll, variable = random.random(), random.choice("abc")
    test = f"if (({_expression(random, 1)} & 7) {random.choice(['<', '>', '==', '!='])} {random.randrange(1, 6)})"
    if depth and roll < 0.25:
        return f"{test} {{ {_block(random, depth - 1, in_loop)} }} else {{ {_block(random, depth - 1, in_loop)} }}"
    if depth and roll < 0.42:
        loop = f"for (u32 i = 0, n = {random.choice('abc')} & 7; i < n; i++)"
        return f"{loop} {{ {variable} += i; {_block(random, depth - 1, in_loop=True)} }}"
    if in_loop and roll < 0.55:
        return f"{test} {random.choice(['break', 'break', 'continue', 'return b'])};"
    return f"{variable} {random.choice('+^-')}= {_expression(random, 2)};"


def _expression(random: Random, depth: int) -> str:
    if not depth:
        return random.choice([*"abcabc", f"{random.choice([*_CONSTANTS, random.getrandbits(32)])}u"])
    x, y, shift = _expression(random, depth - 1), _expression(random, depth - 1), random.randrange(1, 32)
    as_float = f"((float)(signed char){x} * 0.015625f + (float)({y} & 3))"
    forms = [
        f"({x} {random.choice('+-*')} {y})",
        f"({x} {random.choice('&|^')} {y})",
        f"({x} {random.choice(['<<', '>>'])} {random.choice([shift, f'({y} & 31)'])})",
        f"(u32)((int){x} >> {shift})",
        f"({x} >> {shift} & {(1 << random.randrange(1, 17)) - 1})",
        f"({x} << 16 | {y} & 0xffff)",
        f"(u32)({random.choice(['signed char', 'unsigned char', 'short', 'unsigned short'])}){x}",
        f"({x} < {y} ? {x} : {y})",
        f"((int){x} > (int){y} ? {shift}u : {y})",
        f"(u32)((((u64){x} << 32 | {y}) {random.choice('+^*&')} {random.getrandbits(64)}ull) >> {shift})",
        f"({x} {random.choice('/%')} {random.choice([3, 10, 16, 1000])}u)",
        f"(u32)__builtin_{random.choice(['popcount', 'clz', 'ctz'])}({x} | 256)",
        f"(u32)(__builtin_fminf(__builtin_fmaxf({as_float}, 0.0f), 1.0f) * 1024.0f)",
    ]
    return random.choice(forms)
