"""V_READFIRSTLANE and V_READLANE of a value that is the same in every lane."""

from mirtool.ir import Instruction, Reg
from mirtool.targets.amdgpu.legality import is_scalar

from .addresses import become_address
from .copies import part_of_source
from .immediates import become_move
from .registry import KNOWN_SOURCE, rule
from .state import Folder, is_plain
from .values import Copy


@rule("V_READLANE_B32|V_READFIRSTLANE_B32", KNOWN_SOURCE)
def uniform_lane_read(folder: Folder, inst: Instruction) -> bool:
    """Under the exec that wrote the VGPR, a lane holds the scalar or was never written."""
    vector = inst.operands[1]
    if type(vector) is not Reg or vector.undef or vector.name not in folder.known or not is_plain(inst):
        return False
    definition = folder.registers.definition(vector.name)
    if definition is None or not folder.lanes.same(definition, inst):
        return False
    if constant := folder.constant(vector, inst):
        return become_move(folder, inst, constant)
    if address := folder.address(vector):
        return become_address(folder, inst, address)
    known = folder.known[vector.name]
    source = part_of_source(folder, known, vector) if type(known) is Copy else None
    if source is None or not is_scalar(folder.function, source):
        return False
    folder.replace(inst, "COPY", inst.reg(0), source)
    return True
