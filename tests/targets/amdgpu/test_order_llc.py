"""llc's late passes raise no objection, and taking a wait, a no-op or a cache bit from its finished code raises one."""

import subprocess
from itertools import pairwise
from random import Random

import pytest
from support import AMDGPU, needs_llc, parse_function

from mirtool.ir import Imm
from mirtool.targets.amdgpu.order import legalized_fences, objection
from mirtool.targets.amdgpu.order.instructions import is_access, is_cache_operation, is_no_op, is_wait, number

STAGES = ["block-placement", "si-memory-legalizer", "si-insert-waitcnts", "branch-relaxation"]
KERNEL = """
@tile = addrspace(3) global [64 x i32] poison
define amdgpu_kernel void @f(ptr addrspace(1) %data, ptr addrspace(1) %flag, i32 %rounds) {
entry:
  %id = call i32 @llvm.amdgcn.workitem.id.x()
  %own = getelementptr i32, ptr addrspace(1) %data, i32 %id
  %cell = getelementptr i32, ptr addrspace(3) @tile, i32 %id
  br label %loop
loop:
  %round = phi i32 [ 0, %entry ], [ %next, %loop ]
  %loaded = load i32, ptr addrspace(1) %own
  store i32 %loaded, ptr addrspace(3) %cell
  store i32 %round, ptr addrspace(1) %own
  fence syncscope("workgroup") release
  call void @llvm.amdgcn.s.barrier()
  fence syncscope("workgroup") acquire
  %first = load i32, ptr addrspace(3) @tile
  %sum = add i32 %first, %loaded
  %lane = call i32 @llvm.amdgcn.readfirstlane(i32 %sum)
  %picked = call i32 @llvm.amdgcn.readlane(i32 %loaded, i32 %lane)
  store i32 %picked, ptr addrspace(3) %cell
  %next = add i32 %round, 1
  %again = icmp slt i32 %next, %rounds
  br i1 %again, label %loop, label %done
done:
  fence seq_cst
  store atomic i32 1, ptr addrspace(1) %flag syncscope("agent") monotonic, align 4
  %seen = load atomic i32, ptr addrspace(1) %own syncscope("agent") acquire, align 4
  store i32 %seen, ptr addrspace(1) %data
  ret void
}
"""


def after_pass(stage, cpu):
    command = ["llc-22", f"-mtriple={AMDGPU}", f"-mcpu={cpu}", f"-stop-after={stage}", "-o", "-"]
    return subprocess.run(command, input=KERNEL, capture_output=True, text=True, check=True).stdout


def weaken(inst):
    if is_access(inst):
        policy = number(inst.named("cpol"))
        inst.set_operand(inst.info.index["cpol"], Imm(policy & policy - 1))
    else:
        inst.rewrite("KILL", ())


@needs_llc
@pytest.mark.parametrize("cpu", ["gfx900", "gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201"])
def test_llc_passes_and_its_mutants_do_not(cpu):
    texts = [after_pass(stage, cpu) for stage in STAGES]
    functions = [parse_function(text, cpu=cpu) for text in texts]
    for before, after in [*pairwise(functions), (functions[0], functions[-1])]:
        assert objection(before, after) is None
    for later in functions[1:]:
        assert len(legalized_fences(functions[0], later, texts[0])) == 3

    mutant = parse_function(texts[-1], cpu=cpu)
    candidates = [
        inst
        for inst in mutant.instructions()
        if is_wait(inst) or is_no_op(inst) or is_cache_operation(inst) or number(inst.named("cpol"))
    ]
    for inst in Random(0).sample(candidates, 8):
        opcode, operands = inst.opcode, inst.operands
        weaken(inst)
        assert objection(functions[-1], mutant), f"{opcode} on line {inst.line}"
        inst.rewrite(opcode, operands)
