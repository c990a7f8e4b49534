"""Compares all that lies outside two functions' bodies: the machine, the header and the embedded module.

Whatever is not listed here as harmless counts, so a key that nobody knows is a difference. Some changes are harmless in
one direction only, since passes add to a header: an object may grow, and a placeholder may become a register.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from mirtool import ir
from mirtool.checks.rules import check_rules
from mirtool.errors import MirError
from mirtool.ir import Function
from mirtool.ir.byte_order import is_big_endian
from mirtool.llvm_ir import parse, unquoted
from mirtool.llvm_ir.nodes import Constant, Reference
from mirtool.semantics.data import layout_of
from mirtool.syntax.defaults import HEADER_DEFAULTS, without_defaults

from .entities import EntityComparison
from .evidence import followed_tables

_INFO = "machineFunctionInfo"
_TABLES = ("stack", "fixedStack", "constants", "jumpTable")


Entry = dict[str, Any]
Reasons = Iterator[str]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These restate the body or describe it for a debugger. Metadata nodes count where the body names them.
_BOOKKEEPING = _words(
    """name body registers liveins alignment isSSA noPhis noVRegs hasFakeUses legalized regBankSelected selected
    tracksRegLiveness failsVerification tracksDebugUserValues debugInstrRef debugValueSubstitutions entry_values
    callSites machineMetadataNodes"""
)
_HINTS = _words("maxAlignment maxCallFrameSize")
_OBJECT_LABELS = _words("id name debug-info-variable debug-info-expression debug-info-location")
# What register allocation and frame lowering record of their work. Its effect is in the body.
_RECORDS = _words(
    """stackSize offsetAdjustment cvBytesOfCalleeSavedRegisters localFrameSize savePoint restorePoint
    isCalleeSavedInfoValid hasWinCFI"""
)
# These only make later passes more careful, so they may be set but not cleared.
_CAUTIONS = _words(
    """hasCalls adjustsStack hasTailCall isFrameAddressTaken isReturnAddressTaken hasOpaqueSPAdjustment hasVAStart
    hasStackMap hasPatchPoint exposesReturnsTwice"""
)
_ABOUT_CALLS = _words("hasCalls adjustsStack hasTailCall")


class HeaderChange(NamedTuple):
    """A field that differs between two headers. None stands for its default."""

    before: Function
    after: Function
    name: str
    old: Any
    new: Any

    @property
    def growth(self) -> int:
        return _number(self.new) - _number(self.old)

    @staticmethod
    def is_laid_out(function: Function) -> bool:
        info = function.frame.info
        return info.get("isCalleeSavedInfoValid") == "true" or _number(info.get("stackSize")) > 0

    def changes_stack_objects(self) -> bool:
        return _entries(self.before, "stack") != _entries(self.after, "stack")

    def places_variable(self, space: str) -> bool:
        """Whether a variable in that address space has been given its address."""
        old, new = self.before.analysis(_Names), self.after.analysis(_Names)
        gone = (name for name in old.globals if old.is_generic or name not in new.globals)
        variables = (self.before.ir.module.entity("@", name) for name in gone)
        return any(getattr(variable, "attributes", {}).get("addrspace") == space for variable in variables)


def same_surroundings(before: Function, after: Function) -> bool:
    """Whether nothing but bookkeeping differs, so that equal bodies mean the same."""
    if any(_machine_differences(before, after)):
        return False
    if not all(_is_same_key(before, after, key) for key in _changed_keys(before, after)):
        return False
    if _has_same_module(before, after):
        return True
    comparison = _Comparison(before, after)
    return not any(comparison.module_differences()) and comparison.keeps_labels()


def unmodelled_difference(before: Function, after: Function) -> str | None:
    """Why something outside the two bodies rules out `proved` and `tested`, in one line."""
    return next(_machine_differences(before, after), None) or next(_Comparison(before, after).differences(), None)


def _machine_differences(before: Function, after: Function) -> Reasons:
    old, new = before.machine, after.machine
    if old is not new:
        if _platform(before) != _platform(after):
            yield f"the target is {old.triple or 'unknown'} before and {new.triple or 'unknown'} after"
        if old.cpu != new.cpu and ((old.cpu and new.cpu) or old.features != new.features or not old.has_tables):
            yield f"the CPU is {old.cpu or 'the default'} before and {new.cpu or 'the default'} after"
        if old.features != new.features:
            yield f"only one side has the feature {min(old.features ^ new.features)}"
        if not old.has_tables and old.arguments[2] != new.arguments[2]:
            yield "the features differ"
    if is_big_endian(before) != is_big_endian(after):
        yield "the byte order differs"


def _platform(function: Function) -> tuple[object, ...]:
    machine = function.machine
    arch, *rest = machine.triple.split("-")
    system = [part.replace("win32", "windows") for part in rest if part not in ("", "unknown", "pc")]
    return machine.arch if machine.has_tables else arch, machine.pointer_bits(), system


def _has_same_module(before: Function, after: Function) -> bool:
    own_nodes = (side.header.raw("machineMetadataNodes") for side in (before, after))
    return before.ir.module.text == after.ir.module.text and before.name == after.name and len(set(own_nodes)) == 1


def _changed_keys(before: Function, after: Function) -> list[str]:
    old, new = before.header, after.header
    if old.text == new.text:
        return []
    keys = dict.fromkeys(old.keys() + new.keys())
    return [key for key in keys if key not in _BOOKKEEPING and old.raw(key) != new.raw(key)]


def _is_same_key(before: Function, after: Function, key: str) -> bool:
    if key == "constants":
        old, new = _entries(before, key), _entries(after, key)
        comparison = _Comparison(before, after)
        return old.keys() == new.keys() and not any(comparison.constant_differences(list(old)))
    if key in ("stack", "fixedStack"):
        return _entries(before, key) == _entries(after, key)
    return _settings(before, key) == _settings(after, key)


def _settings(function: Function, key: str) -> Entry:
    """A key's value, or its fields if it has some, without hints and defaults."""
    rules = check_rules(function)
    if key == _INFO:
        defaults = HEADER_DEFAULTS[key]
        assert isinstance(defaults, dict)
        found = without_defaults(_plain(rules.function_info(function)), defaults)
        found = {name: value for name, value in found.items() if rules.blank_info.get(name) != value}
    elif function.header.has(key):
        found = without_defaults({key: _plain(function.header.get(key, ""))}, HEADER_DEFAULTS)
    else:
        return {}
    if key in ("frameInfo", "jumpTable") and isinstance(found.get(key), dict):
        found = found[key]
    if isinstance(found.get("calleeSavedRegisters"), list):
        found = {key: sorted(map(str, found[key]))}
    return {name: value for name, value in found.items() if name not in _HINTS and name not in rules.hints}


def _entries(function: Function, key: str) -> dict[str, Entry]:
    """The stack objects or constants by their ids."""
    defaults = HEADER_DEFAULTS[key]
    assert isinstance(defaults, dict)
    entries = without_defaults(_plain(function.header.entries(key)), defaults)
    return {str(each.get("id")): {k: v for k, v in each.items() if k not in _OBJECT_LABELS} for each in entries}


def _plain(value: Any) -> Any:
    """With numbers and truth values as llc writes them."""
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    if value in ("True", "TRUE", "False", "FALSE"):
        return value.lower()
    return str(int(value, 16)) if re.fullmatch("0x[0-9a-fA-F]{1,16}", str(value)) else value


def _number(value: object) -> int:
    return int(str(value)) if re.fullmatch(r"-?\d{1,30}", str(value)) else 0


class _Names:
    """What a body names, in its order."""

    def __init__(self, function: Function) -> None:
        self.tables: dict[str, list[str]] = {key: [] for key in _TABLES}
        self.globals: dict[str, None] = {}
        self.metadata: list[tuple[str, str, str]] = []  # the kind, the label, and the IR pointer that it is about
        self.pointers: set[str] = set()
        self.has_calls = self.is_generic = False
        for inst in function.instructions():
            if not inst.is_debug:
                self._add(inst)

    def _add(self, inst: ir.Instruction) -> None:
        self.has_calls |= inst.info.is_call
        self.is_generic |= inst.opcode.startswith("G_")
        for operand in inst.operands:
            if type(operand) is ir.Reg:
                continue
            match ir.without_target_flags(operand):
                case ir.Global(name) | ir.BlockAddress(name) | ir.ExternalSymbol(name):
                    self.globals[unquoted(name)] = None
                case ir.StackRef(index, _, fixed):
                    self.tables["fixedStack" if fixed else "stack"].append(str(index))
                case ir.ConstantRef(index):
                    self.tables["constants"].append(str(index))
                case ir.JumpTableRef(index):
                    self.tables["jumpTable"].append(str(index))
                case ir.MetadataRef(label) if not inst.opcode.startswith("INLINEASM"):  # there it is a source location
                    self.metadata.append(("metadata", label, ""))
        for kind, node in inst.attributes:
            if isinstance(node, ir.MetadataRef) and kind not in ("debug-location", "heap-alloc-marker"):
                self.metadata.append((kind, node.label, ""))
        for access in inst.memory:
            pointer = str(access.source) if isinstance(access.source, ir.IrValue | ir.Global) else ""
            self.pointers.add(pointer)
            if "@" in pointer:
                self.globals.update(dict.fromkeys(map(unquoted, re.findall(r'@("[^"]*"|[\w.$-]+)', pointer))))
            self.metadata += sorted((f"!{kind}", str(node), pointer) for kind, node in access.metadata)


class _Comparison:
    def __init__(self, before: Function, after: Function) -> None:
        self._before, self._after = before, after
        self._old, self._new = before.analysis(_Names), after.analysis(_Names)
        self._entities = EntityComparison(before, after)
        self._has_same_module = _has_same_module(before, after)

    def differences(self) -> Reasons:
        for key in _changed_keys(self._before, self._after):
            if key == "constants":
                yield from self.constant_differences(self._shared(key))
            elif key == "jumpTable":
                yield from self._jump_table_differences()
            elif key == "fixedStack":
                yield from self._fixed_object_differences()
            elif key == "stack":
                yield from self._object_differences()
            else:
                yield from self._setting_differences(key)
        if not self._has_same_module:
            yield from self.module_differences()
        yield from self._metadata_differences()

    def _shared(self, key: str) -> list[str]:
        return sorted(set(self._old.tables[key]) & set(self._new.tables[key]))

    # Plain keys

    def _setting_differences(self, key: str) -> Reasons:
        old, new = _settings(self._before, key), _settings(self._after, key)
        for name in old | new:
            if old.get(name) != new.get(name) and not self._may_change(name, old.get(name), new.get(name)):
                yield _described(name, old.get(name), new.get(name))

    def _may_change(self, name: str, old: Any, new: Any) -> bool:
        """None stands for the default."""
        rules = check_rules(self._after)
        if (verdict := rules.allows(HeaderChange(self._before, self._after, name, old, new))) is not None:
            return verdict
        if name in _RECORDS or name in rules.records:
            return True
        if name in _CAUTIONS:
            return old is None or (name in _ABOUT_CALLS and not self._new.has_calls)
        if name == "failedISel":  # it makes llc drop generic code, but selected code is what llc made instead
            return not (self._new if old is None else self._old).is_generic
        return False

    # Tables

    def _object_differences(self) -> Reasons:
        before, after = _entries(self._before, "stack"), _entries(self._after, "stack")
        for index in self._shared("stack"):
            old, new = before.get(index, {}), after.get(index, {})
            for name in old | new:
                was, now = old.get(name), new.get(name)
                if was == now or name == "offset" or (name == "local-offset" and was is None):
                    continue
                if name in ("size", "alignment"):
                    is_spill = old.get("type") == new.get("type") == "spill-slot"
                    needed = min(_number(was), self._widest_access(int(index))) if is_spill else _number(was)
                    if (_number(now) or 1) >= needed:
                        continue
                yield _described(f"the {name} of %stack.{index}", was, now)

    def _widest_access(self, index: int) -> int:
        """In bytes. Each allocation numbers its spill slots in its own way, so a slot needs only to hold its value."""
        after, ref, ends = self._after, ir.StackRef(index), []
        for inst in after.instructions():
            if ref in inst.operands and not inst.is_debug:
                sized = [
                    each.offset + after.bits(each.type) // 8 for each in inst.memory if each.source == ref and each.type
                ]
                ends += sized or [1 << 64]
        return max(ends, default=1 << 64)

    def _fixed_object_differences(self) -> Reasons:
        before, after = _entries(self._before, "fixedStack"), _entries(self._after, "fixedStack")
        old_uses, new_uses = self._old.tables["fixedStack"], self._new.tables["fixedStack"]
        for entry in (*before.values(), *after.values()):
            entry.pop("alignment", None)  # llc derives it from the offset
        if [before.get(index) for index in old_uses] == [after.get(index) for index in new_uses]:
            return  # llc numbers them backwards each time it reads them
        for index in self._shared("fixedStack"):
            old, new = before.get(index, {}), after.get(index, {})
            for name in old | new:
                if old.get(name) != new.get(name) and not (name == "isImmutable" and name in old):
                    yield _described(f"the {name} of %fixed-stack.{index}", old.get(name), new.get(name))

    def constant_differences(self, indices: list[str]) -> Reasons:
        before, after = _entries(self._before, "constants"), _entries(self._after, "constants")
        for index in indices:
            old, new = before.get(index, {}), after.get(index, {})
            for name in old | new:
                was, now = old.get(name), new.get(name)
                if name == "value":
                    is_harmless = self._entities.is_alike(parse(str(was), "constant"), parse(str(now), "constant"))
                elif name == "alignment":  # one that is left out is the type's preferred one
                    is_harmless = _number(now or self._natural_alignment(new)) >= _number(was)
                else:
                    is_harmless = was == now
                if not is_harmless:
                    yield _described(f"the {name} of %const.{index}", was, now)

    def _natural_alignment(self, entry: Entry) -> int:
        constant = parse(str(entry.get("value")), "constant")
        with suppress(MirError):
            if isinstance(constant, Constant):
                return layout_of(self._after).alignment(constant.type)
        return 1

    def _jump_table_differences(self) -> Reasons:
        shared = self._shared("jumpTable")
        old, new = _settings(self._before, "jumpTable"), _settings(self._after, "jumpTable")
        for name in old | new if shared else ():
            if name != "entries" and old.get(name) != new.get(name):
                yield _described(f"the {name} of the jump tables", old.get(name), new.get(name))
        # In selected code, nothing says that a run took the entry that has changed.
        for index in sorted(set(map(int, shared)) - followed_tables(self._before, self._after)):
            numbers = [side.jump_tables().get(index, []) for side in (self._before, self._after)]
            names = _ir_blocks(self._before, numbers[0]), _ir_blocks(self._after, numbers[1])
            if numbers[0] != numbers[1] and (names[0] != names[1] or names[0] is None):
                yield f"%jump-table.{index} leads to other blocks"

    # The module

    def module_differences(self) -> Reasons:
        old, new = self._before.ir.module, self._after.ir.module
        if old.assembly != new.assembly:
            yield "the modules' inline assembly differs"
        if reason := self._entities.flag_difference():
            yield reason
        for name in {self._before.name: None} | self._old.globals | self._new.globals:
            # A run tells symbols apart by name, so one that only one side has and names needs no counterpart.
            sides = ((old, self._old), (new, self._new))
            is_foreign = any(name not in used.globals and module.source("@", name) is None for module, used in sides)
            if (name == self._before.name or not is_foreign) and (reason := self._global_difference(name)):
                yield reason
        yield from self.constant_differences(self._shared("constants"))

    def _global_difference(self, name: str) -> str | None:
        modules = self._before.ir.module, self._after.ir.module
        if name != self._before.name and all(module.source("@", name) is None for module in modules):
            return None  # a library function
        return self._entities.global_difference(name)

    def keeps_labels(self) -> bool:
        return all(self._is_same_node(label, label) for label in self._shared_labels())

    def _shared_labels(self) -> list[str]:
        return sorted({label for _, label, _ in self._old.metadata} & {label for _, label, _ in self._new.metadata})

    def _metadata_differences(self) -> Reasons:
        """Metadata is a promise: it may be dropped or renumbered, but not changed or made up."""
        old, new = self._old.metadata, self._new.metadata
        if [kind for kind, _, _ in old] == [kind for kind, _, _ in new] and all(
            self._is_same_node(was[1], now[1]) for was, now in zip(old, new, strict=True)
        ):
            return
        self._entities = EntityComparison(self._before, self._after)  # the matches by position were wrong
        for label in self._shared_labels():
            if not self._is_same_node(label, label):
                yield f"the metadata {label} differs"
        known: dict[tuple[str, str], dict[str, None]] = {}
        for kind, label, pointer in old:
            for key in ((kind, pointer), (kind, "")):
                known.setdefault(key, {})[label] = None
        for kind, label, pointer in dict.fromkeys(new):
            labels = known.get((kind, pointer if pointer in self._old.pointers else ""), {})
            if label not in labels and not any(self._is_same_node(other, label) for other in labels):
                yield f"{kind} {label} promises what the original does not"

    def _is_same_node(self, old: str, new: str) -> bool:
        if old.startswith("<") or new.startswith("<"):  # llc found no number, and printed an address
            return old[0] == new[0]
        if (old == new and self._has_same_module) or not (old[1:].isdecimal() and new[1:].isdecimal()):
            return old == new
        return self._entities.is_alike(Reference("!", old[1:]), Reference("!", new[1:]))


def _ir_blocks(function: Function, numbers: list[int]) -> list[str] | None:
    """The IR blocks that these come from, which outlast renumbering; None unless they tell the blocks apart."""
    names = {}
    for number in numbers:
        if function.has_block(number):
            block = function.block(number)
            names[number] = block.name or next((word for word in block.attributes if word.startswith("%ir-block.")), "")
    is_clear = all(names.values()) and len(set(names.values())) == len(set(numbers))
    return [names[number] for number in numbers] if is_clear else None


def _described(name: str, old: object, new: object) -> str:
    if isinstance(old, dict) or isinstance(new, dict):
        was, now = (value if isinstance(value, dict) else {} for value in (old, new))
        for field in was | now:
            if was.get(field) != now.get(field):
                return _described(f"{name}.{field}", was.get(field), now.get(field))
    subject = name if name.startswith("the ") else f"the header's {name}"
    first, second = (
        "the default" if value is None else " ".join(str(value).split()) or "empty" for value in (old, new)
    )
    return f"{subject} is {first} before and {second} after" if len(first + second) < 80 else f"{subject} differs"
