"""Turns instructions into actions on cells: moves, and operations of which only the inputs and outputs are known.

Whatever does not fit one of the two raises `NoProofError`.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from mirtool import ir
from mirtool.analysis.aliasing import Aliasing, Span, size_of
from mirtool.analysis.allocation import slot_access
from mirtool.analysis.dependences import Reach, dependence_rules, reach_of
from mirtool.analysis.instructions import instruction_rules
from mirtool.checks.equivalence.changes import DEBUG_ATTRIBUTES
from mirtool.checks.equivalence.surroundings import HeaderChange
from mirtool.checks.rules import Flags, check_rules
from mirtool.ir import Function, Instruction, Operand, Reg, StackRef

from .cells import UNDEFINED, ZERO, Cells, Layout, NoProofError, Place

_HINTS = ("frame-setup", "frame-destroy", "nomerge", "unpredictable")
# These read registers or the frame in ways that their operands do not tell.
_UNMODELLED = (
    *("INLINEASM", "EH_", "GC_LABEL", "SEH_", "STACKMAP", "PATCH", "STATEPOINT", "FAULTING_OP", "LOCAL_ESCAPE"),
    *("BUNDLE", "COPY_TO_REGCLASS", "COPY_LANEMASK", "INIT_UNDEF"),
)


@dataclass(slots=True)
class Move:
    """All at once. A narrow copy may or may not reach the cells above its target, so they are known only if zero."""

    targets: Cells = ()
    sources: Cells = ()
    # Each such cell, its counterpart in the source, and what it depends on if that is not zero; None for anything.
    above: tuple[tuple[int, int, Cells | None], ...] = ()

    def __add__(self, other: Move) -> Move:
        return Move(self.targets + other.targets, self.sources + other.sources, self.above + other.above)


class Kind(Enum):
    PURE = auto()
    CONSTANT_LOAD = auto()  # cannot fault, and always gives the same
    LOAD = auto()
    STORE = auto()
    TEST = auto()  # of a conditional branch
    EFFECT = auto()  # keeps its place among all accesses and effects


@dataclass(slots=True)
class Operation:
    inst: Instruction
    kind: Kind
    forms: list[tuple[Hashable, Cells]]  # a name for all that is not in a cell, and the inputs; commuted ones follow
    flags: frozenset[str]
    results: list[tuple[Hashable, Cells]] = field(default_factory=list)
    fixed: Move = field(default_factory=Move)  # cells that it clears or leaves undefined
    mixed: tuple[tuple[int, Hashable], ...] = ()  # cells that it may keep or change, each with a name for its role
    repeats: tuple[tuple[int, int], ...] = ()  # the positions of inputs that are one cell
    mask: ir.RegisterMask | None = None
    address: tuple[Hashable, Cells, Sequence[Span]] | None = None
    stands_for: tuple[str, ...] = ()  # the opcodes of which llc may choose any
    ambient: Cells = ()  # the inputs that its implicit operands name
    slot: Place | None = None  # the spill slot that it uses in place
    is_negated: bool = False  # whether the branch is taken if the test fails
    reads_mode: bool = False  # of floating-point arithmetic
    sets_mode: bool = False


@dataclass(slots=True)
class Fork:
    """A branch whose arms only compute, and then meet."""

    test: Operation
    taken: list[Action]  # if the test holds
    passed: list[Action]


Action = Move | Operation | Fork
_FLAG_CELLS = {Flags.NONE: slice(0), Flags.CARRY: slice(1), Flags.OTHERS: slice(1, None), Flags.ALL: slice(None)}


class Translator:
    def __init__(self, function: Function, reserved: frozenset[int]) -> None:
        self.layout = Layout(function)
        self.reserved = reserved
        is_strict = function.ir.module.is_empty or "strictfp" in function.ir.attributes
        self._hints = _HINTS if is_strict else (*_HINTS, "nofpexcept")
        self._defined: set[int] = set()
        self.function, self._table = function, function.machine.registers
        self._rules, self._dependences = check_rules(function), dependence_rules(function.machine)
        self.flags = instruction_rules(function.machine).flags_register
        self._aliasing = Aliasing(function, self._dependences)
        objects = () if HeaderChange.is_laid_out(function) else function.frame.objects
        self._slots = {
            each.ref.index: each.size for each in objects if each.kind == "spill-slot" and not each.ref.fixed
        }

    def test(self, branch: Instruction) -> Operation:
        test = self._rules.branch_test(branch)
        self._begin(branch)
        found = self._operation(branch, test.name, test.operands)
        info = branch.info
        if found.results or info.may_load or info.may_store:
            raise NoProofError(f"{branch.opcode} on line {branch.line} does more than branch")
        found.kind, found.is_negated = Kind.TEST, test.is_negated
        return found

    def _begin(self, inst: Instruction | None) -> None:
        """`undef` does not hold for the bits that another operand reads, or for the address of a return."""
        uses = inst.uses if inst and any(reg.undef for reg in inst.uses) else ()
        real = (reg for reg in uses if not reg.undef or (inst and inst.info.is_return and not reg.implicit))
        self._defined = {cell for reg in real for cell in self.layout.place(reg).cells}

    def phi_copy(self, target: Reg, source: Reg) -> Move:
        self._begin(None)
        return self._copy(target, source)

    def action(self, inst: Instruction) -> Move | Operation:
        self._begin(inst)
        info = inst.info
        is_unknown = info.is_opaque or inst.opcode.startswith(_UNMODELLED) or inst.opcode.startswith("G_")
        if is_unknown or inst.in_bundle or self._dependences.reach(inst) is not None:
            raise NoProofError(f"{inst.opcode} on line {inst.line} is not modelled")
        copies_flags = inst.opcode == "COPY" and any(reg.name == self.flags for reg in inst.defs + inst.uses)
        is_plain = not (copies_flags or any(map(self._is_reserved, inst.defs)) or _attributes(inst))
        if is_plain and (move := self._move(inst)):
            return move
        found = (
            self._operation(inst, *self._rules.expanded_return(inst) or ()) if info.is_return else self._operation(inst)
        )
        if copies_flags:  # their cells are no runs of bits
            found.kind = Kind.EFFECT
        return found

    def read(self, reg: Reg, operand_class: str | None = None) -> Place:
        place = self.layout.place(reg, operand_class)
        if not reg.undef:
            return place
        return Place(tuple(cell if cell in self._defined else UNDEFINED for cell in place.cells), place.widths)

    def width(self, cell: int) -> int:
        """The first cell of the flags holds the carry, and each of the others all the rest."""
        flags = self.layout.place(Reg(self.flags)) if self.flags else Place((), ())
        if cell in flags.cells:
            return 1 if cell == flags.cells[0] else sum(flags.widths) - 1
        return self.layout.widths[cell]

    def _is_reserved(self, reg: Reg) -> bool:
        name = reg.name
        return reg.is_physical and not (
            self.reserved.isdisjoint(self._table.units(name)) or self._table.is_constant(name)
        )

    # Moves

    def _move(self, inst: Instruction) -> Move | None:
        move = self._plain_move(inst)
        if move is not None and any(reg.implicit and not self._is_named(inst, reg) for reg in inst.defs):
            raise NoProofError(f"{inst.opcode} on line {inst.line} has a further result")
        return move

    def _plain_move(self, inst: Instruction) -> Move | None:
        operands = inst.operands
        match inst.opcode:
            case "KILL" if not any(reg.is_virtual for reg in inst.defs):
                return Move()
            case "COPY" | "KILL" if len(inst.explicit_operands) == 2:
                return self._copy(inst.reg(0), inst.reg(1))
            case "IMPLICIT_DEF":
                return self._forget(inst.reg(0))
            case "EXTRACT_SUBREG":
                return self._copy(inst.reg(0), self._part(inst.reg(1), operands[2]))
            case "REG_SEQUENCE":
                move = self._forget(inst.reg(0))
                for at in range(1, len(inst.explicit_operands) - 1, 2):
                    part, source = self.layout.place(self._part(inst.reg(0), operands[at + 1])), self.read(inst.reg(at))
                    move += self._transfer(part._replace(above=()), source)
                return move
            case "INSERT_SUBREG":
                return self._insert(inst.reg(0), self.read(inst.reg(1)), inst.reg(2), operands[3])
            case "SUBREG_TO_REG":
                return self._widen(inst.reg(0), inst.reg(2), operands[3])
        if (position := self._rules.copied_operand(inst)) is not None:
            return self._load(inst, inst.reg(0), self.layout.place(inst.reg(0)), self.read(inst.reg(position)))
        if self._slot_of(inst) is not None and (access := slot_access(inst)):
            return self._spill(inst, access[0], access[1])
        return None

    def _copy(self, target: Reg, source: Reg) -> Move:
        to, origin = self.layout.place(target), self.read(source)
        if target.is_physical and (to.cells == origin.cells or ZERO in to.cells):
            return Move()
        move = self._start(target) + self._transfer(to, origin)
        uppers = origin.above if to.is_cleared and origin.is_cleared and to.widths == origin.widths else ()
        for at, cell in enumerate(to.above):
            upper = uppers[at] if at < len(uppers) else UNDEFINED
            if target.is_physical:
                move.above += ((cell, upper, origin.cells + (origin.above if uppers else (cell,))),)
            elif target.sub and not target.undef:
                move.above += ((cell, UNDEFINED, (cell, *origin.cells)),)
            else:
                move.above += ((cell, upper, None),)
        return move

    def _transfer(self, to: Place, source: Place) -> Move:
        count = min(len(to.cells), len(source.cells))
        if to.widths[:count] != source.widths[:count] or not count:
            raise NoProofError("a copy between registers of different shapes")
        if to.cells[0] == ZERO:
            return Move()
        return Move(to.cells, source.cells[:count] + (UNDEFINED,) * (len(to.cells) - count))

    def _start(self, target: Reg) -> Move:
        """What an `undef` write of a part throws away."""
        return self._forget(Reg(target.name)) if target.is_virtual and target.sub and target.undef else Move()

    def _forget(self, reg: Reg) -> Move:
        place = self.layout.place(reg)
        cells = place.cells + (place.above if reg.is_virtual and not reg.sub else ())
        return self._start(reg) + _fill(cells, UNDEFINED)

    def _part(self, reg: Reg, index: Operand) -> Reg:
        names = self._table.sub_index_names
        if isinstance(index, ir.SubRegisterIndex) and not reg.sub:
            return reg._replace(sub=index.name)
        if isinstance(index, ir.Imm) and not reg.sub and 0 < index.value < len(names):
            return reg._replace(sub=names[index.value])
        raise NoProofError(f"a part of a part of {reg.name}")

    def _insert(self, target: Reg, base: Place, value: Reg, index: Operand) -> Move:
        whole, part = self.layout.place(target), self.layout.place(self._part(target, index))
        source, kept = self.read(value), dict(zip(whole.cells, base.cells, strict=False))
        move = self._forget(target) + self._transfer(whole, base) + self._transfer(part, source)
        move.above = tuple((cell, UNDEFINED, (kept[cell], *source.cells)) for cell in part.above if cell in kept)
        return move

    def _widen(self, target: Reg, value: Reg, index: Operand) -> Move:
        """SUBREG_TO_REG makes no zeros. It says that the other bits are already there, so they are not undefined."""
        narrow = self._part(target, index)
        if target.is_physical:
            return self._copy(narrow, value)
        whole, part, source = self.layout.place(target), self.layout.place(narrow), self.read(value)
        uppers = dict(zip(part.above, source.above, strict=False)) if part.is_cleared and source.is_cleared else {}
        move = self._transfer(part, source)
        rest = (cell for cell in whole.cells + whole.above if cell not in part.cells)
        move.above = tuple((cell, uppers.get(cell, UNDEFINED), (ZERO, *source.cells)) for cell in rest)
        return move

    def _load(self, inst: Instruction, target: Reg, to: Place, source: Place) -> Move:
        """A move that an instruction of the machine makes."""
        move = self._start(target) + self._transfer(to, source)
        if to.is_cleared:
            return move + _fill(to.above, ZERO)
        if target.is_virtual and not target.sub:
            return move + _fill(to.above, UNDEFINED)
        inputs = (*source.cells, *source.above, self.layout.constant(inst.opcode))
        move.above = tuple((cell, UNDEFINED, (*inputs[::-1], cell)) for cell in to.above)
        return move

    def _slot_of(self, inst: Instruction) -> StackRef | None:
        if not self._slots:
            return None
        named = (each for each in inst.operands if type(each) is StackRef)
        return next((each for each in named if not each.fixed and each.index in self._slots), None)

    def _slot_place(self, inst: Instruction, bits: int) -> Place:
        slot = self._slot_of(inst)
        assert slot is not None
        is_told = all(isinstance(each.source, StackRef) and each.source.index == slot.index for each in inst.memory)
        if bits > self._slots[slot.index] * 8 or not is_told or any(each.is_ordered for each in inst.memory):
            raise NoProofError(f"{inst.opcode} on line {inst.line} is no plain access to {slot}")
        return self.layout.slot(slot.index, bits)

    def _spill(self, inst: Instruction, is_store: bool, name: str) -> Move:
        named = [
            (at, each) for at, each in enumerate(inst.explicit_operands) if type(each) is Reg and each.name == name
        ]
        if len(named) != 1:
            raise NoProofError(f"{inst.opcode} on line {inst.line} spills a pair")
        position, reg = named[0]
        operand_class = inst.info.operands[position].register_class
        place = self.read(reg, operand_class) if is_store else self.layout.place(reg, operand_class)
        slot = self._slot_place(inst, sum(place.widths))
        return self._transfer(slot, place) if is_store else self._load(inst, reg, place, slot)

    # Operations

    def _operation(self, inst: Instruction, name: str = "", explicit: Sequence[Operand] | None = None) -> Operation:
        """A branch or a return may go by another `name`, with other operands."""
        info, own = inst.info, inst.explicit_operands
        forms = [(name or inst.opcode, own if explicit is None else explicit)]
        if explicit is None and info.is_commutable:
            forms += self._commuted(inst, own)
        slot = self._slot_of(inst)
        found = Operation(inst, self._kind(inst, slot), [], frozenset(inst.flags).difference(self._hints))
        is_plain = found.kind is not Kind.EFFECT
        further = [reg for reg in inst.uses if reg.implicit and not (is_plain and self._is_for_liveness(inst, reg))]
        listed = {reg.name for reg in further}
        further += [Reg(each) for each in info.implicit_uses if each not in listed]
        further = list({(reg.name, reg.sub, reg.undef): reg for reg in further}.values())
        further.sort(key=lambda reg: reg.name if reg.is_physical else "")
        found.slot = self._folded_slot(inst) if slot else None
        slot_cells = found.slot.cells if found.slot else ()
        extra = tuple(cell for reg in further for cell in self._read_cells(reg, None)[self._part_read(inst, reg)])
        found.ambient = extra
        extra += slot_cells if info.may_load else ()
        common = tuple(reg.name if reg.is_physical else "" for reg in further), _attributes(inst), len(slot_cells)
        bits = self._rules.bits_read(inst)
        limit = bits and (bits // 8).bit_length()  # in cells
        for opcode, operands in forms:
            words: list[Hashable] = [opcode, common]
            cells: Cells = ()
            for position, operand in enumerate(operands):
                if type(operand) is not Reg:
                    words.append("slot" if operand == slot else self.word(operand))
                elif operand.is_def:
                    words.append(operand.name if self._is_reserved(operand) else None)
                else:
                    read = self._read_cells(operand, _class_at(inst, position) if explicit is None else None)
                    read = read[:limit]
                    words.append(len(read) if operand.name != self._rules.program_counter else operand.name)
                    cells += read
            found.forms.append((tuple(words), cells + extra))
        inputs = found.forms[0][1]
        if UNDEFINED in inputs:  # `undef` hides which register it is
            reads = [(reg, _class_at(inst, at)) for at, reg in enumerate(own) if type(reg) is Reg and not reg.is_def]
            named = [self._read_cells(reg._replace(undef=False), kind)[:limit] for reg, kind in reads]
            inputs = sum(named, ())
        if len(set(inputs)) < len(inputs):
            found.repeats = tuple((inputs.index(cell), at) for at, cell in enumerate(inputs) if inputs.index(cell) < at)
        self._add_results(found, own)
        if slot_cells and info.may_store:
            found.results.append(("slot", slot_cells))
        found.mask = next((each for each in inst.operands if type(each) is ir.RegisterMask), None)
        found.stands_for = self._rules.stands_for(inst)
        found.reads_mode = info.may_raise_fp_exception
        found.sets_mode = info.has_side_effects and not inst.opcode.startswith(("ADJCALLSTACK", "CFI_", "LIFETIME_"))
        found.sets_mode |= info.is_call and "strictfp" in self.function.ir.attributes
        if found.kind in (Kind.LOAD, Kind.STORE) and (spans := self._dependences.spans(inst)):
            base = tuple(cell for each in spans[0] if type(each) is Reg for cell in self.read(each).cells)
            shape = tuple(len(self.read(each).cells) if type(each) is Reg else self.word(each) for each in spans[0])
            found.address = shape, base, spans[1]
        return found

    def _part_read(self, inst: Instruction, reg: Reg) -> slice:
        return _FLAG_CELLS[self._rules.flags_read(inst)] if reg.name == self.flags else slice(None)

    def _read_cells(self, reg: Reg, operand_class: str | None) -> Cells:
        return () if reg.name == self._rules.program_counter else self.read(reg, operand_class).cells

    def word(self, operand: Operand) -> Hashable:
        bare = ir.without_target_flags(operand)
        if isinstance(bare, ir.BlockRef | ir.BlockAddress):
            raise NoProofError(f"the address of {bare} is taken")
        if isinstance(operand, StackRef):
            found = self.function.frame.lookup(operand)
            return ("fixed", found.offset, found.size) if found and operand.fixed else (operand.fixed, operand.index)
        return operand

    def _commuted(self, inst: Instruction, own: list[Operand]) -> list[tuple[str, Sequence[Operand]]]:
        """Another opcode or immediate gives the same result, but need not give the same flags."""
        first = inst.info.def_count
        sources = own[first:]
        is_pair = len(sources) == 2 and all(type(each) is Reg for each in sources)
        if is_pair and self._rules.canonical_form(inst).is_symmetric:
            return [(inst.opcode, [*own[:first], *sources[::-1]])]
        if inst.info.implicit_defs:
            return []
        found = instruction_rules(self.function.machine).commutes(inst)
        return [(each.opcode, each.operands[: len(own)]) for each in found]

    def _kind(self, inst: Instruction, slot: StackRef | None) -> Kind:
        info, reach = inst.info, reach_of(inst)
        may_trap = info.may_raise_fp_exception and "nofpexcept" not in inst.flags and "nofpexcept" not in self._hints
        is_placed = info.is_convergent or info.is_not_duplicable or _attributes(inst)
        if reach > Reach.ACCESSES or may_trap or is_placed or any(map(self._is_reserved, inst.defs)):
            return Kind.EFFECT
        if reach is Reach.NOTHING or slot:
            return Kind.PURE
        if info.may_store:
            return Kind.STORE
        is_table = any(str(access.source) == "jump-table" for access in inst.memory)  # its index may be out of range
        return Kind.CONSTANT_LOAD if self._aliasing.is_free(inst) and not is_table else Kind.LOAD

    def _folded_slot(self, inst: Instruction) -> Place:
        """The cells of a spill slot that the instruction uses in place."""
        found = self._dependences.spans(inst)
        if found and len(found[1]) == 1 and found[1][0].offset == 0:
            size = found[1][0].size
            is_bare = all(each.name == ir.NO_REGISTER for each in found[0] if type(each) is Reg)
            if is_bare and all(size_of(self.function, each) == size for each in inst.memory):
                return self._slot_place(inst, size * 8)
        raise NoProofError(f"{inst.opcode} on line {inst.line} uses a spill slot in an unknown way")

    def _is_named(self, inst: Instruction, reg: Reg) -> bool:
        named = (each.name for each in inst.explicit_operands if type(each) is Reg and (each.is_def or not reg.is_def))
        return any(name == reg.name or (reg.is_physical and self._table.overlap(name, reg.name)) for name in named)

    def _is_for_liveness(self, inst: Instruction, reg: Reg) -> bool:
        """An implicit operand that only names more of an explicit one's register."""
        real = inst.info.implicit_defs if reg.is_def else inst.info.implicit_uses
        return reg.name not in real and not inst.info.is_call and self._is_named(inst, reg)

    def _add_results(self, found: Operation, own: list[Operand]) -> None:
        inst = found.inst
        results: list[tuple[Hashable, Reg, str | None]] = [
            (at, reg, _class_at(inst, at)) for at, reg in enumerate(own) if type(reg) is Reg and reg.is_def
        ]
        further = [reg for reg in inst.defs if reg.implicit and not self._is_for_liveness(inst, reg)]
        if any(reg.is_virtual for reg in further):
            raise NoProofError(f"{inst.opcode} on line {inst.line} has a further result")
        names = sorted({*(reg.name for reg in further), *inst.info.implicit_defs})
        results += [(name, Reg(name), None) for name in names]
        for key, reg, operand_class in results:
            place = self.layout.place(reg, operand_class)
            if not place.cells or place.cells[0] == ZERO:
                continue
            if isinstance(key, int):
                self._check_constraints(inst, key, reg)
                if any(not set(place.cells).isdisjoint(cells) for _, cells in found.results):
                    raise NoProofError(f"{inst.opcode} on line {inst.line} writes {reg.name} twice")
            cells = place.cells
            if reg.name == self.flags and isinstance(key, str):
                cells = cells[_FLAG_CELLS[self._rules.flags_written(inst)]]
            elif self._rules.may_keep_result(inst):
                cells, place = () if isinstance(key, str) else cells, place._replace(is_cleared=False)
            found.mixed += tuple((cell, (key, at)) for at, cell in enumerate(place.cells) if cell not in cells)
            found.results.append((key, cells))
            found.fixed = self._start(reg) + found.fixed
            if place.is_cleared and isinstance(key, int):
                found.fixed += _fill(place.above, ZERO)
            elif reg.is_virtual and (reg.undef or not reg.sub):
                found.fixed += _fill(place.above, UNDEFINED)
            else:
                found.mixed += tuple((cell, (key, ~at)) for at, cell in enumerate(place.above))

    def _check_constraints(self, inst: Instruction, position: int, result: Reg) -> None:
        specs = inst.info.operands
        is_early = result.early_clobber or (position < len(specs) and specs[position].early_clobber)
        for at, use in enumerate(inst.operands if result.is_physical else ()):
            if type(use) is Reg and use.is_physical and not use.is_def:
                is_tied = inst.tied_def(at) == position
                if use.name != result.name if is_tied else is_early and self._table.overlap(use.name, result.name):
                    raise NoProofError(f"{inst.opcode} on line {inst.line} cannot have these registers")


def _fill(cells: Cells, source: int) -> Move:
    targets = tuple(cell for cell in cells if cell != ZERO)
    return Move(targets, (source,) * len(targets))


def _class_at(inst: Instruction, position: int) -> str | None:
    specs = inst.info.operands
    return specs[position].register_class if position < len(specs) else None


def _attributes(inst: Instruction) -> tuple[tuple[str, Operand], ...]:
    return inst.attributes and tuple(each for each in inst.attributes if each[0] not in DEBUG_ATTRIBUTES)
