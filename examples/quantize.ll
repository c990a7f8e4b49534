; Scales a float, and converts it to an integer with saturation. llc spends a move on each of the four bounds.
target triple = "amdgcn-amd-amdhsa"

define i32 @quantize(float %x, float %scale) {
  %scaled = fmul float %x, %scale
  %whole = call i32 @llvm.fptosi.sat.i32.f32(float %scaled)
  ret i32 %whole
}
