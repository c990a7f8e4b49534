"""The YAML header: its syntax, the registers, objects and tables that it declares, and the properties that it states.

llc believes a stated property without looking at the body, so each is held against the body here.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from mirtool.checks.rules import check_rules
from mirtool.errors import MirError
from mirtool.ir import NO_BANK, Function, Property, StackRef
from mirtool.transform.powers_of_two import is_power_of_two

from .common import Problems, header_error, tables_apply

_JUMP_TABLE_KINDS = (
    *("block-address", "gp-rel64-block-address", "gp-rel32-block-address"),
    *("label-difference32", "label-difference64", "inline", "custom32"),
)
BOOLEANS = ("true", "false", "yes", "no", "on", "off", "y", "n")
_FIELDS_RULED_OUT = {"spill-slot": ("isAliased", "isImmutable"), "variable-sized": ("size",)}
_OBJECT_KINDS = ("default", *_FIELDS_RULED_OUT)
_PHYSICAL = re.compile(r"\$[\w$-]+")
_STACK_OBJECT = re.compile(r"%(fixed-)?stack\.(\d{1,18})(?:\.[\w.$-]*)?")
_CALL_SITE = re.compile(r"\bbb:\s*(\d{1,18}),\s*offset:\s*(\d{1,18})")


def check_header(function: Function) -> Problems:
    header = function.header
    for key, count in Counter(header.keys()).items():
        if count > 1:
            yield header_error(function, key, f"the key '{key}' is given {count} times")
        try:
            if key in _KEY_CHECKS:
                yield from _KEY_CHECKS[key](function, key)
            elif key != "body":
                header.get(key)
        except MirError as error:
            yield error


def _boolean(function: Function, key: str) -> Problems:
    if str(function.header.get(key, "false")).lower() not in BOOLEANS:
        yield header_error(function, key, f"'{key}' must be true or false")


def _alignment(function: Function, key: str) -> Problems:
    if not is_alignment(function.header.get(key, "0")):
        yield header_error(function, key, "the alignment must be a power of two")


def is_alignment(value: object) -> bool:
    text = str(value)
    return text == "0" or not re.fullmatch(r"\d{1,20}", text) or is_power_of_two(int(text))


def _repeated_ids(function: Function, key: str, ids: list[object], prefix: str) -> Problems:
    for number, count in Counter(map(str, ids)).items():
        if not number.isdecimal():
            yield header_error(function, key, f"each entry of '{key}' needs a number as its id")
        elif count > 1:
            yield header_error(function, key, f"{prefix}{number} is declared twice", rf"\bid:\s*{number}\b")


def check_physical_register(function: Function, key: str, name: object) -> Problems:
    if not isinstance(name, str) or not _PHYSICAL.fullmatch(name):
        yield header_error(function, key, f"expected a physical register, not '{name}'", re.escape(str(name)))
    elif tables_apply(function) and name != "$noreg" and not function.machine.registers.has(name):
        yield header_error(function, key, f"unknown register {name}", re.escape(name))


def _registers(function: Function, key: str) -> Problems:
    entries = function.header.entries(key)
    for entry in entries:
        hint = entry.get("preferred-register")
        if hint and not str(hint).startswith("%"):
            yield from check_physical_register(function, key, hint)
    yield from _repeated_ids(function, key, [entry.get("id") for entry in entries], "%")
    table = function.machine.registers
    for kind in dict.fromkeys(function.registers.declarations.classes.values()) if tables_apply(function) else ():
        if kind != NO_BANK and kind not in table.banks and table.register_class(kind) is None:
            yield header_error(function, key, f"unknown register class or bank '{kind}'", re.escape(kind))


def _liveins(function: Function, key: str) -> Problems:
    for entry in function.header.entries(key):
        yield from check_physical_register(function, key, entry.get("reg", ""))
        virtual = str(entry.get("virtual-reg", ""))
        if virtual and not virtual.startswith("%"):
            yield header_error(function, key, f"expected a virtual register, not '{virtual}'", re.escape(virtual))


def _callee_saved(function: Function, key: str) -> Problems:
    for name in function.header.get(key, []):
        yield from check_physical_register(function, key, name)


def _stack(function: Function, key: str) -> Problems:
    entries = function.header.entries(key)
    prefix = "%fixed-stack." if key == "fixedStack" else "%stack."
    yield from _repeated_ids(function, key, [entry.get("id") for entry in entries], prefix)
    for entry in entries:
        for message in _object_faults(entry):
            place = rf"\bid:\s*{re.escape(str(entry.get('id')))}\b"
            yield header_error(function, key, f"{prefix}{entry.get('id')} {message}", place)
        if entry.get("callee-saved-register"):
            yield from check_physical_register(function, key, entry["callee-saved-register"])


def _object_faults(entry: dict[str, Any]) -> Iterator[str]:
    kind = str(entry.get("type", "default"))
    if kind not in _OBJECT_KINDS:
        yield f"has the unknown type '{kind}'"
    for field in _FIELDS_RULED_OUT.get(kind, ()):
        if field in entry:
            yield f"is of type {kind}, and so cannot have '{field}'"
    if not is_alignment(entry.get("alignment", 0)):
        yield "has an alignment that is not a power of two"
    for field in ("debug-info-variable", "debug-info-expression", "debug-info-location"):
        if entry.get(field) and not str(entry[field]).startswith(("!", "<")):
            yield f"needs a metadata node as its '{field}'"


def _constants(function: Function, key: str) -> Problems:
    yield from _repeated_ids(function, key, [entry.get("id") for entry in function.header.entries(key)], "%const.")


def _jump_table(function: Function, key: str) -> Problems:
    table = function.header.mapping(key)
    if table and table.get("kind") not in _JUMP_TABLE_KINDS:
        yield header_error(function, key, f"a jump table's kind is one of {', '.join(_JUMP_TABLE_KINDS)}", "kind:")
    for blocks in function.jump_tables().values():
        for number in blocks:
            if not function.has_block(number):
                yield header_error(function, key, f"there is no block bb.{number}", rf"%bb\.{number}\b")
    yield from _repeated_ids(function, key, [entry["id"] for entry in table.get("entries") or []], "%jump-table.")


def check_stack_object(function: Function, key: str, field: str, value: object) -> Problems:
    found = _STACK_OBJECT.fullmatch(str(value))
    if found is None or function.frame.lookup(StackRef(int(found[2]), fixed=bool(found[1]))) is None:
        yield header_error(function, key, f"'{field}' must name one of the stack objects, not '{value}'", field)


def _frame_info(function: Function, key: str) -> Problems:
    for field in ("stackProtector", "functionContext"):
        if value := function.frame.info.get(field):
            yield from check_stack_object(function, key, field, value)


def _function_info(function: Function, key: str) -> Problems:
    return check_rules(function).info_problems(function, key)


def _call_sites(function: Function, key: str) -> Problems:
    """llc writes this list in a form that is not YAML, so it is not decoded."""
    for found in _CALL_SITE.finditer(function.header.raw(key) or ""):
        inst = function.call_sites.get((int(found[1]), int(found[2])))
        if inst is None or not (inst.info.is_call or inst.info.is_opaque or inst.in_bundle):
            message = f"there is no call in bb.{found[1]} at offset {found[2]}"
            yield header_error(function, key, message, re.escape(found[0]))


def _metadata_nodes(function: Function, key: str) -> Problems:
    for node in function.header.get(key, []):
        if not re.fullmatch(r"\s*!\d+\s*=\s*(distinct\s+)?!\w*[{(].*[})]\s*", str(node), re.S):
            yield header_error(function, key, "expected a metadata node such as '!0 = !{}'", re.escape(str(node)))


_KEY_CHECKS = {
    **{stated.value: _boolean for stated in Property},
    "alignment": _alignment,
    "registers": _registers,
    "liveins": _liveins,
    "calleeSavedRegisters": _callee_saved,
    "stack": _stack,
    "fixedStack": _stack,
    "constants": _constants,
    "jumpTable": _jump_table,
    "frameInfo": _frame_info,
    "machineFunctionInfo": _function_info,
    "callSites": _call_sites,
    "machineMetadataNodes": _metadata_nodes,
}


# The properties that the header states, against the body.


def check_properties(function: Function) -> Problems:
    header, registers = function.header, function.registers
    if header.flag(Property.SSA.value) and (inst := function.ssa_violation()):
        yield inst.error("'isSSA' is true, but this writes a register again, or only a part of one")
    if header.flag(Property.NO_PHIS.value):
        yield from (
            inst.error("'noPhis' is true, but this is a PHI") for inst in function.instructions() if inst.is_phi
        )
    if header.flag(Property.NO_VIRTUAL_REGISTERS.value):
        yield from (registers.error(name, f"'noVRegs' is true, but {name} is virtual") for name in registers.names())
    is_selected = function.has(Property.SELECTED)
    if is_selected:
        for inst in function.instructions():
            if inst.info.is_generic and not inst.opcode.startswith("G_ASSERT_"):
                yield inst.error(f"'selected' is true, but {inst.opcode} is a generic instruction")
    if is_selected or function.has(Property.BANKS_SELECTED):
        yield from _check_banks(function, is_selected)


def _check_banks(function: Function, is_selected: bool) -> Problems:
    registers, table = function.registers, function.machine.registers
    tracks_debug_values = function.header.flag("tracksDebugUserValues")
    for name in registers.names():
        kind = registers.classes[name]
        if not (registers.defs(name) or registers.uses(name) or (is_selected and tracks_debug_values)):
            continue
        if is_selected and (kind == NO_BANK or (kind in table.banks and table.register_class(kind) is None)):
            yield registers.error(name, f"'selected' is true, but {name} has no register class")
        elif kind == NO_BANK:
            yield registers.error(name, f"'regBankSelected' is true, but {name} has no bank")
