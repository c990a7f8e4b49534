"""AMDGPU's banks: `sgpr` for what the scalar unit can compute once for the wave, `vgpr` and `vcc` for the rest."""

from .banks import Banks

BANKS = Banks
