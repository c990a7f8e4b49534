"""What PHIs mean, for any domain. All the PHIs of a block take their values at once.

On a GPU each lane comes to a block by its own way. So a PHI that holds a value for each lane collects it, lane by
lane, at the end of every predecessor that runs, and hands it to the lanes that are active once the block has switched
its waiting lanes on.
"""

from __future__ import annotations

from mirtool.ir import Block, Function, Instruction, Reg

from .registry import target_semantics
from .state import State, UnsupportedError


def _inputs_by_predecessor(function: Function) -> dict[Block, list[tuple[Instruction, Reg]]]:
    inputs: dict[Block, list[tuple[Instruction, Reg]]] = {block: [] for block in function.blocks}
    for block in function.blocks:
        for phi in block.phis:
            for value, predecessor in phi.incoming:
                inputs[predecessor].append((phi, value))
    return inputs


def _collector(phi: Instruction) -> str:
    return f"{phi.reg(0).name}.incoming"


def before_terminators(state: State, block: Block) -> None:
    """Collect the active lanes' values for the successors' PHIs."""
    if state.wave_size:
        for phi, value in state.function.analysis(_inputs_by_predecessor)[block]:
            if state.is_per_lane(phi.reg(0).name):
                collected = state.read(value, state.width(phi.reg(0)))
                state.put(_collector(phi), state.merge_active(_collector(phi), collected))


def cross_edge(state: State, source: Block, target: Block) -> None:
    """Give the scalar PHIs of `target` their values."""
    inputs = state.function.analysis(_inputs_by_predecessor)[source]
    taken = {phi: value for phi, value in inputs if phi.block is target}
    scalar = [phi for phi in target.phis if not state.is_per_lane(phi.reg(0).name)]
    if any(phi not in taken for phi in scalar):
        raise UnsupportedError(f"a PHI of {target} has no value for {source}")
    values = [state.read(taken[phi], state.width(phi.reg(0))) for phi in scalar]
    for phi, value in zip(scalar, values, strict=True):
        state.write(phi.reg(0), value)


def enter_block(state: State, block: Block) -> None:
    """After `cross_edge`, and also for the entry block."""
    if hook := target_semantics(state.machine.arch).enter_block:
        hook(state, block)
    if state.wave_size:
        for phi in block.phis:
            if state.is_per_lane(phi.reg(0).name):
                state.write(phi.reg(0), state.get(_collector(phi), state.width(phi.reg(0))))
