// A divergent loop: each lane leaves after its own number of steps.
kernel void collatz(global unsigned *values) {
  unsigned i = __builtin_amdgcn_workitem_id_x();
  unsigned steps = 0;
  for (unsigned n = values[i]; n > 1; steps++)
    n = n & 1 ? 3 * n + 1 : n / 2;
  values[i] = steps;
}
