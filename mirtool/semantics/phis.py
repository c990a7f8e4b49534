"""What PHIs mean, for any domain. All the PHIs of a block take their values at once.

On a GPU each lane comes to a block by its own way. So a PHI that holds a value for each lane collects it, lane by
lane, at the end of every predecessor that runs, and hands it to the lanes that are active once the block has switched
its waiting lanes on.
"""

from __future__ import annotations

from mirtool.ir import Block, Function, Instruction, Reg

from .state import State, UnsupportedError
from .value import Value


def _inputs_by_predecessor(function: Function) -> dict[Block, list[tuple[Instruction, Reg]]]:
    inputs: dict[Block, list[tuple[Instruction, Reg]]] = {block: [] for block in function.blocks}
    for block in function.blocks:
        for phi in block.phis:
            for value, predecessor in phi.incoming:
                inputs[predecessor].append((phi, value))
    return inputs


def _collector(phi: Instruction) -> str:
    return f"{phi.reg(0).name}.incoming"


def _is_per_lane(state: State, phi: Instruction) -> bool:
    """Divergence lowering turns the G_PHI of a boolean into a PHI of whole masks, and merges the lanes itself."""
    name = phi.reg(0).name
    return state.is_per_lane(name) and not (phi.opcode == "PHI" and state.is_boolean_mask(name))


def before_terminators(state: State, block: Block) -> None:
    """Collect the active lanes' values for the successors' PHIs."""
    if state.wave_size:
        for phi, value in state.function.analysis(_inputs_by_predecessor)[block]:
            if _is_per_lane(state, phi):
                collected = state.read(value, state.width(phi.reg(0)))
                state.put(_collector(phi), state.merge_active(_collector(phi), collected))


def _scalar_input(state: State, result: Reg, source: Reg) -> Value:
    value = state.read(source, state.width(result))
    if not state.wave_size:
        return value
    is_generic = source.name in state.function.registers.types
    narrows = is_generic and state.is_per_lane(source.name) and not state.is_per_lane(result.name)
    return state.first_active(value) if narrows else value


def _inputs_by_edge(function: Function) -> dict[tuple[Block, Block], list[tuple[Instruction, Reg | None]]]:
    """Filled as edges are crossed."""
    return {}


def cross_edge(state: State, source: Block, target: Block) -> None:
    """Give the scalar PHIs of `target` their values."""
    known = state.function.analysis(_inputs_by_edge)
    if (source, target) not in known:
        inputs = state.function.analysis(_inputs_by_predecessor)[source]
        taken = {phi: value for phi, value in inputs if phi.block is target}
        known[source, target] = [(phi, taken.get(phi)) for phi in target.phis]
    results = []
    for phi, value in known[source, target]:
        if not (state.wave_size and _is_per_lane(state, phi)):
            if value is None:
                raise UnsupportedError(f"a PHI of {target} has no value for {source}")
            result = phi.reg(0)
            results.append((result, _scalar_input(state, result, value)))
    for result, computed in results:
        state.write(result, computed, True)


def enter_block(state: State, block: Block) -> None:
    """After `cross_edge`, and also for the entry block."""
    if hook := state.semantics.enter_block:
        hook(state, block)
    if state.wave_size:
        for phi in block.phis:
            if _is_per_lane(state, phi):
                state.write(phi.reg(0), state.get(_collector(phi), state.width(phi.reg(0))))
