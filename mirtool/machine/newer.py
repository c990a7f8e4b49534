"""AMDGPU instructions that LLVM has gained since the tables' version, and that Triton writes.

They say which loads into LDS run asynchronously, and wait for those. Their operands are described so that the
verifier can check them. To a pass each may read and write any memory, so it is neither moved nor deleted.
"""

import re
from copy import copy

from mirtool.machine.opcodes import Opcode, OperandSpec

_IMMEDIATE = OperandSpec(kind="immediate")
_MARKS = {"ASYNCMARK": (), "WAIT_ASYNCMARK": (_IMMEDIATE,)}
_LOAD_INTO_LDS = r"BUFFER_LOAD_\w+_LDS_\w+|GLOBAL_LOAD_LDS_[A-Z0-9]+(?:_SADDR)?"


def newer_amdgpu_opcode(name: str, older: Opcode | None) -> Opcode | None:
    """`older` is the tables' opcode of that name."""
    if name in _MARKS:
        return Opcode(name, {"is_pseudo", "may_load", "may_store", "has_side_effects"}, _MARKS[name])
    if older is None or "_LDS_" not in name or not re.fullmatch(_LOAD_INTO_LDS, name):
        return None
    load = copy(older)
    load.operands = (*older.operands, _IMMEDIATE)
    load.index = {**older.index, "is_async": len(older.operands)}
    load.has_side_effects, load.related = True, {}
    return load
