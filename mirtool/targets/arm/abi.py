"""How a 32-bit Arm function returns. Where its arguments travel is not described."""

from mirtool.ir import Function
from mirtool.semantics.abi import Abi


class ArmAbi(Abi):
    link = "$lr"
    usual_mask = "csr_aapcs"
    plain_returns = r"t?BX_RET|MOVPCLR|(t2)?LDMIA_RET|tPOP_RET"

    def preserved_mask(self, function: Function) -> str | None:
        mask = super().preserved_mask(function)
        return "csr_ios" if mask and function.machine.platform == "darwin" else mask


ABI = ArmAbi()
