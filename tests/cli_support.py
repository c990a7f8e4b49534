"""Inputs for the tests of the command line, and mirtool as a process of its own."""

import sys

from support import function_text

MIRTOOL = [sys.executable, "-m", "mirtool"]
FOLD = ["--passes=fold", "--mcpu=gfx90a"]
FOLDED = "V_AND_B32_e64 %0, 63,"


def foldable(name="f", constant=63):
    """A function with one constant to fold. Its instructions are on lines 7 to 11."""
    code = f"""
        bb.0:
          liveins: $vgpr0
          %0:vgpr_32 = COPY $vgpr0
          %1:sreg_32 = S_MOV_B32 {constant}
          %2:vgpr_32 = V_AND_B32_e64 %0, %1, implicit $exec
          $vgpr0 = COPY %2
          SI_RETURN implicit $vgpr0
    """
    return function_text(code, name)


def write(path, text):
    path.write_bytes(text.encode(errors="surrogateescape"))
    return path
