"""Other ways to write an instruction, which may have room for an operand."""

from mirtool.targets.amdgpu.legality import commuted

from .registry import Draft, form
from .state import Folder


@form("VOP2|VOPC")
def commute(folder: Folder, draft: Draft) -> Draft | None:
    """In the short encodings only the first source can be anything but a VGPR."""
    if "VOP3" in draft.info.traits:
        return None
    swapped = commuted(folder.machine, draft.info, draft.operands)
    return Draft(*swapped) if swapped else None
