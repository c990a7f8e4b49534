"""Keeps the inputs of wide PHIs in tables while their edges change: each edit of a PHI costs its whole width."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from mirtool.ir import Block, Function, Instruction, Reg
from mirtool.ir.phi_inputs import is_wide_phi

Inputs = Iterable[tuple[Reg, Block]]


class WidePhis:
    """From its first change until `restore`, a wide PHI is hollow: it has one undefined input, from its own block.

    The SSA updater can read such a PHI, and never takes it for one that it may reuse.
    """

    def __init__(self, function: Function) -> None:
        self._registers = function.registers
        self._inputs: dict[Instruction, dict[Block, Reg]] = {}
        self._edges: dict[str, dict[tuple[Instruction, Block], None]] = defaultdict(dict)  # by the value on them
        self._hollow: set[Instruction] = set()

    def sources_of(self, name: str) -> Iterator[Block]:
        """The predecessors from which any PHI, wide or not, takes the register."""
        for reader in self._registers.uses(name):
            if reader.is_phi and not self._is_wide(reader):
                yield from (source for value, source in reader.incoming if value.name == name)
        yield from (source for _, source in self._edges.get(name, ()))

    def value_from(self, phi: Instruction, source: Block) -> Reg:
        if self._is_wide(phi):
            return self._inputs[phi][source]
        return next(value for value, block in phi.incoming if block is source)

    def extend(self, phi: Instruction, inputs: Inputs) -> None:
        if self._is_wide(phi):
            self._show(phi, ())
            self._enter(phi, inputs)
        else:
            write_inputs(phi, [*phi.incoming, *inputs])

    def forget_source(self, source: Block) -> None:
        """For a block that is about to be removed."""
        for phi in (phi for successor in dict.fromkeys(source.successors) for phi in successor.phis):
            if phi in self._inputs:
                self._show(phi, ())
                del self._edges[self._inputs[phi].pop(source).name][phi, source]

    @contextmanager
    def showing(self, name: str) -> Iterator[None]:
        """Meanwhile the wide PHIs have just the inputs that read the register, and these may be given other values."""
        for reader in self._registers.uses(name):
            if reader.is_phi:
                self._is_wide(reader)
        shown: dict[Instruction, list[tuple[Reg, Block]]] = defaultdict(list)
        for phi, source in self._edges.pop(name, ()):
            shown[phi].append((self._inputs[phi][source], source))
        for phi, inputs in shown.items():
            self._show(phi, inputs)
        yield
        for phi in shown:
            self._enter(phi, phi.incoming[1:])
            self._show(phi, ())

    def restore(self, phis: Iterable[Instruction] | None = None) -> None:
        """Make them ordinary PHIs again; by default all."""
        for phi in [phi for phi in (self._inputs if phis is None else phis) if phi in self._inputs]:
            inputs = self._inputs.pop(phi)
            for source, value in inputs.items():
                del self._edges[value.name][phi, source]
            if phi in self._hollow:
                self._hollow.remove(phi)
                write_inputs(phi, [(value._replace(kill=False), source) for source, value in inputs.items()])

    def _is_wide(self, phi: Instruction) -> bool:
        """One that is gets its table."""
        if phi not in self._inputs and is_wide_phi(phi):
            self._inputs[phi] = {}
            self._enter(phi, {source: (value, source) for value, source in phi.incoming}.values())
        return phi in self._inputs

    def _enter(self, phi: Instruction, inputs: Inputs) -> None:
        for value, source in inputs:
            self._inputs[phi][source] = value
            self._edges[value.name][phi, source] = None

    def _show(self, phi: Instruction, inputs: Inputs) -> None:
        self._hollow.add(phi)
        write_inputs(phi, [(Reg(phi.reg(0).name, undef=True), phi.block), *inputs])


def write_inputs(phi: Instruction, inputs: Inputs) -> None:
    phi.rewrite(operands=[phi.operands[0], *(operand for value, source in inputs for operand in (value, source.ref))])
