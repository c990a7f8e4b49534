"""SI_INDIRECT_SRC and SI_INDIRECT_DST: the element of a register tuple that an index chooses.

The hardware takes one index for the whole wave, so an index in a vector register needs a loop over its values.
"""

from __future__ import annotations

from mirtool.analysis.liveness import needed_liveins
from mirtool.ir import Block, Builder, Function, Imm, Instruction, Property, Reg
from mirtool.ir.block import CERTAIN
from mirtool.targets.amdgpu.legality import is_scalar, signed
from mirtool.targets.amdgpu.waterfall import Waterfall

from .context import SCC, Lowering

INDIRECT = ("SI_INDIRECT_SRC_V", "SI_INDIRECT_DST_V")  # each opcode ends in its number of elements

_M0 = "$m0"
_INDEX_BITS = 32
_VECTOR, _INDEX, _OFFSET, _VALUE = 1, 2, 3, 4  # operand positions
_COPIES_FOLLOWED = 8


def lower_indirect(lowering: Lowering, pseudos: list[Instruction], keep_ssa: bool = False) -> None:
    """Give the pseudos of a block from last to first, so that splitting it moves each instruction once."""
    for pseudo in pseudos:
        _check(pseudo)
        _Access(lowering, pseudo, keep_ssa).lower()


def is_divergent(pseudo: Instruction) -> bool:
    """Whether the lanes may have different indices."""
    index, function = pseudo.operands[_INDEX], pseudo.block.function
    if not isinstance(index, Reg) or _is_undefined(function, index):
        return False
    return not is_scalar(function, index)


def _check(pseudo: Instruction) -> None:
    function = pseudo.block.function
    kinds = [(Reg,), (Reg,), (Reg, Imm), (Imm,), (Reg,)]
    if pseudo.info.is_opaque or not all(map(isinstance, pseudo.explicit_operands, kinds)):
        raise pseudo.error(f"{pseudo.opcode} does not have the operands that LLVM 22 gives it")
    if pseudo.in_bundle:
        raise pseudo.error(f"cannot lower {pseudo.opcode} inside a bundle")
    if function.machine.unknown_cpu:
        raise pseudo.error(f"cannot lower {pseudo.opcode}: how '{function.machine.cpu}' indexes registers is not known")


class _Access:
    """One pseudo, while it is lowered."""

    def __init__(self, lowering: Lowering, pseudo: Instruction, keep_ssa: bool) -> None:
        self.keep_ssa = keep_ssa
        self.lowering = lowering
        self.pseudo = pseudo
        self.function = lowering.function
        self.registers = self.function.registers
        machine = self.function.machine
        self.uses_index_mode = machine.has("vgpr-index-mode") and not machine.has("movrel")
        self.writes = "_DST_" in pseudo.opcode
        self.size = int(pseudo.opcode.rpartition("_V")[2])
        offset = pseudo.operands[_OFFSET]
        assert isinstance(offset, Imm)
        self.offset = signed(offset.value, _INDEX_BITS)  # what is still to be added to the index
        self.first = 0  # the element that the hardware counts from
        self.vector = self._input(_VECTOR)
        self.value = self._input(_VALUE) if self.writes else None

    def lower(self) -> None:
        pseudo, index = self.pseudo, self.pseudo.operands[_INDEX]
        result = self._result()
        if result != pseudo.reg(0).name:
            Builder.after(pseudo).emit("COPY", pseudo.reg(0), result)
        if self.size == 1:  # only one index is in range
            Builder.before(pseudo).emit("COPY", result, self.value or self.vector)
            pseudo.erase()
            self.lowering.log.count("uniform-index")
        elif not isinstance(index, Reg) or _is_undefined(self.function, index):
            # Any element will do for an undefined index.
            element = signed(index.value + self.offset, _INDEX_BITS) if isinstance(index, Imm) else 0
            scalar, self.offset = self.registers.new("sreg_32"), 0
            Builder.before(pseudo).emit("S_MOV_B32", scalar, element)
            self._uniform(result, Reg(scalar))
        else:
            self._move_offset_to_register(index)
            if is_divergent(pseudo):
                self._loop(result, self._input(_INDEX, "vgpr_32"))
            else:
                self._uniform(result, self._input(_INDEX, "sreg_32"))

    def _class(self, position: int) -> str:
        """The pseudos take unaligned tuples even on a GPU whose real instructions do not."""
        name, machine = self.pseudo.info.operands[position].register_class, self.function.machine
        assert name is not None
        return f"{name}_align2" if machine.has("vgpr-align2") and name.startswith("vreg_") else name

    def _constrain(self, reg: Reg, register_class: str) -> bool:
        """Narrow a whole virtual register to a class of its own width and register file, if it can be."""
        own = self.registers.register_class(reg.name)
        wanted = self.function.machine.registers.register_class(register_class)
        if reg.sub or own is None or wanted is None:
            return False
        return (own.bits, own.files) == (wanted.bits, wanted.files) and self.registers.constrain(
            reg.name, register_class
        )

    def _input(self, position: int, register_class: str | None = None) -> Reg:
        reg, register_class = self.pseudo.reg(position), register_class or self._class(position)
        if self._constrain(reg, register_class):
            return reg.as_use()
        copy = self.registers.new(register_class)
        Builder.before(self.pseudo).emit("COPY", copy, reg.as_use())
        return Reg(copy)

    def _result(self) -> str:
        """A whole virtual register. A loop fills it before reading the index and the value, so it is neither."""
        reg = self.pseudo.reg(0)
        is_read = any(isinstance(other, Reg) and other.name == reg.name for other in self.pseudo.operands[_INDEX:])
        return reg.name if self._constrain(reg, self._class(0)) and not is_read else self.registers.new(self._class(0))

    def _move_offset_to_register(self, index: Reg) -> None:
        """Counting from a later register saves the addition, but the hardware's index is unsigned."""
        is_inside = 0 < self.offset < self.size
        if is_inside and self.lowering.allows("base-register") and _is_never_negative(self.function, index):
            self.first, self.offset = self.offset, 0
            self.lowering.log.count("base-register")

    def _uniform(self, result: str, index: Reg) -> None:
        self._move(Builder.before(self.pseudo), result, self.vector, index)
        self.pseudo.erase()
        self.lowering.log.count("uniform-index")

    def _loop(self, result: str, index: Reg) -> None:
        lowering, pseudo, head = self.lowering, self.pseudo, self.pseudo.block
        tail = head.split_before(pseudo)
        restore = head.split_before(None)
        loop = head.split_before(None)
        loop.set_successors([loop, restore], [CERTAIN // 2] * 2)
        waterfall = Waterfall(pseudo, head, loop, loop, restore)
        at_head, at_loop = waterfall.at_head, waterfall.at_loop

        vector = self._carried_vector(at_head, at_loop, result) if self.writes else self.vector
        waterfall.save_exec()
        current, sharing, waiting = self.registers.new("sreg_32_xm0"), lowering.new_mask(), lowering.new_mask()
        at_loop.emit("V_READFIRSTLANE_B32", current, index)
        at_loop.emit("V_CMP_EQ_U32_e64", sharing, current, index)
        waterfall.enter(sharing, waiting)
        self._move(at_loop, result, vector, Reg(current))
        waterfall.leave(is_lowered=True)

        pseudo.erase()
        if self.function.has(Property.TRACKS_LIVENESS):
            liveins = needed_liveins(tail)
            if self.keep_ssa:
                liveins = [livein for livein in liveins if not self._carry_as_virtual(livein.register, at_head, tail)]
            for block in (loop, restore, tail):
                block.set_liveins(liveins)
        lowering.log.count("divergent-index")

    def _carry_as_virtual(self, register: str, at_head: Builder, tail: Block) -> bool:
        """Where there are PHIs, an allocatable physical register may not stay live from one block to the next."""
        table = self.function.machine.registers
        register_class = table.allocatable_class(table.minimal_class(register) or "")
        if register_class is not None:
            saved = self.registers.new(register_class)
            at_head.emit("COPY", saved, register)
            Builder(tail, tail.first, self.pseudo).emit("COPY", register, saved)
        return register_class is not None

    def _carried_vector(self, at_head: Builder, at_loop: Builder, result: str) -> Reg:
        """The rounds write into one tuple, which starts as the old vector."""
        if self.keep_ssa:
            carried = self.registers.new_like(result)
            at_loop.emit("PHI", carried, self.vector, at_head.block, result, at_loop.block)
            self.function.set(Property.NO_PHIS, False)
            return Reg(carried)
        self.function.set(Property.SSA, False)
        if self.vector.name != result:
            at_head.emit("COPY", result, self.vector)
        return Reg(result)

    def _move(self, at: Builder, result: str, vector: Reg, index: Reg) -> None:
        """The access itself, for an index in a scalar register."""
        sub = f"sub{self.first}"
        first = self.function.machine.registers.sub_index_names.index(sub)
        if self.uses_index_mode:
            if self.offset:
                total = self.registers.new("sreg_32")
                at.emit("S_ADD_I32", total, index, self.offset, dead=(SCC,))
                index = Reg(total)
            if self.value is None:
                at.emit(f"V_INDIRECT_REG_READ_GPR_IDX_B32_V{self.size}", result, vector, index, first)
            else:
                at.emit(f"V_INDIRECT_REG_WRITE_GPR_IDX_B32_V{self.size}", result, vector, self.value, index, first)
            return
        if self.offset:
            at.emit("S_ADD_I32", _M0, index, self.offset, dead=(SCC,))
        else:
            at.emit("COPY", _M0, index)
        if self.value is None:
            at.emit("V_MOVRELS_B32_e32", result, vector._replace(sub=sub), vector._replace(implicit=True))
        else:
            at.emit(f"V_INDIRECT_REG_WRITE_MOVREL_B32_V{self.size}", result, vector, self.value, first)


def _is_undefined(function: Function, reg: Reg) -> bool:
    """Each read of such a register may give another value, so a loop that compares two of them might never end."""
    origin = _origin(function, reg)
    if origin is None:
        return reg.undef
    return origin.opcode == "IMPLICIT_DEF" or (origin.opcode == "COPY" and origin.reg(1).undef)


def _is_never_negative(function: Function, reg: Reg) -> bool:
    from mirtool.analysis.bits import BitQueries  # slow to import, and few files have an index

    if reg.sub or not reg.is_virtual:
        return False
    known = BitQueries(function).known(reg.name)
    return known.width == _INDEX_BITS and known.possible >> (_INDEX_BITS - 1) == 0


def _origin(function: Function, reg: Reg) -> Instruction | None:
    """The only instruction that computes `reg`, seen through whole copies."""
    definition = None
    for _ in range(_COPIES_FOLLOWED):
        definition = function.registers.definition(reg.name)
        if definition is None or definition.info.is_opaque or reg.sub or definition.defs[0].as_use() != reg.as_use():
            return None
        if definition.opcode != "COPY" or definition.reg(1).undef:
            break
        reg = definition.reg(1)
    return definition
