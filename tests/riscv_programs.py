"""Runs single operations under qemu, compiled once through mirtool and once by llc's other selector, SelectionDAG."""

import re
import subprocess

from support import optimize

TRIPLE = "riscv64-linux-gnu"
_FLOAT_BITS = {"half": 16, "float": 32, "double": 64, "fp128": 128}

# Routines that one compiler calls and the other expands must be real. The others only mix their arguments.
_RUNTIME = r"""
typedef unsigned long u64; typedef unsigned __int128 u128; typedef __int128 s128; typedef long double quad;
#define BITS(x) ({ union { __typeof(x) v; u128 n; } u = {.n = 0}; u.v = x; u.n; })
#define AS(T, x) ({ union { u128 n; T v; } u = {x}; u.v; })
#define MIX(T, name, k) T name(T a) { return AS(T, BITS(a) * k >> 2); }
#define MIX2(T, name, k) T name(T a, T b) { return AS(T, BITS(a) * k + BITS(b) >> 2); }
#define HARDWARE(T, m, s) \
  T __add##m##3(T a, T b) { return a + b; } T __sub##m##3(T a, T b) { return a - b; } \
  T __mul##m##3(T a, T b) { return a * b; } T __div##m##3(T a, T b) { return a / b; } \
  T sqrt##s(T a) { return __builtin_sqrt##s(a); } T fma##s(T a, T b, T c) { return __builtin_fma##s(a, b, c); } \
  T floor##s(T a) { return __builtin_floor##s(a); } T fmin##s(T a, T b) { return __builtin_fmin##s(a, b); } \
  long lround##s(T a) { return __builtin_lround##s(a); } \
  int __fix##m##si(T a) { return a; } long __fix##m##di(T a) { return a; } \
  unsigned __fixuns##m##si(T a) { return a; } u64 __fixuns##m##di(T a) { return a; } \
  T __floatsi##m(int a) { return a; } T __floatdi##m(long a) { return a; } \
  T __floatunsi##m(unsigned a) { return a; } T __floatundi##m(u64 a) { return a; } \
  _Float16 __trunc##m##hf2(T a) { return a; } \
  quad __extend##m##tf2(T a) { return AS(quad, BITS(a) * 77); } T __trunctf##m##2(quad a) { return BITS(a) % 999 == 0; }
#define ANY(T, m, s, less, nan) MIX(T, sin##s, 3) MIX2(T, fmod##s, 5) \
  T __powi##m##2(T a, int n) { return AS(T, BITS(a) + (long)n / 3); } \
  T ldexp##s(T a, int n) { return AS(T, BITS(a) - (long)n / 3); } \
  T frexp##s(T a, int *n) { *n = BITS(a) >> 9; return a; } \
  s128 __fix##m##ti(T a) { return BITS(a) * 3 << 40; } u128 __fixuns##m##ti(T a) { return BITS(a) * 5 << 40; } \
  T __floatti##m(s128 a) { return AS(T, a ^ a >> 70); } T __floatunti##m(u128 a) { return AS(T, a ^ a >> 71); } \
  static long order##m(T a, T b, long unordered) { return nan(a) || nan(b) ? unordered : less(b, a) - less(a, b); } \
  long __eq##m##2(T a, T b) { return order##m(a, b, 1); } long __ne##m##2(T a, T b) { return order##m(a, b, 1); } \
  long __lt##m##2(T a, T b) { return order##m(a, b, 1); } long __le##m##2(T a, T b) { return order##m(a, b, 1); } \
  long __gt##m##2(T a, T b) { return order##m(a, b, -1); } long __ge##m##2(T a, T b) { return order##m(a, b, -1); } \
  long __unord##m##2(T a, T b) { return nan(a) || nan(b); }
#define LESS(a, b) (a < b)
#define QUAD_LESS(a, b) (BITS(a) < BITS(b))
#define QUAD_NAN(a) (BITS(a) % 4 == 1)
HARDWARE(float, sf, f) HARDWARE(double, df, )
ANY(float, sf, f, LESS, __builtin_isnan) ANY(double, df, , LESS, __builtin_isnan) ANY(quad, tf, l, QUAD_LESS, QUAD_NAN)
MIX2(quad, __addtf3, 3) MIX2(quad, __subtf3, 5) MIX2(quad, __multf3, 7) MIX2(quad, __divtf3, 9) MIX2(quad, fminl, 11)
MIX(quad, sqrtl, 13) MIX(quad, floorl, 15)
quad fmal(quad a, quad b, quad c) { return __addtf3(__multf3(a, b), c); }
long lroundl(quad a) { return BITS(a) >> 30; }
int __fixtfsi(quad a) { return BITS(a) >> 60 & 63; } unsigned __fixunstfsi(quad a) { return BITS(a) >> 60 & 63; }
long __fixtfdi(quad a) { return BITS(a) >> 31; } u64 __fixunstfdi(quad a) { return BITS(a) >> 32; }
quad __floatsitf(int a) { return AS(quad, a); } quad __floatunsitf(unsigned a) { return AS(quad, a); }
quad __floatditf(long a) { return AS(quad, a); } quad __floatunditf(u64 a) { return AS(quad, a); }
float __extendhfsf2(float a) { return AS(_Float16, BITS(a)); }  // SelectionDAG does not box the half
double __extendsfdf2(float a) { return a; } float __truncdfsf2(double a) { return a; }
u128 __udivti3(u128 n, u128 d) {
  u128 q = 0;
  for (int bit = 127; bit >= 0; bit--) if (n >> bit >= d) n -= d << bit, q |= (u128)1 << bit;
  return q;
}
s128 __divti3(s128 n, s128 d) { u128 q = __udivti3(n < 0 ? -n : n, d < 0 ? -d : d); return (n ^ d) < 0 ? -q : q; }
u128 __umodti3(u128 n, u128 d) { return n - __udivti3(n, d) * d; }
s128 __modti3(s128 n, s128 d) { return n - __divti3(n, d) * d; }
u128 __multi3(u128 a, u128 b) { return a * b; } u64 __muldi3(u64 a, u64 b) { return a * b; }
long __divdi3(long a, long b) { return a / b; } u64 __udivdi3(u64 a, u64 b) { return a / b; }
long __moddi3(long a, long b) { return a % b; } u64 __umoddi3(u64 a, u64 b) { return a % b; }
void *memset(char *to, int byte, u64 n) { while (n--) to[n] = byte; return to; }
void *memcpy(char *to, char *from, u64 n) { while (n--) to[n] = from[n]; return to; }
void *memmove(char *to, char *from, u64 n) { return memcpy(to, from, n); }

static void call_kernel(long number, long a, long b, long c) {
  register long n __asm("a7") = number, x __asm("a0") = a, y __asm("a1") = b, z __asm("a2") = c;
  __asm volatile("ecall" : "+r"(x) : "r"(n), "r"(y), "r"(z) : "memory");
}
extern void (*cases[])(u64 *, u64 *, u64 *, u64 *);
static const u64 edges[] = {0, -1, 1, 1ul << 63, 1ul << 31, 0x7fffffff, 0x80, 0x8000, 0x7ff000007f807c00, 0x4009000040494248};
static u64 words[4][4] __attribute__((aligned(32)));
void _start(void) {
  for (int n = 0; cases[n]; n++) {
    u64 sum = 0, x = 1;
    for (int round = 0; round < 300; round++) {
      for (int i = 0; i < 12; i++) {
        x = x * 6364136223846793005 + 1442695040888963407;
        words[i / 4][i % 4] = x >> 63 ? edges[(x >> 32) % 10] : (x ^ x << 23 ^ x >> 31) >> (x >> 62 ? x >> 40 & 63 : 0);
      }
      memset((char *)words[3], 0, 32);
      cases[n](words[0], words[1], words[2], words[3]);
      for (int i = 0; i < 4; i++) sum = (sum ^ sum >> 29 ^ words[3][i]) * 0x100000001b3;
    }
    call_kernel(64, 1, (long)&sum, 8);
  }
  call_kernel(93, 0, 0, 0);
}
"""


def case(type, code, result=None):
    """`code` is lines of IR, joined by `;`, from `%a`, `%b` and `%c` to `%r`. `T` stands for their type."""
    result = result or type
    is_odd = re.fullmatch(r"i\d+", type) and int(type[1:]) % 8  # its spare bits in memory would have to be clear
    load = (
        "%{0}.whole = load i256, ptr %p{0}; %{0} = trunc i256 %{0}.whole to T" if is_odd else "%{0} = load T, ptr %p{0}"
    )
    lines = ";".join([*(load.format(name) for name in "abc" if re.search(rf"%{name}\b", code)), code]).split(";")
    if re.fullmatch(r"i\d+", result) and int(result[1:]) < 256:  # so that no spare bit is stored
        lines += [f"%wide = zext {result} %r to i256", "store i256 %wide, ptr %out"]
    else:
        lines.append(f"store {result} %r, ptr %out")
    return re.sub(r"\bT\b", type, "\n".join(lines))


def integer_cases(type):
    bits = int(type[1:])
    codes = [f"%r = {name} T %a, %b" for name in ("add", "sub", "mul", "xor")]
    codes += [f"%n = and T %b, {(1 << bits.bit_length() - 1) - 1}; %r = {name} T %a, %n" for name in _SHIFTS]
    codes += [f"%r = {name} T %a, 5" for name in _SHIFTS]
    if bits <= 128:
        divisor = "%even = and T %b, -4; %d = or T %even, 2"
        codes += [f"{divisor}; %r = {name} T %a, %d" for name in ("sdiv", "udiv", "srem", "urem")]
    codes += [f"%r = call T @llvm.{name}(T %a, T %b)" for name in ("smin", "umax", "sadd.sat", "usub.sat")]
    codes += [f"%r = call T @llvm.{name}(T %a, i1 false)" for name in ("abs", "ctlz", "cttz")]
    codes += [f"%r = call T @llvm.{name}(T %a)" for name in ["ctpop", "bitreverse"] + ["bswap"] * (bits % 16 == 0)]
    codes += ["%r = call T @llvm.fshl(T %a, T %a, T %b)", "%r = call T @llvm.fshr(T %a, T %b, T %c)"]
    codes += [f"%k = icmp {name} T %a, %b; %r = select i1 %k, T %c, T %a" for name in ("ult", "sge", "eq")]
    codes += [f"%r = add T %a, {0x123456789ABCDEF1 % (1 << bits - 1)}"] + ["%r = load T, ptr %pa, align 1"] * (
        bits % 8 == 0
    )
    overflow = "%pair = call {{T, i1}} @llvm.{}.with.overflow(T %a, T %b); %r = extractvalue {{T, i1}} %pair, 1"
    flags = [case(type, overflow.format(name), "i1") for name in ("uadd", "ssub", "umul", "smul")]
    return [case(type, code) for code in codes] + flags


_SHIFTS = ("shl", "lshr", "ashr")
_PREDICATES = ("oeq", "une", "olt", "ole", "ogt", "oge", "uge", "ugt", "ule", "ult", "uno", "ord", "ueq", "one")


def float_cases(type):
    codes = [f"%r = {name} T %a, %b" for name in ("fadd", "fsub", "fmul", "fdiv", "frem")] + ["%r = fneg T %a"]
    codes += [f"%r = call T @llvm.{name}(T %a)" for name in ("sqrt", "sin", "fabs")]
    codes += ["%r = call T @llvm.copysign(T %a, T %b)", "%r = call T @llvm.fma(T %a, T %b, T %c)"]
    codes += [f"%n = load i32, ptr %pb; %r = call T @llvm.{name}(T %a, i32 %n)" for name in ("powi", "ldexp")]
    codes += ["%n = load i16, ptr %pa; %k = icmp sgt i16 %n, 0; %r = select i1 %k, T %b, T %c"]
    cases = [case(type, code) for code in codes]
    cases += [case(type, f"%r = fcmp {name} T %a, %b", "i1") for name in _PREDICATES]
    cases += [case(type, f"%r = call i1 @llvm.is.fpclass(T %a, i32 {mask})", "i1") for mask in (1, 2, 0x1C, 0x2A0)]
    cases += [case(type, "%pair = call {T, i32} @llvm.frexp(T %a); %r = extractvalue {T, i32} %pair, 1", "i32")]
    for integer in ("i8", "i32", "i64", "i128")[: 3 if type == "half" else 4]:
        for sign in "su":
            cases.append(case(type, f"%n = load {integer}, ptr %pa; %r = {sign}itofp {integer} %n to T"))
            small = "%n = load i8, ptr %pa; %m = and i8 %n, 127; %f = uitofp i8 %m to T"
            cases.append(
                case(
                    type,
                    f"{small}; %g = fadd T %f, %f; %h = fsub T %g, %f; %r = fpto{sign}i T %h to {integer}",
                    integer,
                )
            )
    for other, bits in _FLOAT_BITS.items():
        if other != type and {other, type} != {"half", "fp128"}:
            cases.append(
                case(type, f"%r = {'fpext' if bits > _FLOAT_BITS[type] else 'fptrunc'} T %a to {other}", other)
            )
    return cases


def _tool(*command, input=None):
    done = subprocess.run(list(map(str, command)), input=input, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return done.stdout


def module_of(cases, features, abi, helpers=""):
    functions = "".join(
        f'define void @f{number}(ptr %pa, ptr %pb, ptr %pc, ptr %out) "target-features"="{features}" {{\n'
        f"{code}\nret void\n}}\n"
        for number, code in enumerate(cases)
    )
    table = "".join(f"ptr @f{number}, " for number in range(len(cases)))
    return (
        f'target triple = "{TRIPLE}"\n{helpers}\n{functions}@cases = global [{len(cases) + 1} x ptr] [{table}ptr null]\n'
        f'!llvm.module.flags = !{{!0}}\n!0 = !{{i32 1, !"target-abi", !"{abi}"}}\n'
    )


def wrong_cases(folder, cases, features, abi, passes="legalize", helpers="", flags=()):
    """The cases whose results differ."""
    source = module_of(cases, features, abi, helpers).encode()
    llc = ["llc-22", f"-mattr={features}", *flags, "-o", "-"]
    given = _tool(*llc, "-global-isel", "-stop-after=irtranslator", input=source).decode()
    ours = optimize(given, passes, features=features)
    (folder / "ours.mir").write_text(ours)
    start = "-start-after=" + ("regbankselect" if "regbank" in passes else "legalizer")
    objects = [
        _tool(*llc, "-global-isel", start, "-verify-machineinstrs", "-filetype=obj", folder / "ours.mir"),
        _tool(*llc, "-filetype=obj", input=source),
    ]
    options = f"--target={TRIPLE} -march=rv64gc_zfh -mabi={abi} -O1 -w -ffreestanding -fno-math-errno -fno-pic -c -xc"
    _tool("clang-22", *options.split(), "-", "-o", folder / "runtime.o", input=_RUNTIME.encode())
    outputs = []
    for code in objects:
        (folder / "cases.o").write_bytes(code)
        _tool("ld.lld-22", "-static", folder / "cases.o", folder / "runtime.o", "-o", folder / "program")
        outputs.append(_tool("qemu-riscv64", "-cpu", "rv64,Zfh=true,zbkb=true", folder / "program"))
    got, expected = outputs
    assert len(got) == len(expected) == 8 * len(cases)
    return [code for number, code in enumerate(cases) if got[8 * number :][:8] != expected[8 * number :][:8]]


def vector_cases(type):
    count, element = re.fullmatch(r"<(\d+) x (\w+)>", type).groups()
    codes = [f"%r = {name} T %a, %b" for name in ("add", "mul", "and")]
    codes += ["%k = icmp slt T %a, %b; %r = select <N x i1> %k, T %c, T %a", "%r = load T, ptr %pa, align 1"]
    codes += ["%k = load i8, ptr %pc; %t = trunc i8 %k to i1; %r = select i1 %t, T %a, T %b"]
    codes += [f"%r = shufflevector T %a, T %b, <N x i32> <{', '.join(f'i32 {2 * n}' for n in range(int(count)))}>"]
    index = "%n = load i32, ptr %pc; %i = and i32 %n, 1"
    codes += [f"{index}; %e = extractelement T %a, i32 %i; %r = insertelement T %b, {element} %e, i32 %i"]
    cases = [case(type, code.replace("N x", f"{count} x")) for code in codes]
    whole = f"i{int(count) * int(element[1:])}"
    cases += [case(type, f"%s = add T %a, %b; %n = bitcast T %s to {whole}; %r = mul {whole} %n, 3", whole)]
    return [*cases, case(type, f"%r = call {element} @llvm.vector.reduce.smax(T %a)", element)]


HELPERS = """
define i64 @third(i64 %first, ...) {
  %list = alloca ptr
  %copy = alloca ptr
  call void @llvm.va_start(ptr %list)
  %skipped = va_arg ptr %list, i32
  call void @llvm.va_copy(ptr %copy, ptr %list)
  %r = va_arg ptr %copy, i64
  ret i64 %r
}
define i64 @tenth(i64, i64, i64, i64, i64, i64, i64, i64, i64, ...) {
  %list = alloca ptr
  call void @llvm.va_start(ptr %list)
  %r = va_arg ptr %list, i64
  ret i64 %r
}
"""


def statement_cases():
    """Those that need `HELPERS`, and the A extension."""
    length = "%n = and i64 %b, 31; %r = load i64, ptr %pa"
    arms = "".join(f"arm{n}:; br label %end;" for n in range(6))
    targets = " ".join(f"i64 {n}, label %arm{n}" for n in range(6))
    values = ", ".join(f"[{n * n + 3}, %arm{n}]" for n in range(6))
    codes = [
        "%r = call i64 (i64, ...) @third(i64 %a, i32 7, i64 %b)",
        f"%r = call i64 ({'i64, ' * 9}...) @tenth({'i64 %a, ' * 9}i64 %b)",
        f"%n = and i64 %a, 7; switch i64 %n, label %arm0 [{targets}]; {arms} end:; %r = phi i64 {values}",
        "%n = and i64 %a, 63; %m = add i64 %n, 1; %top = call ptr @llvm.stacksave(); %p = alloca i64, i64 %m, align 64;"
        "store volatile i64 %b, ptr %p; %r = load volatile i64, ptr %p; call void @llvm.stackrestore(ptr %top)",
        f"{length}; %byte = trunc i64 %c to i8; call void @llvm.memset(ptr %pc, i8 %byte, i64 %n, i1 false);"
        "call void @llvm.memcpy(ptr %out, ptr %pc, i64 %n, i1 false)",
        f"{length}; call void @llvm.memmove(ptr %out, ptr %pc, i64 %n, i1 false)",
        f"{length}; call void @llvm.memcpy.inline(ptr align 4 %out, ptr align 2 %pc, i64 23, i1 false)",
    ]
    cases = [
        case("i64", code).replace("%wide = zext i64 %r to i256\nstore i256 %wide", "store i64 %r") for code in codes
    ]
    for type in ("i8", "i32", "i64"):
        after = "%new = load T, ptr %pa; %twice = add T %new, %new; %r = xor T %old, %twice"
        for name in ("add", "sub", "xchg", "and", "or", "xor", "nand", "min", "umax"):
            cases.append(case(type, f"%old = atomicrmw {name} ptr %pa, T %b seq_cst; {after}"))
        exchange = "%pair = cmpxchg ptr %pa, T %e, T %c seq_cst seq_cst; %old = extractvalue {T, i1} %pair, 0"
        cases.append(case(type, f"%bit = and T %b, 1; %e = mul T %a, %bit; {exchange}; {after}"))
        cases.append(
            case(type, "store atomic T %b, ptr %pa release, align 8; %r = load atomic T, ptr %pa acquire, align 8")
        )
    return cases
