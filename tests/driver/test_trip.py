"""A trip through MIR text with no pass run: llc finishes each function as in one run, or the function is named."""

import re
import subprocess

import pytest
from support import needs_llc

from mirtool.driver.llc import Llc
from mirtool.driver.places import locate
from mirtool.driver.trip import prepare

pytestmark = needs_llc

GPU = "-mtriple=amdgcn-amd-amdhsa -mcpu="
X86, AARCH64, RISCV = (f"-mtriple={name}-linux-gnu" for name in ("x86_64", "aarch64", "riscv64"))
SSA, ALLOCATED, SCHEDULED = "after peephole-opt", "before postrapseudos", "after postmisched"


def llc(flags, text, *more):
    """The output without comments, or None if llc fails."""
    command = ["llc-22", *flags.split(), *more, "--disable-symbolication", "-o", "-"]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    return None if done.returncode else done.stdout


def code(assembly):
    return assembly and re.sub(r"\s*(;|# |//).*", "", assembly).split()


def stop(source, flags, place):
    pipeline = Llc("llc-22").pipeline(flags.split(), source.encode())
    point = locate(place, pipeline)
    text = llc(flags, source, point.flag("stop"))
    return point, text, prepare(text, pipeline[point.position :], flags.split())


def function(name, *lines, heading="void @{}()"):
    return "\n".join([f"define {heading.format(name)} {{", *lines, "ret void", "}\n"])


def kernel(name, *lines):
    return function(name, *lines, heading="amdgpu_kernel void @{}(ptr addrspace(1) %p, ptr addrspace(3) %l)")


STORE = "store volatile i32 1, ptr addrspace(1) %p"
SPACES = '!0 = !{!"amdgpu-synchronize-as", !"local"}\n!1 = !{!"amdgpu-synchronize-as", !"global"}\n!2 = !{!0, !1}\n'
NARROWED_FENCES = SPACES + kernel(
    "k",
    *(
        f'{STORE}\nstore volatile i32 1, ptr addrspace(3) %l\nfence syncscope("{scope}") {ordering}, !mmra !{node}'
        for node in range(3)
        for scope in ("workgroup", "agent", "", "wavefront", "workgroup-one-as")
        for ordering in ("acquire", "release", "seq_cst")
    ),
)
# llc meets "wavefront" first, in a function that it never compiles.
SHIFTED_SCOPES = function("dead", 'fence syncscope("wavefront") release', heading="internal void @{}()") + kernel(
    "k", STORE, 'fence syncscope("agent") release', STORE, 'fence syncscope("workgroup") release', STORE
)
DYNAMIC_LDS = "@shared = external addrspace(3) global [0 x i8]\n" + kernel("k", "store i8 1, ptr addrspace(3) @shared")
USE = "declare void @use(...)\n"
SCOPED_ALLOCAS = USE + function(
    "f",
    "%1 = alloca [40 x i8]\n%2 = alloca [80 x i8]",
    *(
        f"call void @llvm.lifetime.start(ptr %{n})\ncall void @use(ptr %{n})\ncall void @llvm.lifetime.end(ptr %{n})"
        for n in (1, 2)
    ),
)
VARIADIC = USE + function(
    "f",
    "%l = alloca [4 x ptr]",
    "call void @llvm.va_start(ptr %l)",
    "call void @use(ptr %l)",
    heading="void @{}(i64, ...)",
)
FLAGS = function("f", "%v = call i64 @llvm.x86.flags.read.u64()", "store i64 %v, ptr null")
SHARED_SLOT = (
    USE
    + """define void @f() !dbg !3 {
%a = alloca i32
#dbg_declare(ptr %a, !5, !DIExpression(), !7)
#dbg_declare(ptr %a, !6, !DIExpression(), !7)
call void @use(ptr %a), !dbg !7
ret void
}
!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!2}
!0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1, emissionKind: FullDebug)
!1 = !DIFile(filename: "f.c", directory: "")
!2 = !{i32 2, !"Debug Info Version", i32 3}
!3 = distinct !DISubprogram(name: "f", file: !1, unit: !0, type: !DISubroutineType(types: !{}))
!4 = !DIBasicType(name: "int", size: 32, encoding: DW_ATE_signed)
!5 = !DILocalVariable(name: "first", scope: !3, type: !4)
!6 = !DILocalVariable(name: "second", scope: !3, type: !4)
!7 = !DILocation(line: 1, scope: !3)
"""
)

REPAIRED = {
    **{f"mmra-{cpu}": (NARROWED_FENCES, GPU + cpu, SCHEDULED) for cpu in ("gfx803", "gfx942", "gfx1100", "gfx1201")},
    "fence-scopes": (SHIFTED_SCOPES, GPU + "gfx942", SCHEDULED),
    "padded-user-sgprs": (kernel("k", STORE), GPU + "gfx1100", SCHEDULED),
    "dynamic-lds": (DYNAMIC_LDS.replace(", ptr addrspace(3) %l", ""), GPU + "gfx90a", SCHEDULED),
    "unnamed-allocas": (SCOPED_ALLOCAS, X86, "after finalize-isel"),
    "unnamed-allocas-globalisel": (SCOPED_ALLOCAS, RISCV + " -global-isel", "before regbankselect"),
    "fixed-objects": (VARIADIC, RISCV + " -global-isel", "before legalizer"),
    "popped-flags": (FLAGS, X86, "before stackmap-liveness"),
    "joined-variables": (SHARED_SLOT, X86, ALLOCATED),
}


@pytest.mark.parametrize(("source", "flags", "place"), REPAIRED.values(), ids=REPAIRED)
def test_a_repair_gives_the_code_of_one_run(source, flags, place):
    point, printed, trip = stop(source, flags, place)
    expected = code(llc(flags, source))
    assert expected and not trip.losses
    assert code(llc(flags, trip.text, "-x=mir", point.flag("start"))) == expected
    assert code(llc(flags, printed, "-x=mir", point.flag("start"))) != expected


def test_repairs_hold_over_two_stops():
    source, flags = NARROWED_FENCES + DYNAMIC_LDS.replace("@k", "@other"), GPU + "gfx1100"
    pipeline = Llc("llc-22").pipeline(flags.split(), source.encode())
    first, second = locate(ALLOCATED, pipeline), locate(SCHEDULED, pipeline)
    text, start = source, []
    for point in (first, second):
        trip = prepare(llc(flags, text, *start, point.flag("stop")), pipeline[point.position :], flags.split())
        assert not trip.losses
        text, start = trip.text, ["-x=mir", point.flag("start")]
    assert code(llc(flags, text, *start)) == code(llc(flags, source))


def test_a_fence_whose_scope_cannot_be_told_is_named():
    source = kernel("f", 'fence syncscope("agent") release', STORE, 'fence syncscope("workgroup") release')
    _, printed, _ = stop(source, GPU + "gfx942", SCHEDULED)
    merged = re.sub(r" +ATOMIC_FENCE.*\n", "", printed, count=1)
    assert [loss.reason for loss in prepare(merged, []).losses] == ["the scope of a fence"]


INVOKE = function(
    "f",
    "invoke void @use() to label %done unwind label %pad",
    "pad: %e = landingpad { ptr, i32 } cleanup\nbr label %done\ndone:",
    heading="void @{}() personality ptr @use",
)
SWITCH = function(
    "f",
    "switch i32 %x, label %b0 [" + " ".join(f"i32 {n}, label %b{n}" for n in range(1, 16)) + "]",
    *(f"b{n}: call void @use(i32 {n})\nret void" for n in range(1, 16)),
    "b0:",
    heading="void @{}(i32 %x)",
)
CLOBBERS = ",".join(f"~{{v{n}}}" for n in range(256))
SPILL = kernel(
    "f",
    '%v = call i32 asm sideeffect "", "=v"()',
    f'call void asm sideeffect "", "{CLOBBERS}"()',
    "store i32 %v, ptr addrspace(1) %p",
)
LDS_LOAD = "!0 = distinct !{!0}\n!1 = distinct !{!1, !0}\n" + kernel(
    "f",
    "call void @llvm.amdgcn.global.load.lds(ptr addrspace(1) %p, ptr addrspace(3) %l, i32 4, i32 0, i32 0), !alias.scope !{!1}",
)
PROBED = function(
    "f", "%a = alloca i8, i64 %n", "call void @use(ptr %a)", heading='void @{}(i64 %n) "probe-stack"="inline-asm"'
)
PROTECTED = function("f", "%a = alloca [64 x i8]", "call void @use(ptr %a)", heading="void @{}() sspstrong")
PUSHES = function("f", f"call void @use({', '.join(['i64 1'] * 10)})", heading="void @{}() optsize")

LOST = {
    "exception": (USE + INVOKE, X86, SSA),
    "pushes arguments": (USE + PUSHES, X86, "before twoaddressinstruction"),
    "pushes the flags": (FLAGS, X86, SSA),
    "stack protector": (USE + PROTECTED, X86, SSA),
    "jump tables": (USE + SWITCH, AARCH64 + " -O0 -global-isel=0", "after finalize-isel"),
    "variadic": (VARIADIC, AARCH64 + " -global-isel", "before legalizer"),
    "probed": (USE + PROBED, RISCV, SSA),
    "callees": (function("f", "call void @plain()"), GPU + "gfx90a", SSA),
    "spill counts": (SPILL, GPU + "gfx1201", SCHEDULED),
    "into the LDS": (LDS_LOAD, GPU + "gfx942", SCHEDULED),
    "address spaces": (NARROWED_FENCES.replace("@k", "@f"), GPU + "gfx90a -mattr=+tgsplit", SCHEDULED),
}


@pytest.mark.parametrize("reason", LOST)
def test_only_the_function_with_a_loss_is_named(reason):
    source, flags, place = LOST[reason]
    (loss,) = stop(source + function("plain"), flags, place)[2].losses
    assert loss.function == "f" and reason in loss.reason
