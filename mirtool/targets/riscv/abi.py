"""RISC-V's conventions. The ABI's name ends in `f` or `d` if floats have registers, and in `e` if there are few."""

from functools import cache
from typing import ClassVar

from mirtool.errors import MirError
from mirtool.ir import Function
from mirtool.semantics.abi import C_CONVENTIONS, Abi, CallForm, Convention, has_usual_saves, numbered

_FLOAT_BITS = {"f": 32, "d": 64}
_FLOAT_VIEWS = {16: "h", 32: "f", 64: "d"}
_FLOAT_FEATURES = {"half": "zfhmin", "bfloat": "zfbfmin", "float": "f", "double": "d"}
_FAST_FLOATS = (*range(10, 18), *range(8), *range(28, 32))


def _chosen_suffix(function: Function) -> str:
    """That of the module's ABI, if the CPU has its registers; otherwise the best for the CPU, as llc chooses it."""
    machine, stated = function.machine, function.ir.abi
    if machine.has("e"):
        return "e"
    if stated in ("lp64", "lp64e") or (stated in ("lp64f", "lp64d") and machine.has(stated[-1])):
        return stated.removeprefix("lp64")
    return "d" if machine.has("d") else "f" if machine.has("f") else ""


@cache
def _with_suffix(word: int, suffix: str) -> Convention:
    integers = numbered("$x{}", 10, 6 if suffix == "e" else 8)
    plain = Convention(word, integers, integers[:2], word, word, word // 8 if suffix == "e" else 16, splits=True)
    if suffix not in _FLOAT_BITS:
        return plain._replace(float_arguments=())
    floats = numbered("$f{}_" + suffix, 10, 8)
    return plain._replace(float_arguments=floats, float_results=floats[:2], float_bits=_FLOAT_BITS[suffix])


class RiscvAbi(Abi):
    link = "$x1"
    lasting = ("$x3", "$x4", "$frm")
    plain_returns = r"PseudoRET"
    return_opcode = "PseudoRET"
    other_exits: ClassVar = {"UNIMP": "leaves by G_TRAP"}

    def convention(self, function: Function, name: str, is_variadic: bool) -> Convention | None:
        if name not in C_CONVENTIONS:
            return None
        machine, suffix = function.machine, function.ir.abi[-1:]
        word = machine.pointer_bits()
        plain = _with_suffix(word, "e" if suffix == "e" or machine.has("e") else "")._replace(float_arguments=None)
        if name:  # `fastcc` starts with the same integer registers, and has its own way with all else
            return plain._replace(splits=False)
        if suffix not in _FLOAT_BITS:
            return plain._replace(float_arguments=()) if suffix else plain
        return _with_suffix(word, suffix) if machine.has(suffix) else plain

    def full_convention(self, function: Function, name: str) -> Convention:
        machine, suffix = function.machine, _chosen_suffix(function)
        if name not in C_CONVENTIONS:
            raise MirError(f"the calling convention '{name}' is not supported")
        usual = _with_suffix(64, suffix)._replace(
            preserved=f"csr_ilp32{suffix}_lp64{suffix}",
            native_floats=tuple(type for type, feature in _FLOAT_FEATURES.items() if machine.has(feature)),
            has_other_vectors=machine.has("zve32x"),
            max_results=2,
            floats_overflow=True,
            max_words=2,
            signs_ints=True,
            has_flat_varargs=True,
        )
        if not name:
            return usual
        if machine.has("zfinx"):
            raise MirError("the calling convention 'fastcc' is not supported with Zfinx")
        # It takes the temporaries too, and float registers whatever the ABI.
        return usual._replace(
            arguments=usual.arguments + (() if suffix == "e" else numbered("$x{}", 28, 4)),
            float_arguments=tuple(f"$f{number}_d" for number in _FAST_FLOATS) if machine.has("f") else (),
            float_bits=64 if machine.has("d") else 32,
            floats_overflow=False,
            packs_floats=True,
            aligns_splits=False,
            max_words=None,
        )

    def register_view(self, register: str, bits: int) -> str:
        return register[:-1] + _FLOAT_VIEWS[bits] if register.startswith("$f") else register

    def call_form(self, function: Function, is_direct: bool, returns_twice: bool) -> CallForm:
        if is_direct:
            return CallForm("PseudoCALL", callee_flags=("riscv-call",))
        if function.machine.has("experimental-zicfilp"):  # $x7 holds the landing pad's label
            return CallForm("PseudoCALLIndirectNonX7", "gprjalrnonx7")
        return CallForm("PseudoCALLIndirect", "gprjalr")

    def tail_call_form(self, function: Function, is_direct: bool) -> CallForm | None:
        if is_direct:
            return CallForm("PseudoTAIL", callee_flags=("riscv-call",))
        return None if function.machine.has("experimental-zicfilp") else CallForm("PseudoTAILIndirect", "gprtc")

    def record_save_area(self, function: Function, size: int) -> None:
        function.header.set_field("machineFunctionInfo", "varArgsSaveSize", str(size))

    def preserved_mask(self, function: Function) -> str | None:
        machine = function.machine
        abi = function.ir.abi or ("lp64e" if machine.has("e") else "lp64d" if machine.has("d") else "lp64")
        return f"csr_{abi.replace('lp64', 'ilp32')}_{abi}" if has_usual_saves(function) else None


ABI = RiscvAbi()
