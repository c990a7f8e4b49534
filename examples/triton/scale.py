"""scale.py GPU: compiles a small Triton kernel and prints its assembly. It needs Triton, but no GPU."""

import sys

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def scale(x, out, factor):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    if factor > 0:
        tl.store(out + i, tl.load(x + i) * factor)


if __name__ == "__main__":
    gpu = sys.argv[1]
    source = ASTSource(scale, {"x": "*fp32", "out": "*fp32", "factor": "fp32"})
    target = GPUTarget("hip", gpu, 64 if gpu.startswith("gfx9") else 32)
    print(triton.compile(source, target=target).asm["amdgcn"])
