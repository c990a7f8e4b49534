"""The `killed`, `dead` and `undef` flags that the order of a block's instructions contradicts.

A flag that ends a value is wrong if the value is read afterwards. `undef` belongs on the first of the writes that
build a register from its parts. The register table is passed in, because `fmt` reads a function without one.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from mirtool.ir import Block, Function, Instruction, Reg, RegisterMask
from mirtool.ir.phi_inputs import inputs_from
from mirtool.machine.registers import RegisterTable

from .dependences import nodes_of
from .liveness import LiveSets

ALL_LANES = -1


class Place(NamedTuple):
    inst: Instruction
    position: int

    @property
    def reg(self) -> Reg:
        return self.inst.reg(self.position)


class Flags:
    def __init__(self, function: Function, table: RegisterTable) -> None:
        self._function = function
        self._table = table
        self._unknown_lanes: dict[str, int] = {}
        self._live: LiveSets[str] | None = None

    def lanes(self, reg: Reg) -> int:
        """An index that the table lacks gets a lane of its own."""
        if reg.sub is None:
            whole = self._table.register_class(self._function.registers.classes.get(reg.name, ""))
            return whole.lane_mask if whole else ALL_LANES
        found = self._table.sub_index(reg.sub)
        return found.lane_mask if found else self._unknown_lanes.setdefault(reg.sub, 1 << 64 + len(self._unknown_lanes))

    def is_live_out(self, name: str, block: Block) -> bool:
        """Of a virtual register."""
        users = self._function.registers.uses(name)
        for phi in (inst for inst in users if inst.is_phi):
            if any(value.name == name and not value.undef for value in inputs_from(phi, block)):
                return True
        if self._live is None:
            self._live = self._solve()
        return self._live.is_live_out(name, block)

    def reads_later(self, name: str, lanes: int, block: Block) -> bool:
        """Whether some path from the block's end reads one of these lanes before it writes it."""
        registers = self._function.registers
        mentioning = {inst.block for inst in registers.mentions(name)}
        seen: dict[Block, int] = {}
        work = [(successor, lanes) for successor in block.successors]
        while work:
            block, lanes = work.pop()
            if not (lanes := lanes & ~seen.get(block, 0)):
                continue
            seen[block] = seen.get(block, 0) | lanes
            for node in nodes_of(block) if block in mentioning else ():
                regs = [reg for inst in node for _, reg in _places(inst) if reg.name == name]
                if any(lanes & self.lanes(reg) for reg in regs if not (reg.is_def or reg.undef)):
                    return True
                for reg in filter(lambda reg: reg.is_def, regs):
                    lanes &= 0 if reg.undef else ~self.lanes(reg)
            work += ((successor, lanes) for successor in block.successors)
        return False

    def _solve(self) -> LiveSets[str]:
        exposed: dict[Block, list[str]] = {block: [] for block in self._function.blocks}
        ended: dict[Block | tuple[Block, Block], set[str]] = {}
        for block in self._function.blocks:
            written = ended[block] = set()
            for inst in block:
                if not (inst.is_phi or inst.is_debug):
                    reads = (use.name for use in inst.uses if use.is_virtual and use.reads)
                    exposed[block] += (name for name in reads if name not in written)
                written.update(reg.name for reg in inst.defs)
        return LiveSets(self._function, exposed, ended)

    def early_ends(self, block: Block, strict: bool = False) -> set[Place]:
        """The `killed` and `dead` flags of values that are still needed.

        llc may name a whole physical register of which only a part holds a value. Only `strict` counts that as a read.
        """
        wrong: set[Place] = set()
        ended: dict[Hashable, list[Place]] = {}  # by virtual register or by unit
        for node in nodes_of(block):
            places = [place for inst in node for place in _places(inst)]
            reads = [(place, reg) for place, reg in places if not reg.is_def and reg.reads and not place.inst.is_phi]
            for place, reg in reads if ended else ():
                keys = self._keys(reg.name)
                is_exact = strict or not (reg.implicit or place.inst.opcode in ("COPY", "KILL"))
                if is_exact or all(key in ended for key in keys):
                    enders = (ender for key in keys for ender in ended.get(key, ()))
                    wrong.update(end for end in enders if end.reg.kill or self.lanes(end.reg) & self.lanes(reg))
            for place, reg in reads:
                for key in self._keys(reg.name) if reg.kill else ():
                    ended.setdefault(key, []).append(place)
            writes = [(place, reg) for place, reg in places if reg.is_def]
            has_mask = any(type(operand) is RegisterMask for inst in node for operand in inst.operands)
            if has_mask or any(reg.is_physical and not self._table.has(reg.name) for _, reg in writes):
                ended = {key: enders for key, enders in ended.items() if str(key)[0] == "%"}
            for place, reg in sorted(writes, key=lambda write: not write[1].dead):  # a live write overrules a dead one
                for key in self._keys(reg.name):
                    if reg.dead and len(node) == 1:
                        ended[key] = [place]
                    else:
                        ended.pop(key, None)
        if any(line.kind == "successors" for line in block.heading) or strict:
            wrong.update(self._needed_later(block, ended, strict))
        return wrong

    def _needed_later(self, block: Block, ended: dict[Hashable, list[Place]], strict: bool) -> Iterator[Place]:
        for key, enders in ended.items():
            if isinstance(key, str) and key[0] == "%" and block.successors and self.is_live_out(key, block):
                yield from (end for end in enders if end.reg.kill or not end.reg.sub)
        for successor in block.successors:
            for name, lanes in () if successor.is_landing_pad else successor.liveins:
                keys = self._keys(name)
                if lanes is None and (strict or all(key in ended for key in keys)):
                    needed = (key for key in keys if key in ended and (strict or self._is_unit_read(key, successor)))
                    yield from (end for key in needed for end in ended[key])

    def _is_unit_read(self, unit: Hashable, start: Block) -> bool:
        """Whether some path reads it before it is written. llc leaves live-ins in the lists that nothing needs."""
        seen, work = {start}, [start]
        while work:
            block = work.pop()
            for node in nodes_of(block):
                regs = [reg for inst in node for _, reg in _places(inst) if unit in self._keys(reg.name)]
                if any(reg.reads for reg in regs):
                    return True
                if any(reg.is_def for reg in regs):
                    break
            else:
                work += (successor for successor in block.successors if successor not in seen)
                seen.update(block.successors)
        return False

    def _keys(self, name: str) -> tuple[Hashable, ...]:
        if name[0] == "%":
            return (name,)
        if name == "$noreg" or self._table.is_reserved(name):
            return ()
        return tuple(self._table.units(name)) or (name,)

    def late_undefs(self, block: Block) -> Iterator[tuple[Place, Place]]:
        """Each `undef` write that throws away the parts written just before it, after the first of those writes."""
        mentions: dict[str, list[Place]] = {}
        for inst in block:
            for place, reg in () if inst.is_debug or inst.in_bundle else reversed(_places(inst)):
                if reg.is_virtual and (reg.is_def or reg.reads):
                    mentions.setdefault(reg.name, []).append(place)
        for name, places in mentions.items():
            for at, place in enumerate(places):
                if at and place.reg.is_def and place.reg.undef and place.reg.sub:
                    is_local = all(inst.block is block for inst in self._function.registers.defs(name))
                    if first := self._first_write(places, at, is_local):
                        yield first, place

    def _first_write(self, places: list[Place], at: int, is_local: bool) -> Place | None:
        own = self.lanes(places[at].reg)
        needed = read = 0  # the lanes that are read from here to the flagged write: of older values, and at all
        first, is_lost = None, False
        for earlier in reversed(range(at)):
            place = places[earlier]
            reg, lanes = place.reg, self.lanes(place.reg)
            if not reg.is_def:
                needed, read = needed | lanes, read | lanes
            elif reg.undef or reg.sub is None or lanes & own or place.inst is places[at].inst:
                break
            else:
                needed &= ~lanes
                is_lost = is_lost or not (lanes & read or reg.dead)
                if not needed and (is_lost or (earlier == 0 and (is_local or self._is_read(places, at, lanes)))):
                    first = place
        return first

    def _is_read(self, places: list[Place], after: int, lanes: int) -> bool:
        for place in places[after + 1 :]:
            if place.reg.is_def:
                lanes &= 0 if place.reg.undef else ~self.lanes(place.reg)
            elif lanes & self.lanes(place.reg):
                return True
        return False


def _places(inst: Instruction) -> list[tuple[Place, Reg]]:
    return [(Place(inst, position), reg) for position, reg in enumerate(inst.operands) if type(reg) is Reg]


def repair_flags(function: Function, table: RegisterTable) -> None:
    """Drops each `killed` and `dead` that comes too early, and moves each `undef` that comes too late."""
    flags = Flags(function, table)
    for block in function.blocks:
        regs = [operand for inst in block for operand in inst.operands if type(operand) is Reg]
        if any(reg.undef and reg.is_def for reg in regs):
            for first, flagged in list(flags.late_undefs(block)):
                first.inst.set_operand(first.position, first.reg._replace(undef=True))
                flagged.inst.set_operand(flagged.position, flagged.reg._replace(undef=False))
        if any(reg.kill or reg.dead for reg in regs):
            for place in flags.early_ends(block):
                place.inst.set_operand(place.position, place.reg._replace(kill=False, dead=False))
