"""The stack frame, as the header's `stack:`, `fixedStack:` and `frameInfo:` describe it."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

from mirtool.errors import MirError

from .header import Header
from .operands import StackRef


class StackObject(NamedTuple):
    ref: StackRef
    size: int
    alignment: int
    offset: int = 0
    kind: str = "default"  # or "spill-slot", "variable-sized"


class Frame:
    def __init__(self, header: Header) -> None:
        self._header = header
        self._unwritten: list[StackObject] = []
        self._fields: dict[StackRef, dict[str, str]] = {}

    @cached_property
    def _objects(self) -> dict[tuple[bool, int], StackObject]:
        found = {}
        for key, fixed in (("fixedStack", True), ("stack", False)):
            for entry in self._header.entries(key):
                try:
                    ref = StackRef(int(entry["id"]), str(entry.get("name", "")), fixed)
                    size, alignment, offset = (int(entry.get(field) or 0) for field in ("size", "alignment", "offset"))
                except (KeyError, TypeError, ValueError):
                    message = f"an entry of '{key}' needs an id, and numbers for its size, alignment and offset"
                    raise MirError(message, self._header.line_of(key)) from None
                found[fixed, ref.index] = StackObject(ref, size, alignment or 1, offset, entry.get("type", "default"))
        return found

    @cached_property
    def _first_new_index(self) -> int:
        return max((index for fixed, index in self._objects if not fixed), default=-1) + 1

    @property
    def objects(self) -> list[StackObject]:
        return list(self._objects.values())

    @property
    def info(self) -> dict[str, Any]:
        return self._header.mapping("frameInfo")

    def lookup(self, ref: StackRef) -> StackObject | None:
        return self._objects.get((ref.fixed, ref.index))

    def set_info(self, field: str, value: str) -> None:
        self._header.set_field("frameInfo", field, value)

    def new_object(self, size: int, alignment: int, kind: str = "default", name: str = "") -> StackRef:
        """A name ties it to the function's alloca of that name."""
        ref = StackRef(self._first_new_index, name)
        self._first_new_index += 1
        self._objects[False, ref.index] = StackObject(ref, size, alignment, kind=kind)
        self._unwritten.append(self._objects[False, ref.index])
        return ref

    def new_fixed_object(self, offset: int, size: int, alignment: int) -> StackRef:
        """The caller adds its entry to `fixedStack`, once it knows whether anything writes the object."""
        ref = StackRef(max((index for fixed, index in self._objects if fixed), default=-1) + 1, fixed=True)
        self._objects[True, ref.index] = StackObject(ref, size, alignment, offset)
        return ref

    def set_stack_id(self, ref: StackRef, stack_id: str) -> None:
        """Put an object from `new_object` on another stack, such as `scalable-vector`."""
        self.set_fields(ref, {"stack-id": stack_id})

    def set_fields(self, ref: StackRef, fields: dict[str, str]) -> None:
        """Say more about an object from `new_object`. The values are spelt as YAML."""
        self._fields.setdefault(ref, {}).update(fields)

    def _entry(self, new: StackObject) -> str:
        name = f" name: '{new.ref.name}'," if new.ref.name else ""
        size = "" if new.kind == "variable-sized" else f" size: {new.size},"
        more = "".join(f", {key}: {value}" for key, value in self._fields.get(new.ref, {}).items())
        return f"{{ id: {new.ref.index},{name} type: {new.kind},{size} alignment: {new.alignment}{more} }}"

    def write(self) -> None:
        """Add the new objects to the header. LLVM raises `maxAlignment` itself as it reads them."""
        entries = [self._entry(new) for new in self._unwritten]
        if entries:
            self._header.append_entries("stack", entries)
        self._unwritten.clear()
