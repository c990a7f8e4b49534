"""What an expansion sees: the instruction, the step that the target asks for, and a way to build instructions."""

from __future__ import annotations

from mirtool.ir import Function, Instruction, Type
from mirtool.transform.policy import Policy, Query, Step, query_of
from mirtool.transform.rewrite import Replacement
from mirtool.transform.rewrite import Site as InstructionSite

from .artifacts.bits import scalar_value
from .calls import Call

KEEP = "keep"
"""What an expansion returns to leave its instruction in place, perhaps rewritten, as a legal one."""


class Site(InstructionSite):
    def __init__(self, function: Function, policy: Policy) -> None:
        super().__init__(function)
        self.policy = policy
        self.maker: dict[Instruction, Instruction] = {}  # the artifact whose legalization made an instruction

    def move_to(self, inst: Instruction, step: Step) -> None:
        super().move_to(inst)
        self.step = step

    @property
    def wanted(self) -> Type:
        """The type that the step asks for, in the place of the one at `step.type_index`."""
        assert self.step.type is not None
        return self.step.type

    def call(self, call: Call) -> Replacement:
        """The result's register, or `()`. None if the target cannot make the call."""
        return self.policy.emit_call(self, call) if self.policy.emit_call else None

    def is_legal(self, opcode: str, *types: Type) -> bool:
        """Lets an expansion choose among several ways."""
        return self.policy.is_legal(Query(self.machine, opcode, types))

    def is_supported(self, opcode: str, *types: Type) -> bool:
        """Whether it is legal, or the target has a step for it."""
        return self.policy.decide(Query(self.machine, opcode, types)) is not None

    def is_legal_definition(self, register: str) -> bool:
        inst = self.definition(register)
        return inst is not None and self.policy.is_legal(query_of(self.function, inst))

    def made_with(self, register: str) -> bool:
        """Whether one artifact's step made both `inst` and this register, so that combining them may undo it."""
        inst = self.definition(register)
        return inst in self.maker and self.maker[inst] is self.maker.get(self.inst)

    def constants(self, register: str) -> list[int] | None:
        """Also sees a constant through the artifacts that earlier steps have put around it."""
        found = [scalar_value(self, part) for part in self.match(register, "G_BUILD_VECTOR") or [register]]
        return super().constants(register) if None in found else [value or 0 for value in found]
