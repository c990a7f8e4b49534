// Each TEST prints a hash of its results on all pairs of samples.
#include <stdarg.h>

typedef unsigned char u8;
typedef unsigned u32;
typedef unsigned long u64;
typedef unsigned __int128 u128;
typedef u32 v4 __attribute__((vector_size(16)));
int printf(const char *, ...);

static volatile long samples[] = {0, 1, 2, 7, 128, 255, 0x80000000, 0x123456789abcdef0, 1ul << 63, -100, -1};

#define APART __attribute__((noinline))
#define MIX(x) (hash = (hash ^ hash >> 29) * 0x9e3779b97f4a7c15 + (u64)(x))
#define TEST(name, T)                                       \
    APART u64 name(T a, T b);                               \
    __attribute__((constructor)) void run_##name(void) {    \
        u64 hash = 0;                                       \
        for (int i = 0; i < 11 * 11; i++)                   \
            MIX(name(samples[i / 11], samples[i % 11]));    \
        printf(#name " %lx\n", hash);                       \
    }                                                       \
    u64 name(T a, T b)

APART u64 hash_of(const u8 *bytes, int count) {
    u64 hash = 0;
    while (count--) MIX(*bytes++);
    return hash;
}

TEST(bit_counts, u64) {
    return __builtin_popcountl(a) + 64 * __builtin_clzg(a, 64) + __builtin_bswap64(a) + __builtin_rotateleft8(a, b);
}

TEST(overflow, u128) {
    u128 product;
    int overflows = __builtin_mul_overflow(a, b, &product);
    return overflows + (product >> 60);
}

TEST(odd_width, unsigned _BitInt(37)) { return a * b + (b ? a % b : 1) + (a >> 5); }

TEST(quad, long double) { return (long)((a * 0.1L + b) / 4) + (a < b); }

TEST(table, u8) {
    switch (a) {
    case 0: return b;
    case 1: return b * 9;
    case 2: return hash_of(&b, 1);
    case 4: return b ^ 5;
    case 7: return b * b;
    case 120 ... 130: return b - 9;
    }
    return 5;
}

struct __attribute__((packed)) { int a : 3; unsigned b : 17; long c : 41; } fields;

TEST(bit_fields, long) {
    fields.a = a, fields.b += b, fields.c ^= a;
    return fields.a + fields.b + fields.c;
}

APART v4 spread(u32 a, u32 b) { return (v4){a, b, a ^ b, a + 7}; }

TEST(vectors, u32) {
    v4 x = spread(a, b), y = spread(b, 3);
    x = x * y + (v4)(x < y);
    x[b & 3] = a;
    return __builtin_reduce_add(x) + 3ul * __builtin_reduce_max(x);
}

TEST(variable_length, u8) {
    u8 bytes[a + 1];
    __builtin_memset(bytes, b, a + 1);
    return hash_of(bytes, a + 1);
}

APART u64 first_twice(int count, ...) {
    va_list list, copy;
    va_start(list, count);
    va_copy(copy, list);
    u64 hash = 0;
    while (count--) MIX(va_arg(list, long));
    MIX(va_arg(copy, long));
    va_end(list), va_end(copy);
    return hash;
}

TEST(variadic, long) { return first_twice(9, a, 2l, 3l, 4l, 5l, 6l, 7l, b, a); }

TEST(computed_goto, u64) {
    static void *const steps[] = {&&add, &&multiply};
    int left = 5;
add:
    b += 3;
    if (!left--) return b;
    goto *steps[a >> left & 1];
multiply:
    b *= 7;
    goto add;
}

u8 shared;

TEST(atomics, u8) {
    u64 old = __atomic_fetch_nand(&shared, a, __ATOMIC_SEQ_CST);
    return old * 2 + __atomic_compare_exchange_n(&shared, &b, 9, 0, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
}

APART u64 caller(void) {
    hash_of(&shared, samples[1]) ? samples[0] : samples[1];
    return (u64)__builtin_return_address(0);
}

TEST(frame, u64) {
    volatile int local = a;
    return ((u64)__builtin_frame_address(0) - (u64)&local < 256) + 2 * (caller() - (u64)frame < 256);
}

int main(void) { return 0; }
