"""RISC-V's conventions. The ABI's name ends in `f` or `d` if floats have registers, and in `e` if there are few."""

from mirtool.ir import Function
from mirtool.semantics.abi import C_CONVENTIONS, Abi, Convention, has_usual_saves, numbered

_FLOAT_BITS = {"f": 32, "d": 64}


class RiscvAbi(Abi):
    link = "$x1"
    lasting = ("$x3", "$x4", "$frm")
    plain_returns = r"PseudoRET"

    def convention(self, function: Function, name: str, is_variadic: bool) -> Convention | None:
        if name not in C_CONVENTIONS:
            return None
        machine, suffix = function.machine, function.ir.abi[-1:]
        word, is_embedded = machine.pointer_bits(), suffix == "e" or machine.has("e")
        integers = numbered("$x{}", 10, 6 if is_embedded else 8)
        alignment = word // 8 if is_embedded else 16
        plain = Convention(word, integers, integers[:2], word, word, alignment, splits=True)
        if name:  # `fastcc` starts with the same integer registers, and has its own way with all else
            return plain._replace(splits=False)
        if suffix not in _FLOAT_BITS:
            return plain._replace(float_arguments=()) if suffix else plain
        if not machine.has(suffix):
            return plain
        floats = numbered("$f{}_" + suffix, 10, 8)
        return plain._replace(float_arguments=floats, float_results=floats[:2], float_bits=_FLOAT_BITS[suffix])

    def preserved_mask(self, function: Function) -> str | None:
        machine = function.machine
        abi = function.ir.abi or ("lp64e" if machine.has("e") else "lp64d" if machine.has("d") else "lp64")
        return f"csr_{abi.replace('lp64', 'ilp32')}_{abi}" if has_usual_saves(function) else None


ABI = RiscvAbi()
