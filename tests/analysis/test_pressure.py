"""The packed live sets, against counting their registers one by one."""

from collections import Counter

import pytest

from mirtool.analysis import pressure as part_sets
from mirtool.analysis.pressure import PartLiveness
from tests.support import function_text, parse_function

CODE = """
bb.0:
  %0:vreg_128 = IMPLICIT_DEF
  %1:vreg_128 = IMPLICIT_DEF
  %2:sreg_64 = IMPLICIT_DEF
bb.1:
  %3:vgpr_32 = PHI %0.sub3, %bb.0, %4, %bb.1
  %4:vgpr_32 = COPY %1.sub0
  %1.sub1 = COPY %3
  S_CBRANCH_SCC1 %bb.1, implicit undef $scc
bb.2:
  S_ENDPGM 0, implicit %0.lo16, implicit %1.sub1_sub2, implicit %2
"""


@pytest.mark.parametrize("group_bits", [1, 4096])
def test_parts_are_listed_and_counted(group_bits, monkeypatch):
    monkeypatch.setattr(part_sets, "WIDE_GROUP_SIZE", group_bits)
    function = parse_function(function_text(CODE), cpu="gfx900")
    liveness, (entry, loop, _) = PartLiveness(function), function.blocks
    live = liveness.live
    assert liveness.files.spell(live.at_start(loop).unpack()) == ["%0.lo16", "%1.sub0", "%1.sub2", "%2"]
    assert live.counts_at_end(entry) == Counter(vgpr=4, sgpr=2)
    assert live.counts_at_end(loop) == Counter(vgpr=5, sgpr=2)
    for block in function.blocks:
        for name in function.registers.names():
            assert live.parts_at_end(block, name) == live.at_end(block).unpack().get(name, 0)


def test_a_register_that_is_only_used_whole_counts_in_full():
    code = CODE.replace("%1.sub1 = COPY %3", "S_NOP 0").replace("%1.sub0", "%3").replace("%1.sub1_sub2", "%1")
    function = parse_function(function_text(code), cpu="gfx900")
    liveness, loop = PartLiveness(function), function.blocks[1]
    assert liveness.files.spell(liveness.live.at_start(loop).unpack()) == ["%0.lo16", "%1", "%2"]
    assert liveness.live.counts_at_end(loop) == Counter(vgpr=6, sgpr=2)
