#!/bin/bash
# Compiles each example to MIR, stopped before LLVM's own folding. Needs LLVM 22, its clang and mirtool.
set -euo pipefail
cd "$(dirname "$0")"

# llvm-extract drops the callable twin that clang emits for every kernel.
compile() {
  local kernel=$1 cpu=$2
  local name=$kernel-$cpu
  clang-22 --target=amdgcn-amd-amdhsa -mcpu="$cpu" -nogpulib -O2 -fno-ident -S -emit-llvm "$kernel.cl" -o - |
    llvm-extract-22 -S --func="$kernel" |
    llc-22 -O2 -mcpu="$cpu" -stop-before=si-fold-operands -o - |
    sed '1i # RUN: mirtool opt %s --passes=fold,lower-cf --verify-each' >"$name.mir"
  mirtool check --update "$name.mir"
  mirtool fmt --simplify --in-place "$name.golden.mir"
}

compile brighten gfx90a
compile saxpy gfx90a
compile partition gfx90a
compile collatz gfx90a
compile collatz gfx1100

clang-22 --target=riscv64-linux-gnu -march=rv64gc -O2 -fno-ident -fno-pic -S -emit-llvm pixel.c -o - |
  llc-22 -O2 -stop-after=finalize-isel -o - |
  sed '1i # RUN: mirtool opt %s --passes=bit-simplify --verify-each' >pixel-riscv64.mir
mirtool check --update pixel-riscv64.mir
mirtool fmt --simplify --in-place pixel-riscv64.golden.mir

clang-22 --target=x86_64-linux-gnu -O2 -fno-ident -fno-strict-aliasing -S -emit-llvm fifo.c -o fifo.ll

# The HIP kernel, before scheduling and as finished code.
hip() {
  clang-22 -x hip --offload-device-only -nogpulib -nogpuinc --offload-arch=gfx942 -O2 -fno-ident -cuid=reduce \
    -S -emit-llvm hip/reduce.hip -o - | llc-22 -O2 -mcpu=gfx942 -simplify-mir "$1" -o "hip/$2"
}

hip -stop-before=machine-scheduler reduce-gfx942.mir
hip -stop-after=livedebugvalues reduce-gfx942-finished.mir
