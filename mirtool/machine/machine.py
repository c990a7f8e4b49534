"""A machine: the tables of one back end, seen from one CPU with its features."""

from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any

from mirtool.machine import triples
from mirtool.machine.features import Subtarget, resolve_subtarget, split_target_id
from mirtool.machine.newer import newer_amdgpu_opcode
from mirtool.machine.opcodes import Opcode, OperandSpec
from mirtool.machine.registers import RegisterTable
from mirtool.machine.store import open_store


class Machine:
    """Get one from `select_machine` or `generic_machine`."""

    def __init__(self, arch: str, triple: str, cpu: str, features: str) -> None:
        self._store = open_store(arch)
        self.arguments = (triple, cpu, features)
        cpu = cpu or triples.named_gpu(triple)
        if arch == "amdgpu":
            cpu, features = split_target_id(cpu, features)
        self._subtarget: Subtarget = resolve_subtarget(self._store, arch, triple, cpu, features)
        self._opcodes: dict[str, Opcode | None] = {}
        self._operand_lists: dict[int, tuple[OperandSpec, ...]] = {}
        self.arch = arch
        self.has_tables = arch != triples.GENERIC
        self.triple = triple
        self.is_big_endian = bool(triple) and triples.is_big_endian(triple)
        self.platform = triples.platform(triple)
        self.cpu = cpu
        self.features: frozenset[str] = self._subtarget.features
        self.unknown_cpu: bool = self._subtarget.unknown_cpu
        self.unknown_features: tuple[str, ...] = self._subtarget.unknown_features if self.has_tables else ()
        self.wave_size: int = self._subtarget.wave_size  # 0 unless AMDGPU, like the generation
        self.generation: int = self._subtarget.generation
        self.registers = RegisterTable(self._store, self._subtarget.mode)

    def __repr__(self) -> str:
        return f"Machine({self.arch}, {self.cpu!r})"

    def __reduce__(self) -> tuple[object, tuple[str, str, str]]:
        return select_machine, self.arguments

    def has(self, feature: str) -> bool:
        return feature in self.features

    @cached_property
    def known_cpus(self) -> tuple[str, ...]:
        return tuple(name for name in self._store.keys_under("cpu/") if name)

    @cached_property
    def known_features(self) -> tuple[str, ...]:
        return tuple(self._store.keys_under("feature/"))

    def record(self, key: str) -> Any:
        """A raw record of the tables, or None, for the module of `mirtool.targets` that knows its layout."""
        return self._store.get(key)

    def pointer_bits(self, address_space: int = 0) -> int:
        widths: dict[str, int] = self._store.get("pointer-bits")
        return widths.get(str(address_space), widths["0"])

    def opcode(self, name: str) -> Opcode | None:
        """The back end's opcode of this name, whether or not this CPU has it."""
        try:
            return self._opcodes[name]
        except KeyError:
            opcode = self._opcodes[name] = self._decode(name)
            return opcode

    @cache  # noqa: B019 - a machine lives as long as the process
    def newer_opcode(self, name: str) -> Opcode | None:
        """The opcode as a later LLVM than that of the tables has it, for the few that are known to differ."""
        return newer_amdgpu_opcode(name, self.opcode(name)) if self.arch == "amdgpu" else None

    def opcode_names(self) -> Iterator[str]:
        return self._store.keys_under("opcode/")

    @cache  # noqa: B019 - a machine lives as long as the process
    def supports(self, opcode_name: str) -> bool:
        """Whether this GPU, with its features, has the opcode. The other back ends' tables do not tell CPUs apart."""
        record = self._store.get(f"opcode/{opcode_name}")
        if record is None:
            return False
        _, _, cpu_set, _ = record
        needed = self._subtarget.support_bits
        return cpu_set is None or self._store.get("cpu-sets")[cpu_set] & needed == needed

    def _decode(self, name: str) -> Opcode | None:
        record = self._store.get(f"opcode/{name}")
        if record is None:
            return None
        behaviour_number, operands_number, _, related = record
        def_count, size, uses, defs, flags, traits = self._store.get(f"behaviour/{behaviour_number}")
        return Opcode(
            name,
            flags,
            self._operands(operands_number),
            def_count,
            uses,
            defs,
            size,
            traits,
            self._store.get(f"operands/{operands_number}")["index"],
            {relation: other for relation, other in related.items() if self.supports(other)},
        )

    def _operands(self, number: int) -> tuple[OperandSpec, ...]:
        if number not in self._operand_lists:
            specs = self._store.get(f"operands/{number}")["specs"]
            self._operand_lists[number] = tuple(_operand(self.arch, self._subtarget.mode, spec) for spec in specs)
        return self._operand_lists[number]


@cache
def _operand(arch: str, mode: str, number: int) -> OperandSpec:
    classes, *rest = open_store(arch).get(f"operand/{number}")
    return OperandSpec(classes[mode], *rest)


def select_machine(triple: str, cpu: str = "", features: str = "") -> Machine:
    """The machine for llc's `-mtriple`, `-mcpu` and `-mattr`. The same arguments give the same object."""
    return _cached_machine(triple, cpu, features)


def generic_machine() -> Machine:
    """A machine that knows only the opcodes that every back end shares."""
    return select_machine("")


@cache
def _cached_machine(triple: str, cpu: str, features: str) -> Machine:
    return Machine(triples.back_end(triple), triple, cpu, features)
