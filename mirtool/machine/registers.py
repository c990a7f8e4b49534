"""Physical registers, sub-register indices, register classes and banks."""
# ruff: noqa: B019 - a table lives as long as the process, so the caches of its methods keep nothing else alive

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

from mirtool.machine.store import Store

NAMES_PER_RECORD = 32

Runs = Sequence[Sequence[int]]  # a list of numbers as (start, stop) ranges


def expand(runs: Runs) -> Iterator[int]:
    for start, stop in runs:
        yield from range(start, stop)


class SubIndex(NamedTuple):
    """Where a sub-register lies, in bits. The offset is -1 if the bits are not contiguous."""

    offset: int
    size: int
    lane_mask: int


class RegisterClass:
    """A set of physical registers that an operand or a virtual register may take."""

    def __init__(self, table: "RegisterTable", name: str, record: Mapping[str, Any], mode: str) -> None:
        self.name = name
        self.bits: int = record["sizes"][mode][0]
        self.spill_size: int = record["sizes"][mode][1]  # in bytes, like the alignment
        self.spill_alignment: int = record["sizes"][mode][2]
        self.allocatable: bool = record["allocatable"]
        self.lane_mask: int = record["lane_mask"]
        self.files: frozenset[str] = frozenset(record["files"])  # AMDGPU's "sgpr", "vgpr" and "agpr"
        # Classes are numbered from larger to smaller, so the lowest bit of a set of them is its largest.
        self.number: int = record["number"]
        self.subclass_bits = int(record["subclasses"], 16)
        self._table = table
        self._members: Runs = record["members"]
        self._order: Runs = record["order"]

    def __repr__(self) -> str:
        return f"RegisterClass({self.name})"

    def contains(self, register: str) -> bool:
        return self._table.is_among(register, self._members)

    @cached_property
    def members(self) -> tuple[str, ...]:
        return self._table.names_of(self._members)

    @cached_property
    def allocation_order(self) -> tuple[str, ...]:
        """The members in the order that an allocator should try them, reserved ones included."""
        return self._table.names_of(self._order)


class RegisterTable:
    """The registers of one machine. Physical registers are spelt with `$`, classes and indices as MIR spells them.

    A query about a name that the tables lack answers None, False, 0 or nothing.
    """

    def __init__(self, store: Store, mode: str) -> None:
        self._store = store
        self._mode = mode

    # Physical registers

    def has(self, name: str) -> bool:
        return self._register(name) is not None

    @cache
    def units(self, name: str) -> frozenset[int]:
        """The smallest parts of a register. Two registers overlap exactly if they share one."""
        record = self._register(name)
        return frozenset(expand(record.units) if record else ())

    @cache
    def overlap(self, first: str, second: str) -> bool:
        return not self.units(first).isdisjoint(self.units(second))

    @cache
    def minimal_class(self, name: str) -> str | None:
        """The smallest class that holds the register."""
        record = self._register(name)
        return record.minimal_class if record else None

    @cache
    def size(self, name: str) -> int:
        """The width in bits; 0 for a register that is in no class."""
        record = self._register(name)
        found = self.register_class(record.size_class) if record and record.size_class else None
        return found.bits if found else 0

    def sub_register(self, name: str, index: str) -> str | None:
        number = self._sub_register_numbers(name).get(index)
        return None if number is None else self._name(number)

    def sub_registers(self, name: str) -> dict[str, str]:
        """Every part of the register, however deep, by its index."""
        return {index: self._name(number) for index, number in self._sub_register_numbers(name).items()}

    def is_among(self, name: str, numbers: Runs) -> bool:
        record = self._register(name)
        return record is not None and any(start <= record.number < stop for start, stop in numbers)

    def names_of(self, numbers: Runs) -> tuple[str, ...]:
        return tuple(self._name(number) for number in expand(numbers))

    @cache
    def _register(self, name: str) -> "_Register | None":
        record = self._store.get(f"register/{name}")
        return _Register(*record) if record else None

    def _name(self, number: int) -> str:
        record, position = divmod(number, NAMES_PER_RECORD)
        name: str = self._store.get(f"register-names/{record}")[position]
        return name

    def _sub_register_numbers(self, name: str) -> dict[str, int]:
        record = self._register(name)
        if record is None:
            return {}
        distances = self._store.get(f"register-parts/{record.parts}")
        return {index: record.number + distance for index, distance in distances.items()}

    # Roles

    @cache
    def is_reserved(self, name: str) -> bool:
        """Whether no function may allocate the register. A function may reserve more, such as its frame pointer."""
        return self.is_among(name, self._store.get("reserved") or ())

    @cache
    def is_constant(self, name: str) -> bool:
        """Whether every read of the register gives the same value."""
        return self.is_among(name, self._store.get("constant") or ())

    def mask(self, name: str) -> frozenset[str] | None:
        """The registers that a call with this register mask preserves."""
        numbers = self._store.get(f"mask/{name}")
        return None if numbers is None else frozenset(self.names_of(numbers))

    def mask_preserves(self, mask: str, register: str) -> bool:
        """Like `register in mask(name)`, without naming every register."""
        return self.is_among(register, self._store.get(f"mask/{mask}") or ())

    def mask_names(self) -> tuple[str, ...]:
        return tuple(self._store.keys_under("mask/"))

    @cached_property
    def callee_saved(self) -> tuple[str, ...]:
        """Under the C calling convention on Linux (AMDHSA for AMDGPU)."""
        return self.names_of(self._store.get("callee-saved") or ())

    @property
    def stack_pointer(self) -> str | None:
        name: str | None = self._store.get("stack-pointer")
        return name

    @property
    def frame_pointer(self) -> str | None:
        name: str | None = self._store.get("frame-pointer")
        return name

    # Sub-register indices

    @cached_property
    def sub_index_names(self) -> tuple[str, ...]:
        """Indexed by LLVM's number for the index; number 0, the whole register, is the empty name."""
        return tuple(self._store.get("index-names") or ("",))

    @cache
    def sub_index(self, index: str) -> SubIndex | None:
        record = self._store.get(f"index/{index}")
        if record is None:
            return None
        _, by_mode = record
        return SubIndex(*by_mode[self._mode])

    def compose(self, outer: str, inner: str) -> str | None:
        """The index of part `inner` of part `outer`."""
        return self._look_up(f"index-compose/{outer}", inner)

    # Classes

    @cache
    def register_class(self, name: str) -> RegisterClass | None:
        record = self._store.get(f"class/{name}")
        return RegisterClass(self, name, record, self._mode) if record else None

    def class_names(self) -> Sequence[str]:
        return self._store.get("class-names") or ()

    @cache
    def is_subclass(self, inner: str, outer: str) -> bool:
        """Whether `inner` is `outer` or lies within it."""
        found = self.register_class(inner)
        return found is not None and bool(self._subclass_bits(outer) >> found.number & 1)

    def common_subclass(self, first: str, second: str) -> str | None:
        """The largest class within both."""
        if first == second and self.register_class(first):
            return first
        return self._largest(self._subclass_bits(first) & self._subclass_bits(second))

    @cache
    def subclass_with_sub_register(self, name: str, index: str) -> str | None:
        """The largest subclass whose registers all have part `index`."""
        number, _ = self._store.get(f"index/{index}") or (0, None)
        candidates = (self._store.get(f"class-with-part/{name}") or {}).items()
        return next((found for found, index_bits in candidates if int(index_bits, 16) >> number & 1), None)

    def matching_super_class(self, name: str, index: str, part_class: str) -> str | None:
        """The largest subclass whose registers all have their part `index` in `part_class`."""
        wholes = self._look_up(f"class-wholes/{part_class}", index)
        return self._largest(int(wholes, 16) & self._subclass_bits(name)) if wholes else None

    def allocatable_class(self, name: str) -> str | None:
        """The largest subclass that a virtual register may have."""
        return self._look_up(f"class/{name}", "allocatable_class")

    @cached_property
    def banks(self) -> Mapping[str, frozenset[str]]:
        """GlobalISel's register banks, each with the classes that it covers."""
        return {name: frozenset(classes) for name, classes in (self._store.get("banks") or {}).items()}

    def _subclass_bits(self, name: str) -> int:
        found = self.register_class(name)
        return found.subclass_bits if found else 0

    def _largest(self, class_bits: int) -> str | None:
        lowest_bit = class_bits & -class_bits
        return self.class_names()[lowest_bit.bit_length() - 1] if class_bits else None

    def _look_up(self, key: str, entry: str) -> str | None:
        record = self._store.get(key)
        return record.get(entry) if record else None


class _Register(NamedTuple):
    number: int
    units: Runs
    minimal_class: str | None
    size_class: str | None  # the widest class that holds it: narrower ones see only a part
    parts: int  # which shared record gives the distances to the numbers of its sub-registers
