/* What the random programs need to run without a C library: a start, a checksum and the routines that llc calls. */
#include <stddef.h>
#include <stdint.h>

int main(void);

#if defined(__x86_64__)
enum { WRITE = 1, EXIT = 60 };
#else
enum { WRITE = 64, EXIT = 93 };
#endif

static void call_kernel(long number, long a, long b, long c) {
#if defined(__x86_64__)
  __asm volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
#else
#if defined(__aarch64__)
  register long n __asm("x8") = number, x __asm("x0") = a, y __asm("x1") = b, z __asm("x2") = c;
#define TRAP "svc 0"
#elif defined(__riscv)
  register long n __asm("a7") = number, x __asm("a0") = a, y __asm("a1") = b, z __asm("a2") = c;
#define TRAP "ecall"
#else
  register long n __asm("r6") = number, x __asm("r0") = a, y __asm("r1") = b, z __asm("r2") = c;
#define TRAP "trap0(#1)"
#endif
  __asm volatile(TRAP : "+r"(x) : "r"(n), "r"(y), "r"(z) : "memory");
#endif
}

static uint64_t checksum = 1;

void mix(uint64_t value) {
  checksum = (checksum ^ value) * 0x100000001b3;
  checksum ^= checksum >> 29;
}

void report(void) {
  char line[17];
  for (int i = 0; i < 16; i++) line[i] = "0123456789abcdef"[checksum >> (60 - 4 * i) & 15];
  line[16] = '\n';
  call_kernel(WRITE, 1, (long)line, sizeof line);
}

/* As csmith.h declares them. */
uint32_t crc32_context;
void platform_main_begin(void) {}
void crc32_gentab(void) {}
void transparent_crc(uint64_t value, char *name, int verbose) { mix(value); }
void platform_main_end(uint32_t crc, int verbose) { report(); }

#if defined(__x86_64__)
__attribute__((force_align_arg_pointer))
#endif
void _start(void) { call_kernel(EXIT, main(), 0, 0); }

void *memmove(void *to, const void *from, size_t size) {
  char *t = to;
  const char *f = from;
  if (t < f) for (size_t i = 0; i < size; i++) t[i] = f[i];
  else while (size--) t[size] = f[size];
  return to;
}
void *memcpy(void *to, const void *from, size_t size) { return memmove(to, from, size); }
void *memset(void *to, int byte, size_t size) {
  while (size--) ((char *)to)[size] = byte;
  return to;
}

#if defined(__hexagon__)
float fminf(float x, float y) { return x < y ? x : y; }
float fmaxf(float x, float y) { return x > y ? x : y; }
static uint64_t divide(uint64_t n, uint64_t d) {
  uint64_t quotient = 0;
  for (int bit = 63; bit >= 0; bit--)
    if (n >> bit >= d) n -= d << bit, quotient |= 1ull << bit;
  return quotient;
}
static uint64_t magnitude(int64_t n) { return n < 0 ? -(uint64_t)n : n; }
uint64_t __hexagon_udivdi3(uint64_t n, uint64_t d) { return divide(n, d); }
uint64_t __hexagon_umoddi3(uint64_t n, uint64_t d) { return n - divide(n, d) * d; }
int64_t __hexagon_divdi3(int64_t n, int64_t d) {
  uint64_t quotient = divide(magnitude(n), magnitude(d));
  return (n < 0) != (d < 0) ? -quotient : quotient;
}
int64_t __hexagon_moddi3(int64_t n, int64_t d) { return n - __hexagon_divdi3(n, d) * d; }
uint32_t __hexagon_udivsi3(uint32_t n, uint32_t d) { return divide(n, d); }
uint32_t __hexagon_umodsi3(uint32_t n, uint32_t d) { return __hexagon_umoddi3(n, d); }
int32_t __hexagon_divsi3(int32_t n, int32_t d) { return __hexagon_divdi3(n, d); }
int32_t __hexagon_modsi3(int32_t n, int32_t d) { return __hexagon_moddi3(n, d); }
void __hexagon_memcpy_likely_aligned_min32bytes_mult8bytes(void *to, const void *from, size_t size) {
  memmove(to, from, size);
}
#endif
