"""Waits that si-insert-waitcnts of LLVM 22 drops, though the memory model needs them. Reduced from its output."""

import pytest

from mirtool.checks.equivalence import compare
from tests.support import function_text, parse_function

STORE = "GLOBAL_STORE_DWORD $vgpr0_vgpr1, $vgpr2, 0, {}, implicit $exec :: (store {} (s32), addrspace 1)"

# `fence syncscope("workgroup") release` and a barrier, with the store of the previous round in flight
LOOP = f"""
bb.0:
  S_WAITCNT 0
  S_WAITCNT_VSCNT undef $sgpr_null, 0
  $sgpr4 = S_MOV_B32 0
bb.1:
  $sgpr4 = S_ADD_I32 $sgpr4, 1, implicit-def $scc
  WAIT
  S_CMP_LT_U32 $sgpr4, 3, implicit-def $scc
  S_BARRIER
  {STORE.format(0, "")}
  S_CBRANCH_SCC1 %bb.1, implicit $scc
bb.2:
  S_ENDPGM 0
"""
# `store atomic release` at system scope, with nothing in flight but the write-back
RELEASE = f"""
bb.0:
  S_WAITCNT 0
  BUFFER_WBL2 17, implicit $exec
  WAIT
  {STORE.format(17, "release")}
  S_ENDPGM 0
"""


@pytest.mark.parametrize(
    ("cpu", "code", "wait", "kind"),
    [
        ("gfx1100", LOOP, "S_WAITCNT_VSCNT_soft undef $sgpr_null, 0", "differs"),
        ("gfx942", RELEASE, "S_WAITCNT_soft 3952", "unchecked"),
    ],
    ids=["barrier in a loop", "write-back"],
)
def test_a_dropped_soft_wait_is_not_passed(cpu, code, wait, kind):
    old, kept, dropped = (
        parse_function(function_text(code.replace("WAIT\n", f"{each}\n"), header=""), triple="amdgcn", cpu=cpu)
        for each in (wait, wait.replace("_soft", ""), "")
    )
    assert compare(old, kept).kind == "proved"
    found = compare(old, dropped)
    assert found.kind == kind and "no longer waited for" in found.detail, found
