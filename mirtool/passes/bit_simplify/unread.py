"""Drops work on bits that nobody reads. This changes values, so it runs last, from readers to their inputs."""

from __future__ import annotations

from mirtool.analysis.bits import BitQueries, Ref
from mirtool.ir import NO_REGISTER, Reg
from mirtool.ir.phi_inputs import written_by
from mirtool.semantics.value import ones

from .site import Site, forward
from .target import Target

_POISON_FLAGS = frozenset({"nuw", "nsw", "nusw", "inbounds", "exact", "disjoint", "nneg", "samesign"})
_MOST_AFFECTED = 64


class UnreadBits:
    def __init__(self, at: Site, target: Target) -> None:
        self._at = at
        self._target = target
        self._queries = BitQueries(at.function, _POISON_FLAGS)
        self._changed: set[str] = set()  # the tracker's facts about these no longer hold

    def bypass(self) -> bool:
        """Replace the site's result by an input that differs from it only in bits that nobody reads."""
        at = self._at
        if not at.bits or at.inst.is_phi or at.result in self._changed or not self._is_partly_read(at.result):
            return False
        demanded = self._queries.demanded(at.result)
        needed = [(index, bit) for index, bit in enumerate(at.bits) if demanded >> index & 1]
        origins = [Reg(bit.register) for _, bit in needed if isinstance(bit, Ref)][:1]
        for whole in dict.fromkeys([*origins, *at.sources]):
            if whole.name == at.result or whole.name in self._changed or not at.is_available(whole.name):
                continue
            parts = () if whole.sub else self._target.parts(at.function, whole.name)
            for held in [whole, *(Reg(whole.name, part) for part in parts)]:
                bits = at.bits_of(held)
                agrees = len(bits) == len(at.bits) and all(bits[index] == bit for index, bit in needed)
                if agrees and self._target.may_reuse(at, held) and at.can_edit_readers(at.result):
                    return self._forward(held)
        return False

    def _is_partly_read(self, name: str) -> bool:
        everything = ones(len(self._at.bits_of(Reg(name))))
        return self._queries.demanded(name) & everything != everything

    def _forward(self, held: Reg) -> bool:
        at = self._at
        affected = self._affected(at.result)
        for name in affected:
            self._changed.add(name)
            self._hide_from_debugger(name)
            for reader in list(at.registers.uses(name)):
                if not _POISON_FLAGS.isdisjoint(reader.flags):  # a promise that was made for the old bits
                    reader.rewrite(flags=[flag for flag in reader.flags if flag not in _POISON_FLAGS])
        if affected:
            forward(at.inst, at.result, held)
        return bool(affected)

    def _affected(self, start: str) -> list[str]:
        """The registers that new unread bits in `start` may get to; none if they are too many to follow."""
        found = [start]
        for name in found:
            for reader in self._at.registers.uses(name):
                results = (written.name for written in written_by(reader) if written.is_virtual)
                found += [result for result in results if result not in found and self._is_partly_read(result)]
                if len(found) > _MOST_AFFECTED:
                    return []
        return found

    def _hide_from_debugger(self, name: str) -> None:
        for inst in list(self._at.registers.debug_uses(name)):
            for position, operand in enumerate(inst.operands):
                if isinstance(operand, Reg) and operand.name == name:
                    inst.set_operand(position, Reg(NO_REGISTER))
