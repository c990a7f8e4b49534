// Each workgroup of 256 work-items sums its part of `in`, by a tree in LDS.
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))

__attribute__((device, always_inline)) static void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

extern "C" __global__ void reduce(const int *in, int *sums, int n) {
  __shared__ int partial[256];
  int item = __builtin_amdgcn_workitem_id_x(), group = __builtin_amdgcn_workgroup_id_x();
  int index = group * 256 + item;
  partial[item] = index < n ? in[index] : 0;
#pragma nounroll
  for (int half = 128; half > 0; half /= 2) {
    __syncthreads();
    if (item < half) partial[item] += partial[item + half];
  }
  if (item == 0) sums[group] = partial[0];
}
