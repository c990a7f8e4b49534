// y = 2x + y behind a bounds check: constants to fold, and one divergent branch.
kernel void saxpy(global const float *x, global float *y, unsigned count) {
  unsigned i = __builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x();
  if (i < count)
    y[i] = 2.0f * x[i] + y[i];
}
