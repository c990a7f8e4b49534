"""What a kill's operands say, and what a wave does when it has no lane left."""

from mirtool.ir import Function

# The bits of a kill's condition code: a lane lives if its comparison has one of the outcomes that are set.
EQUAL, GREATER, LESS, UNORDERED = 1, 2, 4, 8
_IGNORES_NAN = 16  # llc takes these codes as the ordered ones
_FIRST_WITHOUT_FORCED_EXPORT = 10


def living_outcomes(code: int) -> int | None:
    """None for a code that compares nothing, which llc does not take either."""
    if _IGNORES_NAN < code < _IGNORES_NAN + (EQUAL | GREATER | LESS):
        return code - _IGNORES_NAN
    return code if 0 < code < (EQUAL | GREATER | LESS | UNORDERED) else None


def exits_early(function: Function) -> bool:
    """A geometry shader runs on with no lanes, because it has yet to say that it is done."""
    return function.ir.calling_convention != "amdgpu_gs"


def exports_at_early_exit(function: Function) -> bool:
    """Whether the hardware waits for a last export even from a wave that has no pixel left."""
    if function.ir.calling_convention != "amdgpu_ps":
        return False
    attributes = function.ir.attributes
    exports = attributes.get("amdgpu-color-export", "1") != "0" or attributes.get("amdgpu-depth-export", "0") != "0"
    return exports or function.machine.generation < _FIRST_WITHOUT_FORCED_EXPORT
