/* In place of Csmith's own header, which needs a C library for each target. */
#include <float.h>
#include <limits.h>
#include <stdint.h>
int printf(const char *, ...);
double fabs(double);
double ldexp(double, int);
float fabsf(float);
float ldexpf(float, int);
void platform_main_begin(void);
void platform_main_end(uint32_t, int);
void crc32_gentab(void);
void transparent_crc(uint64_t, char *, int);
extern uint32_t crc32_context;
#define FUNC_NAME(name) (safe_##name)
#define LOG_EXEC
#define LOG_INDEX
#define STATIC static
#define UNDEFINED(value) (value)
#include <safe_math.h>
