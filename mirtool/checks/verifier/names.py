"""What a function names must exist: in the target's tables, in its own header, or in the embedded module.

A name is called missing only where the list of names is known to be whole.
"""

from __future__ import annotations

import re
from functools import cache, cached_property

from mirtool import ir
from mirtool.errors import MirError, suggestion
from mirtool.ir import Function, Instruction, Reg, element_of
from mirtool.llvm_ir import EmbeddedModule
from mirtool.llvm_ir.symbols import Body, Symbols, symbols_of
from mirtool.machine import Machine

from .common import Problems, error_at, header_error, heading_error, is_from_newer_llvm, tables_apply

_INTEGER_PREDICATES = ("eq", "ne", "ugt", "uge", "ult", "ule", "sgt", "sge", "slt", "sle")
_FLOAT_PREDICATE = re.compile(r"[ou](eq|ne|gt|ge|lt|le)|ord|uno|true|false")
_CFI_ARGUMENTS = {  # r is a register, i an integer
    **dict.fromkeys(("same_value", "def_cfa_register", "restore", "undefined"), "r"),
    **dict.fromkeys(("offset", "rel_offset", "val_offset", "def_cfa"), "ri"),
    **dict.fromkeys(("def_cfa_offset", "adjust_cfa_offset"), "i"),
    "register": "rr",
    "llvm_def_aspace_cfa": "rii",
}
_SIGNED_64 = range(-(1 << 63), 1 << 63)
_ANY_64 = range(-(1 << 63), 1 << 64)
_ADDRESS_SPACES = 1 << 24
_NAMED_BLOCK = re.compile(r"%bb\.(\d+)\.([\w.$-]+)")
_MAX_DIGITS = 10
_PLAIN_NAME = re.compile(r"[A-Za-z_.$-][\w.$-]*")

# What the body names must exist: opcodes, registers, classes, masks, stack objects, constants and jump tables.


def check_names(function: Function) -> Problems:
    return _check_names(function, tables_apply(function) and not is_from_newer_llvm(function))


def newer_names(function: Function) -> list[MirError]:
    """The classes, indices and masks that the tables lack, and that a newer LLVM which wrote the function may have."""
    if not (tables_apply(function) and is_from_newer_llvm(function)):
        return []
    faults = {problem.message for problem in check_names(function)}
    lacking = (problem for problem in _check_names(function, True) if problem.message not in faults)
    return [problem for problem in lacking if not problem.message.startswith("unknown opcode")]


def _check_names(function: Function, has_tables: bool) -> Problems:
    names = _Names(function, has_tables)
    faults: dict[ir.Operand, str | None] = {}
    for block in function.blocks:
        for livein in block.liveins:
            if fault := names.register_fault(livein.register):
                yield heading_error(block, "liveins", fault)
        for inst in block:
            if names.has_tables and function.machine.opcode(inst.opcode) is None:
                yield error_at(inst, inst.opcode, f"unknown opcode '{inst.opcode}'")
            if inst.text and "%bb." in inst.text:
                yield from _check_block_names(inst, inst.text)
            sources = [access.source for access in inst.memory if isinstance(access.source, ir.StackRef)]
            for operand in (*inst.operands, *sources):
                if operand not in faults:
                    faults[operand] = names.fault(ir.without_target_flags(operand))
                if fault := faults[operand]:
                    yield error_at(inst, operand.name if isinstance(operand, Reg) else operand, fault)
    yield from _check_annotations(function, names.has_tables)


def _check_block_names(inst: ir.Instruction, text: str) -> Problems:
    """A reference may repeat its block's name, which only the line's text keeps."""
    targets = {str(block.number): block for block in inst.targets}
    for found in _NAMED_BLOCK.finditer(text.partition(";")[0]):
        block = targets.pop(found[1], None)
        if block is not None and found[2] != block.name:
            yield error_at(inst, found[0], f"the name of {block} is not '{found[2]}'")


def _check_annotations(function: Function, has_tables: bool) -> Problems:
    registers, table = function.registers, function.machine.registers
    declared = registers.declarations.classes
    for name in registers.names():
        kind, type = registers.classes[name], registers.types.get(name)
        if has_tables and kind != ir.NO_BANK and kind not in table.banks and table.register_class(kind) is None:
            yield registers.error(name, f"unknown register class or bank '{kind}'")
        elif declared.get(name, kind) not in (kind, ir.NO_BANK) and not function.version:  # else the printer mends it
            yield registers.error(name, f"{name} is declared with the class '{declared[name]}', not '{kind}'")
        if type is not None and (fault := type_fault(type)):
            yield registers.error(name, fault)


def type_fault(type: ir.Type) -> str | None:
    element = element_of(type)
    if isinstance(element, ir.Pointer) and element.address_space >= _ADDRESS_SPACES:
        return f"an address space must be less than {_ADDRESS_SPACES}"
    if isinstance(type, ir.Vector) and type.count >= 1 << 16:
        return "a vector must have fewer than 65536 elements"
    if isinstance(type, ir.Vector) and isinstance(element, ir.Scalar) and not element.bits:
        return "a vector's elements cannot be empty"
    return None


@cache
def _has_register(machine: Machine, name: str) -> bool:
    return name == "$noreg" or machine.registers.has(name)


@cache
def _mask_names(machine: Machine) -> frozenset[str]:
    return frozenset(machine.registers.mask_names())


class _Names:
    def __init__(self, function: Function, has_tables: bool) -> None:
        self._function = function
        self.has_tables = has_tables

    @cached_property
    def _constants(self) -> set[str]:
        return {str(entry.get("id")) for entry in self._function.header.entries("constants")}

    @cached_property
    def _jump_tables(self) -> dict[int, list[int]]:
        return self._function.jump_tables()

    def register_fault(self, name: str) -> str | None:
        if self.has_tables and name[0] == "$" and not _has_register(self._function.machine, name):
            return f"unknown register {name}"
        return None

    def fault(self, operand: ir.Operand) -> str | None:
        if isinstance(operand, Reg):
            return self._index_fault(operand.sub) if operand.sub else self.register_fault(operand.name)
        if getattr(operand, "offset", 0) not in _SIGNED_64:
            return "an offset must fit in 64 bits"
        match operand:
            case ir.Imm(value) if value not in _ANY_64:
                return "an immediate must fit in 64 bits"
            case ir.SubRegisterIndex(name):
                return self._index_fault(name)
            case ir.StackRef():
                return self._stack_fault(operand)
            case ir.ConstantRef(index) if str(index) not in self._constants:
                return f"%const.{index} is not declared in 'constants'"
            case ir.JumpTableRef(index) if index not in self._jump_tables:
                return f"{operand} is not declared in 'jumpTable'"
            case ir.RegisterMask(None, listed) | ir.LiveOut(listed):
                return next(filter(None, map(self.register_fault, listed)), None)
            case ir.RegisterMask(str(name)) if self.has_tables:
                known = _mask_names(self._function.machine)
                return None if name in known else f"unknown register mask '{name}'{suggestion(name, known)}"
            case ir.Predicate(name, is_float):
                is_known = _FLOAT_PREDICATE.fullmatch(name) if is_float else name in _INTEGER_PREDICATES
                return None if is_known else f"unknown predicate '{name}'"
            case ir.Cfi():
                return self._cfi_fault(operand)
        return None

    def _index_fault(self, index: str) -> str | None:
        if self.has_tables and self._function.machine.registers.sub_index(index) is None:
            return f"unknown sub-register index '{index}'"
        return None

    def _stack_fault(self, ref: ir.StackRef) -> str | None:
        found = self._function.frame.lookup(ref)
        if found is None:
            return f"{ref} is not declared in '{'fixedStack' if ref.fixed else 'stack'}'"
        if ref.name and ref.name != found.ref.name:
            return f"the name of %stack.{ref.index} is not '{ref.name}'"
        return None

    def _cfi_fault(self, cfi: ir.Cfi) -> str | None:
        given = "".join("r" if isinstance(argument, str) else "i" for argument in cfi.arguments)
        wanted = _CFI_ARGUMENTS.get(cfi.directive, given)
        if given != wanted:
            kinds = ("a register" if kind == "r" else "an integer" for kind in wanted)
            return f"'{cfi.directive}' takes {' and '.join(kinds)}"
        registers = (argument for argument in cfi.arguments if isinstance(argument, str))
        return next(filter(None, map(self.register_fault, registers)), None)


# References into the embedded LLVM IR module.


def _lacks(known: set[str], name: str) -> bool:
    """Numbered values need no label in the module, and quoted names have several spellings: both pass."""
    return name not in known and _PLAIN_NAME.fullmatch(name) is not None


def check_ir_references(function: Function, module: EmbeddedModule) -> Problems:
    if module.is_empty:
        return
    symbols = symbols_of(module)
    if body := symbols.body(function.name):
        yield from _References(function, symbols, body).check()
    elif _lacks(symbols.globals, function.name):
        yield function.error(f"the embedded module has no function '{function.name}'")


class _References:
    def __init__(self, function: Function, symbols: Symbols, body: Body) -> None:
        self._function = function
        self._symbols = symbols
        self._body = body
        self._own_nodes = function.header.raw("machineMetadataNodes") or ""
        self._own_metadata = Symbols(self._own_nodes).metadata

    def check(self) -> Problems:
        yield from self._check_header()
        for block in self._function.blocks:
            named = (word.partition("%ir-block.")[2] for word in block.attributes)
            for name in filter(None, (block.name, *named)):
                if self._lacks_block(name):
                    yield block.error(f"the IR function has no block '{name}'")
            for inst in block:
                yield from self._check_instruction(inst)

    def _lacks_block(self, name: str) -> bool:
        if name.isdecimal() and len(name) < _MAX_DIGITS:
            return name not in self._body.labels and int(name) > self._body.highest_number
        return _lacks(self._body.labels, name)

    def _check_header(self) -> Problems:
        for label in dict.fromkeys(re.findall(r"![0-9]+", self._own_nodes)):
            if self._kind(label) is None:
                yield header_error(self._function, "machineMetadataNodes", f"{label} is not defined", rf"{label}\b")
        for found in self._function.frame.objects:
            if not found.ref.fixed and _lacks(self._body.values, found.ref.name):
                message = f"the IR function has no alloca '{found.ref.name}'"
                yield header_error(self._function, "stack", message, rf"\bid:\s*{found.ref.index}\b")

    def _kind(self, label: str) -> str | None:
        return self._own_metadata.get(label, self._symbols.metadata.get(label))

    def _check_instruction(self, inst: Instruction) -> Problems:
        mentioned: list[object] = [ir.without_target_flags(item) for item in inst.operands if type(item) is not ir.Reg]
        for name, value in inst.attributes:
            mentioned.append(value)
            kind = self._kind(value.label) if isinstance(value, ir.MetadataRef) else None
            if name == "debug-location" and kind not in (None, "DILocation"):
                yield error_at(inst, value, f"{value} is not a DILocation")
        for access in inst.memory:
            mentioned += [access.source, *(node for _, node in access.metadata)]
        for item in mentioned:
            if fault := self._fault(item):
                yield error_at(inst, item, fault)

    def _fault(self, item: object) -> str | None:
        match item:
            case ir.Global(name) | ir.BlockAddress(name) if _lacks(self._symbols.globals, name):
                return f"the embedded module has no global @{name}"
            case ir.IrValue(label) if label.startswith("%ir.") and _lacks(
                self._body.values, label.removeprefix("%ir.")
            ):
                return f"the IR function has no value {label}"
            case ir.MetadataRef(label) if label.startswith("!") and self._kind(label) is None:
                return f"{label} is not defined"
        return None
