"""Finds the meaning of an opcode. A target's semantics are imported when its code is first run."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib import import_module

from mirtool.ir import Block, Instruction
from mirtool.machine import Opcode
from mirtool.target import target_named

from .state import State, UnsupportedError

Meaning = Callable[[State, Instruction], None]
Finder = Callable[[Opcode], Meaning | None]


class Semantics:
    """The meanings of one family of opcodes. Its module calls it `SEMANTICS`."""

    def __init__(self) -> None:
        self._by_name: dict[str, Meaning] = {}
        self._finders: list[Finder] = []
        self.older: dict[str, Meaning] = {}
        # Runs once a block's scalar PHIs have their values, and before those that hold a value for each lane.
        self.enter_block: Callable[[State, Block], None] | None = None

    def opcode(self, *names: str) -> Callable[[Meaning], Meaning]:
        def register(meaning: Meaning) -> Meaning:
            self._by_name.update(dict.fromkeys(names, meaning))
            return meaning

        return register

    def older_opcode(self, *names: str) -> Callable[[Meaning], Meaning]:
        """For forms of older LLVMs, which are opaque. The meaning must check the operands itself."""

        def register(meaning: Meaning) -> Meaning:
            self.older.update(dict.fromkeys(names, meaning))
            return meaning

        return register

    def finder(self, find: Finder) -> Finder:
        """Registers a function that gives the meaning of any opcode of a pattern. It is asked once for each."""
        self._finders.append(find)
        return find

    def find(self, info: Opcode) -> Meaning | None:
        return self._by_name.get(info.name) or next(filter(None, (find(info) for find in self._finders)), None)


def _family(name: str) -> Semantics:
    found: Semantics = import_module(f"{__package__}.{name}").SEMANTICS
    return found


@cache
def target_semantics(arch: str) -> Semantics:
    return target_named(arch).semantics or Semantics()


@cache
def meaning_of(info: Opcode, arch: str) -> Meaning | None:
    if info.is_opaque:
        return target_semantics(arch).older.get(info.name)
    return target_semantics(arch).find(info) or _family("generic" if info.is_generic else "common").find(info)


def execute(state: State, inst: Instruction) -> None:
    """Raises `UnsupportedError` if the instruction has no semantics."""
    meaning = meaning_of(inst.info, state.machine.arch)
    if meaning is None:
        raise UnsupportedError("mirtool does not know what it computes")
    state.begin(inst)
    meaning(state, inst)
    state.begin(None)
