"""Where the intrinsics of generic MIR run, and which of their operands the hardware reads from scalar registers."""

from __future__ import annotations

from enum import Enum
from functools import cache
from typing import NamedTuple


class Result(Enum):
    PURE = "a function of each lane's operands, computed by the vector unit"
    PER_LANE = "may differ between lanes whose operands are equal"
    SCALAR = "one value for the wave"


class Signature(NamedTuple):
    result: Result
    scalar_sources: tuple[int, ...] = ()  # counted among the register operands; negative from the last


_EVERY = (0, 1, 2)
# A name also stands for the longer names that continue it after a dot or a digit.
_NAMES = {
    Signature(Result.PURE): """
        alignbyte ashr.pk bitop3 class cos cubeid cubema cubesc cubetc cvt div dot4 exp2 fdot2 fma.legacy fmad.ftz fmed3
        fmul.legacy fract frexp lerp log mqsad msad mul mulhi perm prng qsad rcp rsq sad sdot sffbh sin sqrt sudot tanh
        trig.preop udot""",
    Signature(Result.PER_LANE): """
        ds.bpermute ds.permute ds.swizzle ds.read ds.add.gs.reg.rtn ds.sub.gs.reg.rtn ds.bvh.stack exp flat.atomic
        global.atomic global.load.tr kill live.mask mbcnt mfma mov.dpp permlane16.var permlanex16.var permlane16.swap
        permlane32.swap permlane64 ps.live set.inactive smfmac softwqm strict swmmac update.dpp wmma wqm wwm
        interp.inreg""",
    Signature(Result.PER_LANE, (0,)): "ds.append ds.consume ds.ordered inverse.ballot",
    Signature(Result.PER_LANE, (-1,)): "ds.gws exp.row interp lds.direct.load lds.param.load",
    Signature(Result.PER_LANE, (0, 1)): "writelane",
    Signature(Result.PER_LANE, (2, 3)): "permlane16 permlanex16",
    Signature(Result.SCALAR): "ballot fcmp icmp readfirstlane",
    Signature(Result.SCALAR, (1,)): "if.break readlane",
    Signature(Result.SCALAR, _EVERY): """
        buffer.wbinvl1 end.cf endpgm groupstaticsize iglp.opt init.exec init.whole.wave reloc.constant s.barrier
        s.bitreplicate s.dcache s.decperflevel s.get s.getpc s.getreg s.incperflevel s.memrealtime s.memtime s.nop
        s.quadmask s.sendmsg s.sendmsghalt s.sethalt s.setprio s.setreg s.sleep s.ttracedata s.wait s.waitcnt s.wqm
        sched unreachable wave.barrier""",
}
_SIGNATURES = {f"llvm.amdgcn.{name}": signature for signature, names in _NAMES.items() for name in names.split()}
_SIGNATURES["llvm.returnaddress"] = Signature(Result.SCALAR)


@cache
def signature_of(name: str) -> Signature | None:
    for length in range(len(name), 0, -1):
        if name[:length] in _SIGNATURES and not name[length : length + 1].isalpha():
            return _SIGNATURES[name[:length]]
    return None
