"""AMDGPU's banks: `sgpr` for what the scalar unit can compute once for the wave, `vgpr` and `vcc` for the rest.

A value is in a vector bank if it is divergent, has no scalar instruction, or is computed from one that is. The banks
decide which unit runs each instruction, and that decides where its operands must be.
"""

from __future__ import annotations

from collections.abc import Sequence

from mirtool.ir import Instruction, Predicate, Vector, element_of
from mirtool.passes.regbank import Mapping, Selector, read_registers
from mirtool.targets.amdgpu.intrinsics import Result, signature_of
from mirtool.targets.amdgpu.legality import register_files
from mirtool.targets.amdgpu.uniformity import Uniformity
from mirtool.transform.emitter import Emitter
from mirtool.transform.opcodes import EXTENSIONS, INDEXING, LOADS
from mirtool.transform.policy import S1
from mirtool.transform.rewrite import Rule
from mirtool.transform.values import results

from . import rules
from .lanes import AGPR, SGPR, VCC, VGPR, keep_last_rounds, read_first_lane, widen_boolean_phis
from .rules import CARRIES, FIELDS, LONG_MULTIPLIES, MULTIPLY_ADDS, SCALAR_BUFFER_LOAD, WIDENINGS
from .waterfall import build_waterfall

_HINTS = ("G_ASSERT_ZEXT", "G_ASSERT_SEXT", "G_ASSERT_ALIGN")
_COUNTS = (*rules.COUNTS_FROM_TOP, *rules.COUNTS_FROM_BOTTOM)
_EITHER_UNIT = frozenset({
    *WIDENINGS, *EXTENSIONS, *CARRIES, *FIELDS, *INDEXING, *LONG_MULTIPLIES, *_HINTS, *_COUNTS,
    "COPY", "PHI", "G_PHI", "G_FREEZE", "G_SELECT", "G_BRCOND", "G_TRUNC", "G_BITCAST", "G_PTRTOINT", "G_INTTOPTR",
    "G_CONSTANT", "G_FCONSTANT", "G_IMPLICIT_DEF", "G_FRAME_INDEX", "G_GLOBAL_VALUE", "G_BLOCK_ADDR",
    "G_CONSTANT_FOLD_BARRIER", "G_PTR_ADD", "G_PTRMASK", "G_SEXT_INREG", "G_CTPOP", "G_BITREVERSE", "G_FNEG", "G_FABS",
    "G_MERGE_VALUES", "G_UNMERGE_VALUES", "G_BUILD_VECTOR", "G_BUILD_VECTOR_TRUNC", "G_CONCAT_VECTORS",
    "G_EXTRACT", "G_INSERT",
})  # fmt: skip
_ONLY_SCALAR = frozenset({
    "G_READCYCLECOUNTER", "G_READSTEADYCOUNTER", "G_GET_FPENV", "G_SET_FPENV", "G_GET_FPMODE", "G_SET_FPMODE",
    "G_GET_ROUNDING", "G_SET_ROUNDING", "G_STACKSAVE", "G_STACKRESTORE", "G_SI_CALL", "G_AMDGPU_WAVE_ADDRESS",
})  # fmt: skip
_NOT_COVERED = ("G_DYN_STACKALLOC", "G_BRINDIRECT", "G_BRJT", "G_AMDGPU_S_BUFFER_PREFETCH", "G_SADDE", "G_SSUBE")
_BUFFERS = ("G_AMDGPU_BUFFER_", "G_AMDGPU_TBUFFER_")
_IMAGES = ("G_AMDGPU_INTRIN_IMAGE_", "G_AMDGPU_BVH")
_MOST_COMPARED_ELEMENTS = 8  # a longer vector is cheaper to index through M0


class Banks(Selector):
    untyped_opcodes = ("COPY", "G_AMDGPU_WAVE_ADDRESS", "G_SI_CALL")

    def class_bank(self, name: str) -> str | None:
        files = register_files(self.function, name)
        if VGPR in files or AGPR in files:
            return VGPR if VGPR in files else AGPR
        return VCC if self.registers.types.get(name) == S1 else SGPR

    def run(self) -> None:
        self._waterfalls: dict[Instruction, list[tuple[str, str]]] = {}
        super().run()
        for inst, operands in reversed(self._waterfalls.items()):  # the last first, so that no code moves twice
            build_waterfall(self, inst, operands)

    def prepare(self) -> None:
        widen_boolean_phis(self)
        keep_last_rounds(self, self.function.analysis(Uniformity))
        divergent = self.function.analysis(Uniformity).divergent
        self._uniform = set(self.registers.names()) - divergent

        # What reads a vector register runs on the vector unit too. Whatever that never reaches is scalar.
        generic = [inst for inst in self.function.instructions() if self.is_generic(inst)]
        waiting = generic[::-1]
        while waiting:
            inst = waiting.pop()
            unsettled = [name for name in results(inst) if self.bank_of(name) is None]
            if unsettled and self.is_generic(inst) and (unsettled[0] in divergent or self._is_vector(inst)):
                for name in unsettled:
                    self.registers.set_class(name, self._vector_result(inst, name))
                    waiting += self.registers.uses(name)
        for inst in generic:
            for name in results(inst):
                if self.bank_of(name) is None:
                    self.registers.set_class(name, SGPR)

    def _vector_bank(self, name: str) -> str:
        return VCC if self.registers.types.get(name) == S1 else VGPR

    def _vector_result(self, inst: Instruction, name: str) -> str:
        if self._accumulates_in_agprs(inst):
            return AGPR
        return VGPR if inst.opcode == "G_TRUNC" else self._vector_bank(name)

    def _accumulates_in_agprs(self, inst: Instruction) -> bool:
        """The first matrix units could use no other registers."""
        return inst.intrinsic.startswith("llvm.amdgcn.mfma.") and not self.function.machine.has("gfx90a-insts")

    def _bits(self, name: str) -> int:
        return self.function.bits(self.registers.types[name])

    def _is_vector(self, inst: Instruction) -> bool:
        """Whether the results are computed for each lane, by the banks that are known so far."""
        if inst.opcode in _ONLY_SCALAR:
            return False
        if intrinsic := inst.intrinsic:
            signature = signature_of(intrinsic)
            return signature is None or signature.result is not Result.SCALAR
        if not self._has_scalar_form(inst):
            return True
        return any(self.bank_of(name) not in (SGPR, None) for name in (*results(inst), *read_registers(inst)))

    def _has_scalar_form(self, inst: Instruction) -> bool:
        opcode, machine = inst.opcode, self.function.machine
        if opcode in LOADS:
            return rules.can_be_scalar(self.function, inst)
        if opcode == "G_ICMP":
            is_equality = inst.operands[1] in (Predicate("eq"), Predicate("ne"))
            return self._bits(inst.reg(2).name) <= 32 or (is_equality and machine.has("gfx8-insts"))
        if opcode in MULTIPLY_ADDS:
            return machine.has("gfx9-insts") and not self.registers.uses(inst.reg(1).name)
        if opcode in ("G_UMULH", "G_SMULH"):
            return machine.has("gfx9-insts")
        return opcode in _EITHER_UNIT or opcode.startswith(SCALAR_BUFFER_LOAD)

    def rules_for(self, inst: Instruction) -> Sequence[Rule]:
        if not inst.opcode.startswith("G_"):
            return ()
        if not self._is_vector(inst):
            return rules.SCALAR_RULES[inst.info]
        read = read_registers(inst)
        if inst.opcode in INDEXING and self._indexes_through_m0(read[0], read[-1]):
            return ()
        if splits := rules.WIDE_VECTOR_RULES[inst.info]:
            return splits if self._bits(read[-1] if inst.opcode == "G_SELECT" else read[0]) > 32 else ()
        return rules.VECTOR_RULES[inst.info]

    def plan(self, inst: Instruction) -> Mapping:
        opcode, written, read = inst.opcode, results(inst), read_registers(inst)
        if not self.is_generic(inst):
            return Mapping([None] * len(written), [None] * len(read))
        if opcode in _NOT_COVERED:
            raise self.refusal(inst, "the opcode is not covered")
        if opcode == "COPY":
            return self._plan_copy(inst)
        if opcode == "G_PREFETCH":
            return Mapping([], [SGPR])
        is_vector = self._is_vector(inst)
        if not is_vector and not inst.intrinsic:
            return Mapping([SGPR] * len(written), [SGPR] * len(read))
        sources = [VGPR if opcode in EXTENSIONS else self._vector_bank(name) for name in read]
        for index in self._scalar_sources(inst):
            if -len(read) <= index < len(read):
                sources[index] = SGPR
        if self._accumulates_in_agprs(inst):
            sources[-1] = AGPR
        if opcode in _HINTS:
            return Mapping([self.bank_of(read[0])], [None])
        return Mapping([self._vector_result(inst, name) if is_vector else SGPR for name in written], sources)

    def _plan_copy(self, inst: Instruction) -> Mapping:
        target, source = inst.reg(0).name, inst.reg(1).name
        wanted, held = self.bank_of(target), self.bank_of(source)
        if wanted is None:
            return Mapping([self._vector_bank(target) if self._is_vector(inst) else SGPR], [None])
        if wanted == SGPR and held in (VGPR, AGPR) and source in self.registers.types:
            return Mapping([None], [SGPR])
        return Mapping([None], [None])

    def _scalar_sources(self, inst: Instruction) -> tuple[int, ...]:
        """Which of a vector instruction's registers the hardware reads from scalar registers."""
        intrinsic = inst.intrinsic
        if inst.opcode.startswith(_BUFFERS):
            return -4, -1  # the descriptor and the scalar offset
        if inst.opcode.startswith(_IMAGES):
            has_sampler = any(word in intrinsic for word in (".sample", ".gather4", ".getlod"))
            return (-2, -1) if has_sampler else (-1,)
        if intrinsic:
            if signature := signature_of(intrinsic):
                return signature.scalar_sources
            raise self.refusal(inst, f"the intrinsic {intrinsic} is not covered")
        return (-1,) if inst.opcode in INDEXING else ()

    def _indexes_through_m0(self, vector_name: str, index: str) -> bool:
        type = self.registers.types[vector_name]
        is_long = isinstance(type, Vector) and type.count > _MOST_COMPARED_ELEMENTS
        return is_long and self.function.bits(element_of(type)) == 32 and index in self._uniform

    def transfer(self, at: Emitter, source: str, target: str, inst: Instruction) -> None:
        if self.bank_of(target) != SGPR:
            at.emit_into("COPY", [target], source)
        elif self.registers.types[source] == S1:
            raise self.refusal(inst, "a lane mask cannot become a scalar boolean")
        elif source in self._uniform or target in self._uniform or _takes_first_lane(inst):
            read_first_lane(at, source, target)
            self.log.count("read-first-lane")
        elif inst.opcode.startswith((*_BUFFERS, *_IMAGES, "G_SI_CALL")):
            self._waterfalls.setdefault(inst, []).append((source, target))
        else:
            raise self.refusal(inst, "a value that differs between lanes is needed in a scalar register")


def _takes_first_lane(inst: Instruction) -> bool:
    """An intrinsic's scalar operand is uniform by its contract."""
    return inst.opcode.startswith("G_INTRINSIC") or inst.opcode in _ONLY_SCALAR - {"G_SI_CALL"}


BANKS = Banks
