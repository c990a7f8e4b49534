"""Where a peephole rule stands: what registers hold around one instruction, and how to change the code there.

    @rule("V_XOR_B32_e32", commutative=True)
    def xor_twice(at: Site, inner: Source, key: Source) -> Replacement:
        '''(x ^ k) ^ k = x'''
        first = at.producer(inner, "V_XOR_B32_e32")
        if first and at.same(first.named("src0"), key) and at.sources_hold(first):
            return at.put(at.draft("V_MOV_B32_e32", at.result, first.named("src1")))
        return None

A rule asks, makes `Draft`s, which change nothing, and then commits with `put`, `insert` and `erase`. Once it has
committed it must answer `IN_PLACE`, as `put` and `erase` do. They also erase what has lost its last reader. Kill flags,
dead flags and the implicit tuples of expanded copies are repaired afterwards. Do not use the engine's `emit`, `become`,
`match` or `bits`, which need SSA form. Rules are offered only plain instructions (see `Effects`).

A `Source` is a register's name, an integer or any operand. Every question is answered by a walk of at most `WINDOW`
instructions of the block, so the answers follow each edit, and the pass is linear. "Unsure" is None or False.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from mirtool.ir import Block, Function, Imm, Instruction, Operand, Property, Reg
from mirtool.ir.instruction import DEBUG_OPCODES
from mirtool.transform import rewrite
from mirtool.transform.base import Log
from mirtool.transform.rewrite import IN_PLACE, Edit

from ..float_mode import Mode, declared_mode
from ..legality import signed
from .drafts import Draft, Source, make_draft, size_of
from .effects import EVERYTHING, Cells, joined, words
from .repair import repair_flags
from .room import Room

__all__ = ["Draft", "Site", "Source", "joined", "words"]

WINDOW = 160
WORD = 0xFFFFFFFF
LOW_HALF, HIGH_HALF = 8, 12  # the modifiers with which V_PK_MOV_B32 reads one word of a pair
_WIDENS = ("S_OR_B32", "S_OR_B64", "S_OR_B32_term", "S_OR_B64_term", "S_OR_SAVEEXEC_B32", "S_OR_SAVEEXEC_B64")
_SKIPS = ("S_CBRANCH_EXECZ", "S_CBRANCH_EXECNZ")
_CONSTANT_MAKERS = ("S_MOV", "S_BREV", "S_NOT", "V_MOV", "V_BFREV", "V_NOT", "V_PK_MOV")
_MOVES = ("S_MOV_B32", "S_MOV_B64", "V_MOV_B32_e32", "V_MOV_B32_e64", "V_MOV_B64_e32", "V_MOV_B64_PSEUDO")


def reversed_bits(word: int) -> int:
    return int(f"{word & WORD:032b}"[::-1], 2)


class Site(rewrite.Site):
    """`inst` is the instruction, and `result` its first operand."""

    def __init__(self, function: Function, log: Log | None = None) -> None:
        super().__init__(function, log)
        self.cells = Cells(function)
        self.effects = self.cells.effects
        self.room = Room(function, self.cells)
        self.changed: dict[Block, None] = {}
        self._values: dict[Instruction, tuple[tuple[Operand, ...], int | None]] = {}

    def move_to(self, inst: Instruction) -> None:
        self.inst, self.opcode, self.flags = inst, inst.opcode, inst.flags

    @property
    def result(self) -> Reg:
        return self.inst.reg(0)

    @cached_property
    def mode(self) -> Mode | None:
        """The floating-point mode; None unless it is the same throughout the function."""
        for inst in self.function.instructions():
            if self.effects(inst).writes & self.cells.mode and not inst.info.is_call:
                return None
        return None if "strictfp" in self.function.ir.attributes else declared_mode(self.function)

    # Walks

    def above(self, inst: Instruction | None = None) -> Iterator[Instruction]:
        """The instructions before `inst`, nearest first, without debug instructions. `inst` defaults to the site's."""
        other, left = (inst or self.inst).prev, WINDOW
        while other is not None and left:
            if other.opcode not in DEBUG_OPCODES:
                left -= 1
                yield other
            other = other.prev

    def below(self, inst: Instruction | None = None) -> Iterator[Instruction]:
        """Likewise, those after it."""
        other, left = (inst or self.inst).next, WINDOW
        while other is not None and left:
            if other.opcode not in DEBUG_OPCODES:
                left -= 1
                yield other
            other = other.next

    def between(self, first: Instruction, last: Instruction) -> tuple[int, int]:
        """The cells that are read, and those written, after `first` and before `last`."""
        reads = writes = 0
        other, left, effects = first.next, WINDOW, self.effects
        while other is not None and left:
            if other.opcode not in DEBUG_OPCODES:
                if other is last:
                    return reads, writes
                found = effects(other)
                reads, writes, left = reads | found.reads, writes | found.writes, left - 1
            other = other.next
        return EVERYTHING, EVERYTHING

    def last_writer(self, cells: int, before: Instruction) -> Instruction | Block | None:
        """The nearest instruction above that may write one of the cells. The block if it has none; None if unsure."""
        other, left, known = before.prev, WINDOW, self.cells.known.get
        while other is not None:  # `above` and `effects`, spelt out: this is the pass's hottest loop
            if other.opcode not in DEBUG_OPCODES:
                if not left:
                    return None
                found = known(other)
                if found is None or found.operands is not other.operands:
                    found = self.effects(other)
                if found.writes & cells:
                    return other
                left -= 1
            other = other.prev
        return before.block

    # Values

    def cells_of(self, source: Source | None) -> int:
        """The bit set of a register, to compare with `effects(inst).reads` and `.writes`; 0 for anything else."""
        return self.cells.of(source) if type(source) is Reg or type(source) is str else 0

    def is_vector(self, source: Source | None) -> bool:
        return bool(self.cells_of(source) & self.cells.vector)

    def word_count(self, source: Source | None) -> int:
        """How many whole 32-bit registers it takes."""
        return self.cells_of(source).bit_count() // 2

    def same(self, first: Source | None, second: Source | None) -> bool:
        """Whether they name the same register, whatever the flags, or are the same immediate."""
        if cells := self.cells_of(first):
            return cells == self.cells_of(second)
        return (Imm(first) if isinstance(first, int) else first) == (Imm(second) if isinstance(second, int) else second)

    def definition(self, source: Source | None, before: Instruction | None = None) -> Instruction | None:  # type: ignore[override]
        """The instruction of the block, plain or not, that last wrote all of a register, and perhaps more.

        For a vector register, exec has not changed since.
        """
        cells = self.cells_of(source)
        if not cells or (isinstance(source, Reg) and source.undef and not source.is_def):
            return None
        watched = cells | self.cells.exec if cells & self.cells.vector else cells
        writer = self.last_writer(watched, before or self.inst)
        if type(writer) is not Instruction:
            return None
        found = self.effects(writer)
        return writer if found.ends & cells == cells and not found.writes & watched & ~cells else None

    def producer(self, source: Source | None, *opcodes: str, before: Instruction | None = None) -> Instruction | None:
        """The `definition`, if it is plain, writes exactly this register, and has one of any given `opcodes`.

        Exec and the mode are as it saw them, if it reads them. Its sources may have changed: ask `sources_hold`.
        """
        found = self.definition(source, before)
        if found is None or (opcodes and found.opcode not in opcodes) or not self.effects(found).is_plain:
            return None
        if self.cells_of(source) not in map(self.cells.of, found.defs):
            return None
        state = self.effects(found).reads & (self.cells.exec | self.cells.mode)
        return None if state and self.between(found, before or self.inst)[1] & state else found

    def holds(self, source: Source | None, since: Instruction, until: Instruction | None = None) -> bool:
        """Whether a source has, just before `until`, the value that it had just before `since`. A constant does."""
        cells = self.cells_of(source)
        return not cells or not (self.effects(since).writes | self.between(since, until or self.inst)[1]) & cells

    def sources_hold(self, inst: Instruction, until: Instruction | None = None, *, erased: bool = False) -> bool:
        """Whether all that `inst` reads, exec and the mode too, is unchanged just before `until`.

        With `erased`, its own writes do not count: the rule makes sure that it goes, as with `is_only_reader`.
        """
        found = self.effects(inst)
        return not ((0 if erased else found.writes) | self.between(inst, until or self.inst)[1]) & found.reads

    def constant(self, source: Source | None, before: Instruction | None = None) -> int | None:
        """A register's value in the active lanes, unsigned. An immediate's value as it is spelt, so mask it."""
        if isinstance(source, (int, Imm)):
            return source if isinstance(source, int) else source.value
        if not isinstance(source, (str, Reg)) or (isinstance(source, Reg) and source.undef):
            return None
        parts = words(source if isinstance(source, str) else source.name)
        if len(parts) > 2:
            return None
        if len(parts) == 2:
            low = self.constant(parts[0], before)
            high = None if low is None else self.constant(parts[1], before)
            return None if low is None or high is None else high << 32 | low
        maker = self.definition(source, before)
        value = None if maker is None else self.moved_constant(maker)
        if maker is None or value is None:
            return None
        if self.same(maker.operands[0], source):
            return value
        written = words(maker.reg(0).name)
        return value >> 32 * written.index(parts[0]) & WORD if parts and parts[0] in written else None

    def moved_constant(self, inst: Instruction) -> int | None:
        """The unsigned value that a move of a constant, in any of its spellings, gives its whole result."""
        found = self._values.get(inst)
        if found is None or found[0] is not inst.operands:
            found = self._values[inst] = inst.operands, self._work_out_constant(inst)
        return found[1]

    @cached_property
    def moved_words(self) -> Counter[int]:
        """How many moves had each word as their constant when this was first asked. It saves searches in vain."""
        found: Counter[int] = Counter()
        for inst in self.function.instructions():
            if inst.opcode.startswith(_CONSTANT_MAKERS) and (value := self.moved_constant(inst)) is not None:
                found.update((value & WORD, value >> 32)[: self.word_count(inst.operands[0])])
        return found

    def remember(self, inst: Instruction, value: int | None) -> None:
        """Tell `moved_constant` the result of an instruction that is no plain move."""
        self._values[inst] = inst.operands, value

    def copied_word(self, inst: Instruction, word: str) -> str | None:
        """The 32-bit register that `inst` copies into one word of its physical result."""
        if not self.effects(inst).is_plain or not (inst.opcode in _MOVES or inst.opcode == "V_PK_MOV_B32"):
            return None
        written = words(inst.reg(0).name)
        if word not in written:
            return None
        half = written.index(word)
        source = inst.named(f"src{half}" if inst.opcode == "V_PK_MOV_B32" else "src0")
        if inst.opcode == "V_PK_MOV_B32":
            modifiers = inst.named(f"src{half}_modifiers")
            if modifiers not in (Imm(LOW_HALF), Imm(HIGH_HALF)):
                return None
            half = int(modifiers == Imm(HIGH_HALF))
        elif inst.named("src0_modifiers") not in (None, Imm(0)):
            return None
        read = words(source.name) if isinstance(source, Reg) and not source.undef else ()
        return read[half] if len(read) == len(written) else None

    def _work_out_constant(self, inst: Instruction) -> int | None:
        opcode, operands = inst.opcode, inst.operands
        if not opcode.startswith(_CONSTANT_MAKERS) or not self.effects(inst).is_plain:
            return None
        if opcode == "V_PK_MOV_B32" or (opcode == "V_MOV_B64_e32" and isinstance(operands[1], Reg)):
            halves = [self.constant(self.copied_word(inst, word), inst) for word in words(inst.reg(0).name)]
            if halves and halves[0] is not None and halves[1] is not None:
                return halves[1] << 32 | halves[0]
        if opcode == "V_PK_MOV_B32":
            low, high = inst.named("src0"), inst.named("src1")
            selects = (inst.named("src0_modifiers"), inst.named("src1_modifiers"))
            if isinstance(low, Imm) and isinstance(high, Imm) and selects == (Imm(8), Imm(8)):
                return (high.value & WORD) << 32 | low.value & WORD
            return None
        if not isinstance(source := operands[1], Imm):
            return None
        if opcode in _MOVES and inst.info.index.get("src0") == 1:
            is_wide = "B64" in opcode
            if is_wide and opcode != "V_MOV_B64_PSEUDO" and -(1 << 31) <= source.value < -16:
                return None  # how the literal is extended depends on the GPU
            return source.value % (1 << (64 if is_wide else 32))
        if opcode == "S_MOVK_I32":
            return signed(source.value, 16) & WORD
        if opcode in ("S_BREV_B32", "V_BFREV_B32_e32"):
            return reversed_bits(source.value)
        return ~source.value & WORD if opcode in ("S_NOT_B32", "V_NOT_B32_e32") else None

    # Lives

    def is_dead(self, register: Source | None, after: Instruction | None = None) -> bool:
        """Whether nothing reads the value that any part of a register, such as `$scc`, has after an instruction."""
        return not self.live_cells(self.cells_of(register), after or self.inst)

    def live_cells(self, cells: int, after: Instruction, found: list[Instruction] | None = None) -> int:
        """Those of the cells that may be read later. Readers in the block go into `found`, and then do not count."""
        live = cells & self.room.reserved
        cells &= ~live
        other, left, known, exec_cells = after.next, WINDOW, self.cells.known.get, self.cells.exec
        while cells and other is not None:
            effects = known(other)
            if effects is None or effects.operands is not other.operands:
                effects = self.effects(other)
            if (reads := effects.reads) & cells:
                if found is None:
                    live |= reads & cells
                    cells &= ~reads
                else:
                    found.append(other)
            if effects.ends & cells:
                cells &= ~effects.ends
            if effects.writes & exec_cells and cells & self.cells.vector and self.hides_lanes(other):
                live |= cells & self.cells.vector
                cells &= ~live
            left -= other.opcode not in DEBUG_OPCODES
            if not left:
                return live | cells
            other = other.next
        return live | (cells and cells & self.room.live_out(after.block))

    def hides_lanes(self, inst: Instruction) -> bool:
        """Whether a write of exec may switch off lanes whose registers the live-ins of the successors do not cover."""
        if inst.info.is_call:
            return False
        if inst.opcode in _WIDENS and self.effects(inst).reads & self.cells.exec:
            return False
        for other in self.below(inst):
            if other.opcode in _SKIPS:
                return False
            if self.effects(other).writes & self.cells.vector:
                break
        return True

    def readers(self, inst: Instruction, register: Source | None = None) -> list[Instruction] | None:
        """All that read what `inst` leaves in a register, by default in any. None if some may lie beyond the block."""
        found: list[Instruction] = []
        cells = self.effects(inst).writes if register is None else self.cells_of(register)
        return None if self.live_cells(cells, inst, found) else found

    def is_only_reader(self, producer: Instruction, reader: Instruction | None = None) -> bool:
        """Whether `producer` goes once `reader`, by default the site's instruction, no longer reads its results."""
        return self.readers(producer) == [reader or self.inst]

    def free(self, file: str, count: int, first: Instruction, last: Instruction) -> str | None:
        """An aligned "sgpr" or "vgpr" of `count` words that may be written just before `first`, for `last` to read.

        It costs no occupancy, and the function need not preserve it.
        """
        pool = self.free_cells(file, first, last)
        return next((name for name, cells in self.room.candidates(file, count) if pool & cells == cells), None)

    def free_cells(self, file: str, first: Instruction, last: Instruction) -> int:
        """All that `free` chooses from."""
        if first.bundled or (file == "vgpr" and self.has_hidden_lanes):
            return 0
        reads, writes = self.between(first, last) if first is not last else (0, 0)
        taken = reads | writes | self.effects(first).reads | self.effects(last).reads
        taken |= self.effects(first).writes if first is not last else 0
        pool = self.room.pool(file) & ~taken
        return pool & ~self.live_cells(pool & ~self.effects(last).ends, last)

    @cached_property
    def has_hidden_lanes(self) -> bool:
        code = self.function.instructions()
        return any(self.effects(inst).writes & self.cells.exec and self.hides_lanes(inst) for inst in code)

    # Edits

    def draft(self, opcode: str, *operands: Source, **named: Source) -> Draft | None:
        """An instruction, or None if this GPU lacks the opcode or cannot encode the operands.

        Give the explicit operands in order, results first, or by name (`src0=`, `src1_modifiers=`). The rest are 0.
        """
        return make_draft(self.function, opcode, operands, named)

    def redraft(self, inst: Instruction | Draft, opcode: str | None = None, **named: Source) -> Draft | None:
        """`inst` with other operands, or as another opcode whose operands have the same names."""
        kept: dict[str, Source] = {name: inst.operands[position] for name, position in inst.info.index.items()}
        if opcode is None or opcode == inst.info.name:
            return make_draft(self.function, inst.info.name, inst.operands[: len(inst.info.operands)], named)
        return make_draft(self.function, opcode, (), kept | named)

    def size(self, code: Instruction | Draft | None = None) -> int:
        """In bytes, with the literal."""
        return size_of(self.machine, code or self.inst)

    def put(self, draft: Draft | None, inst: Instruction | None = None, *, keep_flags: bool = False) -> Edit | None:
        """Turn `inst`, by default the site's, into the draft. With no draft nothing happens, and the answer is None.

        Only `nofpexcept` stays, unless `keep_flags`. The rule sees to it that any new result, such as `$scc`, was dead.
        """
        if draft is None:
            return None
        inst = inst or self.inst
        read = self.effects(inst).reads
        self._rewrite(inst, draft, keep_flags)
        self.sweep(read, inst)
        return IN_PLACE

    def put_all(self, drafts: Mapping[Instruction, Draft | None]) -> Edit:
        """Several edits that are right only together. Each instruction keeps its flags; one with no draft is erased."""
        makers = [maker for inst in drafts for maker in self._makers(self.effects(inst).reads, inst)]
        for inst, draft in drafts.items():
            if draft is None:
                self.changed[inst.block] = None
                inst.erase()
            else:
                self._rewrite(inst, draft, keep_flags=True)
        self._erase_unread(makers)
        return IN_PLACE

    def _rewrite(self, inst: Instruction, draft: Draft, keep_flags: bool) -> None:
        flags = inst.flags if keep_flags else self._quiet(draft, inst)
        attributes = [pair for pair in inst.attributes if pair[0] != "debug-instr-number"]
        inst.rewrite(draft.info.name, draft.operands, flags=flags, attributes=attributes)
        self.changed[inst.block] = None

    def insert(self, draft: Draft, before: Instruction | None = None) -> Instruction:
        """Place a draft before an instruction, by default the site's. Insert first, and `put` its reader afterwards."""
        before = before or self.inst
        inst = Instruction(draft.info.name, draft.operands, draft.info)
        inst.flags = self._quiet(draft, self.inst)
        inst.attributes = tuple(pair for pair in before.attributes if pair[0] == "debug-location")
        self.changed[before.block] = None
        return before.block.insert(inst, before)

    def erase(self, inst: Instruction | None = None) -> Edit:
        """Erase an instruction, by default the site's, unless it has gone already."""
        inst = inst or self.inst
        if inst.placed:
            makers = list(self._makers(self.effects(inst).reads, inst))
            self.changed[inst.block] = None
            inst.erase()
            self._erase_unread(makers)
        return IN_PLACE

    def sweep(self, cells: int, before: Instruction) -> None:
        """Erase the instructions that last wrote these cells, if nothing reads their results."""
        self._erase_unread(list(self._makers(cells, before)))

    def _makers(self, cells: int, before: Instruction) -> Iterator[Instruction]:
        cells &= ~(self.cells.exec | self.cells.mode)
        for other in self.above(before):
            if not cells:
                return
            if (writes := self.effects(other).writes) & cells:
                cells &= ~writes
                yield other

    def _erase_unread(self, makers: Iterable[Instruction]) -> None:
        for maker in makers:
            if maker.placed and self.is_unread(maker):
                self.forget_debug_values(maker)
                self.erase(maker)

    def is_unread(self, inst: Instruction) -> bool:
        """Whether the instruction may simply go."""
        found = self.effects(inst)
        if not found.is_plain or (inst.info.may_raise_fp_exception and "nofpexcept" not in inst.flags):
            return False
        if found.writes & self.cells.virtual:
            # Its other parts or definitions may count on this one to begin the register's life.
            for result in inst.defs:
                others = self.function.registers.defs(result.name) if result.is_virtual else ()
                if any(written.sub for other in others for written in other.defs):
                    return False
        return bool(found.writes) and not self.live_cells(found.writes, inst)

    def forget_debug_values(self, inst: Instruction) -> None:
        """For a debugger, the variables in the results of `inst` have no place any more."""
        cells, other = self.effects(inst).writes, inst.next
        for _ in range(WINDOW):
            if other is None or not cells:
                return
            if other.is_debug and other.opcode.startswith("DBG_VALUE"):
                for position, operand in enumerate(other.operands):
                    if self.cells_of(operand) & cells:
                        other.set_operand(position, Reg("$noreg"))
            cells &= ~self.effects(other).writes
            other = other.next

    @staticmethod
    def _quiet(draft: Draft, model: Instruction) -> tuple[str, ...]:
        is_quiet = "nofpexcept" in model.flags or not model.info.may_raise_fp_exception
        return ("nofpexcept",) if is_quiet and draft.info.may_raise_fp_exception else ()

    def finish(self) -> None:
        """For the pass, after the last rule."""
        tracks = self.function.has(Property.TRACKS_LIVENESS)
        for block in self.changed:
            listed = self.room.listed_out(block) if tracks else EVERYTHING
            repair_flags(block, self.cells, listed, self.room.reserved if tracks else EVERYTHING)
