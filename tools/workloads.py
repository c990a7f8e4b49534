"""Builds AMDGPU inputs for the benchmarks, as IR or as MIR before si-fold-operands. Needs LLVM 22, clang and libclc."""

import re
from pathlib import Path
from random import Random

from toolchain import output

NAME = re.compile(r"(?P<source>libclc|fmod|function(?P<size>\d+))-(?P<cpu>gfx\w+)")

_LIBCLC = "/usr/lib/clc/amdgcn-amd-amdhsa.bc"
_LIBCLC_FUNCTIONS = {
    "libclc": "^_Z[0-9]+[a-z_0-9]+(f|d|ff|dd|fff|ddd|ii|jj|ll|mm|i|j|l|m|Dh|DhDh)$",  # the scalar overloads
    "fmod": "^_Z4fmodff$",
}
_STATEMENTS_PER_SIZE = 200
_STATEMENTS = (
    "{x} = ({x} ^ {large}u) + ({y} >> {small});",
    "{x} = {x} * {small} + ({y} & {large}u);",
    "if ({x} & 1u << {small}) out[{y} & 255] = {x} + {small}; else {y} += out[{x} & 63];",
    "while ({x} > {large}u) {{ {x} = {x} / 2 - {small}; {y} ^= {x}; }}",
)


def build(name: str, cache: Path) -> Path:
    """The workload's file, which is made on first use."""
    path = cache / f"{name}.mir"
    parts = NAME.fullmatch(name)
    if parts is None:
        raise ValueError(f"'{name}' is neither a file nor a workload")
    if not path.exists():
        cpu = parts["cpu"]
        ir = _long_function(int(parts["size"]), cpu) if parts["size"] else from_libclc(parts["source"])
        mir = output("llc-22", "-O2", f"-mcpu={cpu}", "-stop-before=si-fold-operands", "-o", "-", given=ir)
        cache.mkdir(parents=True, exist_ok=True)
        # On wave32, llc prints these opcodes with `$vcc_lo` but reads them only with `$vcc`.
        path.write_text(re.sub(r"((?:V_DIV_FMAS_|S_CBRANCH_VCC).*implicit (?:killed )?\$vcc)_lo", r"\1", mir))
    return path


def from_libclc(source: str) -> str:
    ir = output("llvm-extract-22", "-S", "--recursive", f"--rfunc={_LIBCLC_FUNCTIONS[source]}", _LIBCLC, "-o", "-")
    return re.sub(r", !mmra !\d+", "", ir)  # llc prints `mmra` in MIR but cannot read it


def library(source: str, cpu: str) -> str:
    """The IR of `libclc` or of a file."""
    if source == "libclc":
        return from_libclc(source)
    if not source.endswith(".bc"):
        return Path(source).read_text()
    ir = output("llvm-dis-22", source, "-o", "-")
    return _as_in_hip(ir, cpu) if Path(source).name == "ocml.bc" else ir


def _as_in_hip(ocml: str, cpu: str) -> str:
    """With the control constants and the denormal mode that clang gives it by default, and every function kept."""
    version = int(cpu[3:-2]) * 1000 + int(cpu[-2], 16) * 100 + int(cpu[-1], 16)
    controls = {"ISA_version": version, "correctly_rounded_sqrt32": 1}
    ocml = re.sub(
        r"^@__oclc_(\w+) = external (.* constant i\d+)",
        lambda found: f"@__oclc_{found[1]} = internal {found[2]} {controls.get(found[1], 0)}",
        ocml,
        flags=re.M,
    )
    ocml = ocml.replace("define linkonce_odr hidden", "define hidden").replace('"dynamic,dynamic"', '"ieee,ieee"')
    return output("opt-22", "-O3", "-S", f"-mcpu={cpu}", given=ocml)


def sampled(ir: str, every: int) -> str:
    """Every Nth function, with those that it calls."""
    if every == 1:
        return ir
    names = re.findall(r"^define [^@]*@([\w.$]+)\(", ir, re.M)[::every]
    return output("llvm-extract-22", "-S", "--recursive", *(f"--func={name}" for name in names), given=ir)


def _long_function(size: int, cpu: str) -> str:
    random = Random(0)
    lines = ["unsigned f(unsigned a, unsigned b, unsigned c, volatile unsigned *out) {"]
    for _ in range(size * _STATEMENTS_PER_SIZE):
        x, y = random.sample("abc", 2)
        constants = {"small": random.randrange(2, 32), "large": random.randrange(1 << 8, 1 << 31)}
        lines.append(random.choice(_STATEMENTS).format(x=x, y=y, **constants))
    lines.append("return a + (b ^ c); }")
    flags = ["--target=amdgcn-amd-amdhsa", f"-mcpu={cpu}", "-nogpulib", "-O1", "-S", "-emit-llvm"]
    return output("clang-22", *flags, "-x", "c", "-", "-o", "-", given="\n".join(lines))
