"""Seeded inputs: boundaries, special floats, the constants of the code, and partial exec masks."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from random import Random
from typing import NamedTuple

from mirtool import ir
from mirtool.checks.rules import check_rules
from mirtool.execution import layout
from mirtool.execution.interpreter import Inputs, Interpreter
from mirtool.ir import Block, Function, Instruction
from mirtool.semantics.floats import DOUBLE, HALF, SINGLE, Format
from mirtool.semantics.registry import semantics_of
from mirtool.semantics.value import ones

from .promises import Promise, argument_promises

DEFAULT_CHOICE = 2
_CHOICES = (DEFAULT_CHOICE, DEFAULT_CHOICE, 1, DEFAULT_CHOICE, 0)
_WORD = 32
_DOUBLE_WORD = 64
_SMALL = 9
_SEED_BITS = 20
_NEARBY = 1 << 16
_APART = 0x2C0


Draw = Callable[[int], int]  # a number of so many bits


class Trial(NamedTuple):
    inputs: Inputs
    seed: int = 0  # for memory, the other registers and the unknown functions
    choice: int = DEFAULT_CHOICE
    is_long: bool = False  # it may take many more steps
    memory: Mapping[tuple[int, int], int] = {}  # bytes, by the number of calls so far and the address
    answers: Mapping[int, int] = {}  # the results of calls, by the number of effects so far, the call included
    goal: int | None = None  # the block that a detour leads to: see steering.py
    planted: Mapping[str, int] = {}  # virtual registers, with what replaces their values

    @property
    def is_real(self) -> bool:
        return self.goal is None and not self.planted

    def spelt_inputs(self) -> dict[str, int | list[int]]:
        """As `--set` takes them."""
        return {name[1:]: list(numbers) if len(numbers) > 1 else numbers[0] for name, numbers in self.inputs.items()}


class InputRegister(NamedTuple):
    name: str
    bits: int
    lanes: int


def input_registers(function: Function) -> list[InputRegister]:
    """The live-ins, and what the entry block reads without having written it, in the order of their numbers."""
    entry, table = function.blocks[0], function.machine.registers
    names = {livein[0] for livein in entry.liveins}
    written: set[str] = set()
    for inst in entry:
        read = {reg.name for reg in inst.uses if reg.is_physical and not (reg.undef or inst.is_debug)}
        names |= {name for name in read - written if not any(table.overlap(name, other) for other in written)}
        written |= {reg.name for reg in inst.defs if reg.is_physical}
    probe = Interpreter(function, {})
    rules = check_rules(function)
    ambient = (*rules.mask_registers, rules.mode_register, table.stack_pointer)
    return [
        InputRegister(name, probe.input_width(name), probe.wave_size if probe.is_per_lane(name) else 1)
        for name in sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(4), name))
        if name not in ambient and not table.is_constant(name)
    ]


def keeping_promises(function: Function, trial: Trial) -> Trial:
    """The nearest trial that the function's signature allows."""
    table, inputs = function.machine.registers, {name: list(numbers) for name, numbers in trial.inputs.items()}
    for number, promise in enumerate(function.analysis(_input_promises), 1):
        names = [next((name for name in inputs if table.overlap(name, whole)), "") for whole in promise.registers]
        # A promise about a pair may be about the halves of one wide input.
        names = list(dict.fromkeys(names))
        if not all(names) or any(min(table.units(promise.registers[0])) > unit for unit in table.units(names[0])):
            continue
        widths = [table.size(name) for name in names]
        for lane in range(max(len(inputs[name]) for name in names)):
            parts = [inputs[name][lane % len(inputs[name])] for name in names]
            value = sum(part << sum(widths[:index]) for index, part in enumerate(parts))
            if promise.noalias:  # far from all other pointers
                value = value % _NEARBY | (_APART + number) << promise.bits - _APART.bit_length() - 1
            value = promise.keep(value)
            for name, bits in zip(names, widths, strict=True):
                inputs[name][lane % len(inputs[name])], value = value & ones(bits), value >> bits
    return trial._replace(inputs=inputs)


def _input_promises(function: Function) -> list[Promise]:
    return argument_promises(function) + check_rules(function).entry_promises(function)


def constants_of(instructions: Iterable[Instruction]) -> list[int]:
    found: dict[int, None] = {}
    for inst in instructions:
        for operand in inst.operands:
            if isinstance(operand, ir.Imm | ir.TypedInt) and not inst.is_debug:
                found[operand.value] = None
                if operand.value >> _WORD not in (0, -1):
                    found[operand.value >> _WORD] = None
            elif isinstance(operand, ir.TypedFloat) and not operand.literal.startswith("0x"):
                found.update(dict.fromkeys(format.encode(float(operand.literal)) for format in (SINGLE, DOUBLE)))
    return list(found)


def jump_addresses(before: Function, after: Function) -> dict[str, list[int]]:
    """The registers whose value at entry an indirect branch jumps to, with the addresses of its successors.

    An address is left out unless it clearly means the same block on both sides.
    """
    found: dict[str, list[int]] = {}
    for block in before.blocks:
        for jump in block.terminators:
            if jump.info.is_indirect_branch and not jump.info.may_load and jump.uses:
                old, new = before.analysis(layout.Code), after.analysis(layout.Code)
                twins = ((each, new.blocks.get(old.addresses[each])) for each in block.successors)
                addresses = [old.addresses[each] for each, twin in twins if twin and _label(each) == _label(twin)]
                if addresses and (source := _copied_input(before, jump.uses[0])):
                    found.setdefault(source, []).extend(addresses)
    return found


def _label(block: Block) -> object:
    """A block that the IR does not name is known by its number and its code."""
    named = [each for each in block.attributes if each.startswith("ir-block-address-taken")]
    code = [[inst.opcode, *(each for each in inst.operands if not isinstance(each, ir.Reg))] for inst in block]
    return named or (block.number, code)


def _copied_input(function: Function, reg: ir.Reg) -> str | None:
    seen = set()
    while reg.is_virtual and reg.name not in seen:
        seen.add(reg.name)
        maker = function.registers.definition(reg.name)
        if maker is None or maker.opcode != "COPY":
            return None
        reg = maker.reg(1)
    return reg.name if reg.is_physical else None


class InputSource:
    """Each lane of a trial draws all its registers in one style, since a function's inputs tend to share a type."""

    def __init__(
        self, function: Function, constants: Sequence[int], seed: int, addresses: Mapping[str, list[int]] | None = None
    ) -> None:
        """`addresses` are what some registers mostly hold."""
        self._addresses = addresses or {}
        self.registers = input_registers(function)
        self._random = Random(seed)
        self._constants = list(constants) or [0]
        self._wave_size = function.machine.wave_size
        self._mask = semantics_of(function.machine).lanes.whole_mask
        self._count = 0
        self._styles: list[Draw] = [self._integer, self._constant, self._any, self._small]
        opcodes = " ".join({inst.opcode: None for inst in function.instructions()})
        self._doubles = self._floats(DOUBLE)
        for format in (HALF, SINGLE, DOUBLE):
            if re.search(rf"_F{format.bits}|G_F(?!RAME|REEZE|SH)", opcodes):
                self._styles += [self._doubles if format is DOUBLE else self._floats(format)] * 2

    def fresh(self, small: bool = False) -> Trial:
        """With `small`, most numbers are small, so that loops end soon."""
        self._count += 1
        columns = [self._lane(self._small if small else None) for _ in range(self._wave_size or 1)]
        inputs = {
            register.name: [column[index] for column in columns[: register.lanes]]
            for index, register in enumerate(self.registers)
        }
        for name, addresses in self._addresses.items():
            if name in inputs and self._count % 4:  # the function may also use the register for something else
                inputs[name] = [self._random.choice(addresses)]
        if self._wave_size and self._count % 3 == 0:
            inputs[self._mask] = [self._exec_mask()]
        return Trial(inputs, self._random.getrandbits(_SEED_BITS), _CHOICES[self._count % len(_CHOICES)])

    def plain(self) -> Trial:
        """Numbers as programs mostly have them: all bits random, or counts, with no liking for boundaries."""
        random = self._random
        inputs = {
            name: [random.getrandbits(random.choice([bits, bits, bits, min(bits, 8), random.randint(1, bits)]))]
            for name, bits, _ in self.registers
        }
        return Trial(inputs, random.getrandbits(_SEED_BITS))

    def flipped(self, trial: Trial) -> Trial:
        """A scalar trial with some bits of one register drawn anew, since conditions tend to read fields."""
        random = self._random
        name, bits, _ = random.choice(self.registers)
        field = ones(random.choice([1, 3, 4, 8, bits])) << random.choice([0, random.randrange(min(bits, _WORD))])
        number = trial.inputs[name][0] ^ (random.getrandbits(bits) & field or field & -field)
        return trial._replace(inputs={**trial.inputs, name: [number]})

    def near(self, trial: Trial, distances: Sequence[int]) -> Trial:
        """A trial with one register changed in each lane. `distances` lay between the sides of its comparisons."""
        random, other = self._random, self.fresh()
        if not self.registers:
            return other
        inputs = {name: list(numbers) for name, numbers in trial.inputs.items()}
        for lane in range(random.choice([1, self._wave_size or 1])):
            name, bits, lanes = random.choice(self.registers)
            if lane < lanes:
                number = other.inputs[name][lane]
                if distances and random.getrandbits(2):
                    step = random.choice(distances) * random.choice([1, -1]) + random.choice([0, 0, 0, 0, 1, -1])
                    number = inputs[name][lane] + step & ones(bits)
                inputs[name][lane] = number
        return trial._replace(inputs=inputs, seed=trial.seed if random.getrandbits(2) else other.seed)

    def _exec_mask(self) -> int:
        random, size = self._random, self._wave_size
        masks = [random.getrandbits(size), random.getrandbits(size) & ~1, ones(random.randrange(size // 2, size))]
        return random.choice(masks) or 1

    def _lane(self, style: Draw | None) -> list[int]:
        random = self._random
        style = style or random.choice(self._styles)
        # On a 32-bit machine, two neighbouring registers may hold one number.
        in_pairs = style is self._doubles or (style == self._integer and random.getrandbits(1))
        numbers: list[int] = []
        upper_half = None
        for _, bits, _ in self.registers:
            if upper_half is not None:
                number, upper_half = upper_half, None
            elif in_pairs and bits == _WORD and random.getrandbits(3):
                upper_half, number = divmod(style(_DOUBLE_WORD) & ones(_DOUBLE_WORD), 1 << _WORD)
            elif numbers and not random.getrandbits(4):
                number = random.choice(numbers) + random.choice([0, 0, 1, -1, 4])
            elif bits > _DOUBLE_WORD:
                part = random.choice([_WORD, _DOUBLE_WORD])
                number = sum((style(part) & ones(part)) << low for low in range(0, bits, part))
            else:
                number = style(bits)
            numbers.append(number & ones(bits))
        return numbers

    # The styles

    def _small(self, bits: int) -> int:
        return self._random.randrange(_SMALL)

    def _any(self, bits: int) -> int:
        return self._random.choice([self._integer, self._constant, self._random.getrandbits])(bits)

    def _constant(self, bits: int) -> int:
        random = self._random
        return random.choice(self._constants) * random.choice([1, 1, 1, -1]) + random.choice([0, 0, 1, -1])

    def _integer(self, bits: int) -> int:
        random = self._random
        kind = random.randrange(6)
        if kind == 0:
            return random.randrange(-2, 3)
        if kind == 1:
            return random.randrange(-_SMALL, bits + _SMALL)
        sign = random.choice([1, -1])
        if kind == 2:
            edge = random.choice([7, 8, 15, 16, 24, 31, 32, bits - 1, bits - 1, random.randrange(bits)])
            return sign * (1 << edge) + random.choice([0, -1, 1])
        return sign * random.getrandbits(random.randint(1, bits)) if kind == 3 else random.getrandbits(bits)

    def _floats(self, format: Format) -> Draw:
        random, fraction_bits = self._random, format.fraction_bits
        specials = [0, 1, 1 << fraction_bits, format.one, format.infinity - 1, format.infinity, format.nan]
        specials += [0, format.infinity, format.infinity + 1, ones(fraction_bits), format.encode(0.5)]

        def magnitude() -> int:
            kind = random.randrange(8)
            if kind == 0:
                return random.choice(specials)
            if kind == 1:
                number = random.choice(self._constants)
                is_upper_half = format is DOUBLE and number >> _WORD in (0, -1)
                return (number << _WORD if is_upper_half else number) + random.choice([0, 0, 1, -1])
            if kind == 2:
                return format.encode(random.randrange(1 << random.randrange(1, _SMALL)) / 2)
            if kind == 3:
                return random.getrandbits(random.choice([format.bits, random.randint(1, fraction_bits + 1)]))
            reach = min(format.bias, random.choice([2, 2, 8, 70]))
            return format.bias + random.randint(-reach, reach) << fraction_bits | random.getrandbits(fraction_bits)

        def draw(bits: int) -> int:
            parts = range(0, max(bits, format.bits), format.bits)
            signed = (magnitude() & ones(format.bits - 1) | random.getrandbits(1) * format.sign_bit for _ in parts)
            return sum(part << low for part, low in zip(signed, parts, strict=True))

        return draw
