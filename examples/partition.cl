// A divergent if and else: the lanes of one wave take both sides.
kernel void partition(global const int *values, global int *negative, global float *roots) {
  unsigned i = __builtin_amdgcn_workitem_id_x();
  int value = values[i];
  if (value < 0)
    negative[i] = value * 5 - 7;
  else
    roots[i] = __builtin_amdgcn_sqrtf((float)value + 0.5f);
}
