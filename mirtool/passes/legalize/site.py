"""What an expansion sees: the instruction, the step that the target asks for, and a way to build instructions."""

from __future__ import annotations

from mirtool.ir import Function, Instruction, Intrinsic, Reg, Type
from mirtool.transform.generic.accesses import alignment_of
from mirtool.transform.generic.replacement import Replacement
from mirtool.transform.generic.site import InstructionSite

from .artifacts.bits import scalar_value
from .calls import Call
from .policy import Access, Action, Policy, Query, Step

KEEP = "keep"
"""What an expansion returns to leave its instruction in place, perhaps rewritten, as a legal one."""


class Site(InstructionSite):
    def __init__(self, function: Function, policy: Policy) -> None:
        super().__init__(function)
        self._policy = policy
        self._decisions: dict[Query, Step | None] = {}
        self.maker: dict[Instruction, Instruction] = {}  # the artifact whose legalization made an instruction

    def move_to(self, inst: Instruction, step: Step) -> None:
        self._start_before(inst)
        self.step = step

    @property
    def wanted(self) -> Type:
        """The type that the step asks for, in the place of the one at `step.type_index`."""
        assert self.step.type is not None
        return self.step.type

    def decide(self, query: Query) -> Step | None:
        if query not in self._decisions:
            self._decisions[query] = self._policy.decide(query)
        return self._decisions[query]

    def call(self, call: Call) -> Replacement:
        """The result's register, or `()`. None if the target cannot make the call."""
        return self._policy.emit_call(self, call) if self._policy.emit_call else None

    def is_legal(self, opcode: str, *types: Type) -> bool:
        """Lets an expansion choose among several ways."""
        step = self.decide(Query(self.machine, opcode, types))
        return step is not None and step.action is Action.LEGAL

    def is_supported(self, opcode: str, *types: Type) -> bool:
        """Whether it is legal, or the target has a step for it."""
        return self.decide(Query(self.machine, opcode, types)) is not None

    def is_legal_instruction(self, inst: Instruction) -> bool:
        step = self.decide(self.query(inst))
        return step is not None and step.action is Action.LEGAL

    def is_legal_definition(self, register: str) -> bool:
        inst = self.definition(register)
        return inst is not None and self.is_legal_instruction(inst)

    def made_with(self, register: str) -> bool:
        """Whether one artifact's step made both `inst` and this register, so that combining them may undo it."""
        inst = self.definition(register)
        return inst in self.maker and self.maker[inst] is self.maker.get(self.inst)

    def constants(self, register: str) -> list[int] | None:
        """Also sees a constant through the artifacts that earlier steps have put around it."""
        found = [scalar_value(self, part) for part in self.match(register, "G_BUILD_VECTOR") or [register]]
        return super().constants(register) if None in found else [value or 0 for value in found]

    def query(self, inst: Instruction) -> Query:
        types: dict[int, Type] = {}
        for position, spec in enumerate(inst.info.operands):
            # An unmerge's source comes after all of its results, however many they are.
            operand = inst.operands[-1 if inst.opcode == "G_UNMERGE_VALUES" and position else position]
            if spec.type_index is not None and isinstance(operand, Reg) and operand.name in self.registers.types:
                types.setdefault(spec.type_index, self.type_of(operand.name))
        accesses = tuple(
            Access(self.function.bits(access.type), alignment_of(self.function, access), bool(access.orderings))
            for access in inst.memory
            if access.type is not None
        )
        intrinsic = next((operand.name for operand in inst.operands if isinstance(operand, Intrinsic)), "")
        return Query(self.machine, inst.opcode, tuple(types[index] for index in sorted(types)), accesses, intrinsic)
