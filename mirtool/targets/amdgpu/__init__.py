"""AMD's GPUs, from GFX6 to GFX12."""

from mirtool.target import Target

TARGET = Target(
    "amdgpu",
    example="--mtriple=amdgcn-amd-amdhsa --mcpu=gfx90a",
    passes={
        "lower-cf": "lower_cf.LowerCf",
        "lower-indirect": "lower_cf.LowerIndirect",
        "peephole": "peephole.Peephole",
    },
    default_passes="peephole,schedule",
    llvm_names={
        "si-fold-operands": "fold",
        "si-lower-control-flow": "lower-cf",
        "amdgpu-prelegalizer-combiner": "combine",
    },
)
