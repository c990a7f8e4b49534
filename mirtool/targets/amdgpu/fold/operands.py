"""Puts what is known about registers into the instruction that reads them, where the GPU can encode the result.

An offer proposes an operand to stand for a register. The cheapest come first, as they compete for the literal and the
constant bus. If one does not fit, it is tried in each other form of the instruction. All that is done on a `Draft`,
which is legal after every step, and the instruction is rewritten once.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple, get_args

from mirtool.ir import Imm, Instruction, Operand, Reg, StackRef
from mirtool.machine import Machine, Opcode
from mirtool.targets.amdgpu.legality import class_for_slot, commuted, encoding_of, operands_problem, sharing_problem

from .addresses import frame_index, global_address, has_room_beside_frame_index
from .copies import copy, scalar_copy, sequence_part
from .folder import REMEMBERED_CONSTANTS, Address, Assembly, Constant, Copy, Draft, Folder, Use, Value
from .immediates import ROUNDING, ZERO, inline_constant, literal, spell, without_tie

ACCUMULATING = r"V_(?P<operation>F?MAC)_(?P<type>(LEGACY_)?F\d+)(?P<halves>_t16|_fake16|)_e(32|64)"
MOST_ROUNDS = 8  # copies in unreachable code can form a cycle
Part = tuple[str, str | None]  # a register and a sub-register index
Places = dict[Part, list[int]]  # the positions at which each is read
Attempts = list[tuple["Offer", Part]]
Classes = dict[str, str]  # the narrower classes that registers need in their new places


class Offer(NamedTuple):
    """Proposes an operand to stand for a register that holds this kind of value."""

    name: str
    kind: type[Value]
    propose: Callable[[Folder, Use], Operand | None]
    is_free: bool = False  # it takes neither the literal nor the constant bus


# The cheapest first. Addresses follow literals, as an addition can take a frame index beside one.
OFFERS = (
    Offer("copy", Copy, copy, is_free=True),
    Offer("inline-constant", Constant, inline_constant, is_free=True),
    Offer("sequence-part", Constant, sequence_part, is_free=True),  # of a sequence with some constant parts
    Offer("sequence-part", Assembly, sequence_part, is_free=True),
    Offer("scalar-copy", Copy, scalar_copy),
    Offer("literal", Constant, literal),
    Offer("frame-index", Address, frame_index),
    Offer("global-address", Address, global_address),
)
SPELLINGS = ("inline-constant", "literal")  # the offers for the fields of a `Spelling`


def commute(machine: Machine, draft: Draft) -> Draft | None:
    """In the short encodings only the first source can be anything but a VGPR."""
    swapped = commuted(machine, draft.info, draft.operands)
    return Draft(*swapped) if swapped else None


def untie_addend(machine: Machine, draft: Draft) -> Draft | None:
    """MAC and FMAC add to their own result's register. MAD and FMA add any source."""
    untied, index = _untied(machine, draft.info), draft.info.index
    if untied is None or ("src2_modifiers" in index and draft.operands[index["src2_modifiers"]] != ZERO):
        return None
    operands: list[Operand] = [ZERO] * len(untied.operands)
    for name, position in index.items():
        operands[untied.index[name]] = without_tie(draft.operands[position])
    return Draft(untied, [*operands, *draft.operands[len(draft.info.operands) :]])


@cache
def _untied(machine: Machine, info: Opcode) -> Opcode | None:
    parts = re.fullmatch(ACCUMULATING, info.name)
    assert parts is not None
    # The plain name belongs to an older instruction that no GPU with V_FMAC_F16 has.
    revision = "_gfx9" if (parts["operation"], parts["type"]) == ("FMAC", "F16") else ""
    name = f"V_{ROUNDING[parts['operation']]}_{parts['type']}{revision}{parts['halves']}_e64"
    return machine.opcode(name) if machine.supports(name) else None


FORMS = {"commute": commute, "untie-addend": untie_addend}
NAMES = (*dict.fromkeys(offer.name for offer in OFFERS), *FORMS)


class Choices:
    """The offers and forms that are switched on, and worth trying. Each answer is worked out once."""

    def __init__(self, machine: Machine, disabled: frozenset[str]) -> None:
        self._machine = machine
        self._disabled = disabled
        self.forms = cache(self._forms)
        allowed = [offer for offer in OFFERS if offer.name not in disabled]
        self.of_part = {kind: [offer for offer in allowed if offer.kind is kind] for kind in get_args(Value)}
        self.of_whole = {
            kind: [offer for offer in offers if offer.propose is not sequence_part]
            for kind, offers in self.of_part.items()
        }
        self.places = cache(self._places)
        self.offers_of_constant = lru_cache(REMEMBERED_CONSTANTS)(self._offers_of_constant)

    def _forms(self, info: Opcode) -> list[str]:
        applies = {
            "commute": "VOP3" not in info.traits and not info.traits.isdisjoint(("VOP2", "VOPC")),
            "untie-addend": re.fullmatch(ACCUMULATING, info.name),
        }
        return [name for name in FORMS if applies[name] and name not in self._disabled]

    def _offers_of_constant(self, info: Opcode, position: int, whole: Constant, sub: str | None) -> list[Offer]:
        """Without a spelling for which no form of the instruction has room."""
        machine, constant = self._machine, whole.read(self._machine.registers, sub)
        unfit = set(SPELLINGS)
        if constant:
            for other, place in self.places(info, position):
                spelling = spell(machine, other, place, constant)
                if spelling.inline is not None:
                    unfit.discard("inline-constant")
                elif spelling.literal is not None:
                    unfit.discard("literal")
        return [offer for offer in (self.of_part if sub else self.of_whole)[Constant] if offer.name not in unfit]

    def _places(self, info: Opcode, position: int) -> list[tuple[Opcode, int]]:
        """Every opcode and position to which forms may move an operand."""
        machine, forms = self._machine, self.forms(info)
        opcodes = [
            machine.opcode(info.related.get("commuted", info.name)) if "commute" in forms else None,
            _untied(machine, info) if "untie-addend" in forms else None,
        ]
        others = [(other, source) for other in opcodes if other for source in encoding_of(machine, other).sources]
        return list(dict.fromkeys([(info, position), *others]))


def fold_operands(at: Folder, inst: Instruction, choices: Choices) -> bool:
    """Replace every register that can be, and then those that came in their place.

    Answers whether the instruction may still read a constant, a copy or an address.
    """
    info = inst.info
    if info.is_opaque or info.is_call or info.is_return or info.is_meta or info.name == "PHI":
        return True
    waiting = _known_uses(at.known, inst.operands)
    rounds = 0
    while waiting and (attempts := _attempts(at, inst, waiting, choices)):
        if not _fold_once(at, inst, waiting, attempts, choices):
            break
        left, waiting = waiting, _known_uses(at.known, inst.operands)
        rounds += 1
        if waiting and (waiting.keys() <= left.keys() or inst.info.is_opaque or rounds == MOST_ROUNDS):
            break
    return True if waiting else waiting is None


def _fold_once(at: Folder, inst: Instruction, waiting: Places, attempts: Attempts, choices: Choices) -> bool:
    """Takes what it replaces out of `waiting`. Answers whether it may have brought in another register."""
    draft = original = Draft(inst.info, inst.operands)
    brings_register = False
    for offer, part in attempts:
        if part not in waiting:
            continue
        folded = _substitute(at, inst, draft, waiting[part], offer)
        if folded is None:
            folded = _substitute_in_other_form(at, inst, draft, part, offer, choices)
            if folded is None:
                continue
            moved = _known_uses(at.known, folded.operands) or {}
            waiting.update({other: moved.get(other, []) for other in waiting})
        draft = folded
        brings_register = brings_register or offer.name not in SPELLINGS
        at.released[part[0]] = None
        at.log.count(offer.name)
        del waiting[part]
    if draft is not original:
        inst.rewrite(draft.info.name, draft.operands)
    return brings_register


def _attempts(at: Folder, inst: Instruction, waiting: Places, choices: Choices) -> Attempts:
    """Each register with each offer that may replace it, the cheapest offers first."""
    attempts = []
    for part, positions in waiting.items():
        value = at.known[part[0]]
        if type(value) is Constant:
            offers = choices.offers_of_constant(inst.info, positions[0], value, part[1])
        else:
            offers = (choices.of_part if part[1] else choices.of_whole)[type(value)]
        for offer in offers:
            attempts.append((offer, part))
    if len(waiting) > 1 and len(attempts) > 1:
        attempts.sort(key=lambda attempt: OFFERS.index(attempt[0]))
    return attempts


def _known_uses(known: Mapping[str, Value], operands: Sequence[Operand]) -> Places | None:
    """Where each register is read that there is a fact about; None if the instruction is to be left alone."""
    found: Places = {}
    for position, operand in enumerate(operands):
        if type(operand) is Reg:
            name = operand.name
            if operand.implicit:
                # As in indexed access, where a source stands for its neighbours too.
                if name[0] == "%" and not operand.is_def:
                    return None
            elif name in known and (operand.sub or type(known[name]) is not Assembly):
                found.setdefault((name, operand.sub), []).append(position)
    return found


def _substitute(
    at: Folder, inst: Instruction, draft: Draft, positions: list[int], offer: Offer, is_new_form: bool = False
) -> Draft | None:
    """Replace all reads of a register or none: half of them saves nothing, and V_DIV_SCALE needs equal sources."""
    operands = list(draft.operands)
    classes: Classes = {}
    for position in positions:
        operand = operands[position]
        if type(operand) is not Reg or operand.undef or operand.is_def or operand.tied_def is not None:
            return None
        replacement = offer.propose(at, Use(inst, draft, position, operand))
        if replacement is None:
            return None
        if type(replacement) is Reg and not _narrow(at, draft, position, replacement, classes):
            return None
        operands[position] = replacement
    folded = Draft(draft.info, operands)
    if not positions or (not offer.is_free and not _has_room(at, folded)):
        return None
    if is_new_form and not _is_legal(at, draft):  # asked last, as it is slow
        return None
    for name in classes:
        at.registers.set_class(name, classes[name])
    return folded


def _substitute_in_other_form(
    at: Folder, inst: Instruction, draft: Draft, part: Part, offer: Offer, choices: Choices
) -> Draft | None:
    for form in choices.forms(draft.info):
        other = FORMS[form](at.machine, draft)
        if other is not None:
            positions = (_known_uses(at.known, other.operands) or {}).get(part, [])
            folded = _substitute(at, inst, other, positions, offer, is_new_form=True)
            if folded is not None:
                at.log.count(form)
                return folded
    return None


def _narrow(at: Folder, draft: Draft, position: int, register: Reg, classes: Classes) -> bool:
    """Note the class that `register` needs at `position`; False if there is none."""
    specs = draft.info.operands
    wanted = specs[position].register_class if position < len(specs) else None
    current = classes.get(register.name) or at.registers.classes[register.name]
    needed = class_for_slot(at.machine, current, register.sub, wanted)
    if needed is not None and needed != current:
        classes[register.name] = needed
    return needed is not None


def _has_room(at: Folder, draft: Draft) -> bool:
    if StackRef in map(type, draft.operands):
        return has_room_beside_frame_index(at, draft)
    return sharing_problem(at.function, draft.info, draft.operands) is None


def _is_legal(at: Folder, draft: Draft) -> bool:
    """Whether every source fits its slot as it is."""
    encoding = encoding_of(at.machine, draft.info)
    for position in encoding.sources:
        operand, wanted = draft.operands[position], encoding.slots[position].register_class
        if type(operand) is Reg and operand.is_virtual:
            current = at.registers.classes[operand.name]
            if class_for_slot(at.machine, current, operand.sub, wanted) != current:
                return False
        elif type(operand) is not Imm:
            return False
    return operands_problem(at.function, draft.info, draft.operands) is None
