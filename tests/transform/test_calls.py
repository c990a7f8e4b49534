"""Call lowering, through `translate`."""

import re
import subprocess
from random import Random

import pytest
from call_programs import GLOBALS, SCALARS, VECTORS, random_program, run
from support import cli, needs

LAYOUTS = {
    "riscv64": "e-m:e-p:64:64-i64:64-i128:128-n32:64-S128",
    "aarch64": "e-m:e-i8:8:32-i16:16:32-i64:64-i128:128-n32:64-S128-Fn32",
}


def module(arch, text, abi="", system="unknown-linux-gnu"):
    layout = LAYOUTS[arch].replace("S128", "S64") if abi == "lp64e" else LAYOUTS[arch]
    flags = f'!llvm.module.flags = !{{!0}}\n!0 = !{{i32 1, !"target-abi", !"{abi}"}}\n' * bool(abi)
    intrinsics = "declare void @llvm.va_start.p0(ptr)\ndeclare void @llvm.va_copy.p0(ptr, ptr)\n"
    return f'target datalayout = "{layout}"\ntarget triple = "{arch}-{system}"\n{intrinsics}{text}\n{flags}'


def translate(folder, text, features=""):
    (folder / "in.ll").write_text(text)
    return cli("opt", folder / "in.ll", "--passes=translate", *[f"--mattr={features}"] * bool(features))


def disagreements(folder, arch, features, abi, seed, scalars, count):
    """The calls that go wrong when mirtool lowers the callers, and when it lowers the callees."""

    def compiled(name, text, is_ours):
        text, flags = module(arch, text, abi), [f"-mattr={features}", f"-target-abi={abi}", "-filetype=obj"]
        if is_ours:
            done = translate(folder, text, features)
            assert done.exit_code == 0, done.stderr
            text = done.stdout
            flags += ["-x=mir", "-global-isel", "-global-isel-abort=1", "-start-after=irtranslator"]
        (folder / f"{name}.txt").write_text(text)
        command = ["llc-22", *flags, "-verify-machineinstrs", folder / f"{name}.txt", "-o", folder / f"{name}.o"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:600]
        return folder / f"{name}.o"

    # No list can align two words on lp64e's stack.
    unnamed = ["i32", "i64", "ptr", "double"] + ["i128", "fp128"] * (abi != "lp64e")
    calls, rest = random_program(Random(seed), arch, scalars, count, unnamed)
    callers = GLOBALS + "".join(caller for caller, _, _ in calls)
    callees = GLOBALS + "".join(callee for _, callee, _ in calls)
    runtime, our_callees = compiled("rest", rest, False), compiled("our-callees", callees, True)
    if arch == "aarch64":  # llc expands `va_arg` only for Darwin
        named, variadic = ("".join(text for _, text, kind in calls if kind == wanted) for wanted in (False, True))
        theirs = [compiled("callees", GLOBALS + named, False), compiled("variadic", GLOBALS + variadic, True)]
    else:
        theirs = [compiled("callees", callees, False)]
    pairs = [compiled("our-callers", callers, True), *theirs], [compiled("callers", callers, False), our_callees]
    return [run(folder, arch, [runtime, *objects]) for objects in pairs]


@needs("llc-22", "ld.lld-22", "qemu-riscv64", "qemu-aarch64")
@pytest.mark.parametrize(
    ("arch", "features", "abi", "scalars"),
    [
        ("riscv64", "+m,+f,+d", "lp64d", SCALARS),
        ("riscv64", "+m,+f,+d", "lp64f", SCALARS),
        ("riscv64", "+m,+e", "lp64e", SCALARS),
        ("aarch64", "+neon", "", SCALARS + VECTORS),
    ],
)
def test_either_side_of_a_call_agrees_with_llc(tmp_path, arch, features, abi, scalars):
    assert disagreements(tmp_path, arch, features, abi, 0, scalars, 6) == [0, 0]


def lowered(folder, arch, text, abi=""):
    done = translate(folder, module(arch, text, abi), "+d" * (arch == "riscv64"))
    assert done.exit_code == 0, done.stderr
    return done.stdout.partition("\nname:")[2]


@pytest.mark.parametrize(
    ("arch", "abi", "heading", "registers", "offsets"),
    [
        ("riscv64", "lp64d", "void @f(float, double, i32)", "f10_f f11_d x10", []),
        ("riscv64", "lp64f", "void @f(float, double, i32)", "f10_f x10 x11", []),
        ("riscv64", "lp64", "void @f(float, double, i32)", "x10 x11 x12", []),
        ("riscv64", "lp64", "fastcc void @f(float, i256)", "f10_f x10 x11 x12 x13", []),
        ("riscv64", "lp64d", "void @f(i256, i8)", "x10 x11", []),
        ("riscv64", "lp64d", "void @f([7 x i64], i128, i128)", "x10 x11 x12 x13 x14 x15 x16 x17", [0, 16, 24]),
        ("riscv64", "lp64d", "[3 x i64] @f(i8)", "x10 x11", []),
        ("aarch64", "", "void @f(ptr sret(i8), i8, i128, half, <2 x i8>)", "x8 w0 x2 x3 h0 d1", []),
        ("aarch64", "", "void @f([6 x double], [3 x float], float)", "d0 d1 d2 d3 d4 d5", [0, 4, 8, 16]),
        ("aarch64", "", "void @f(ptr byval([3 x i32]), ptr byval(i8))", "", [0, 16]),
    ],
)
def test_where_parameters_arrive(tmp_path, arch, abi, heading, registers, offsets):
    text = lowered(tmp_path, arch, f"define {heading} {{\n unreachable\n}}", abi)
    assert re.findall(r"= COPY \$(\w+)", text) == registers.split()
    assert [int(offset) for offset in re.findall(r"offset: (\d+)", text)] == offsets


@pytest.mark.parametrize("arch", LAYOUTS)
@pytest.mark.parametrize(
    ("own", "callee", "arguments", "jumps"),
    [
        ("", "declare", "i64 1", True),
        ("", "declare extern_weak", "i64 1", False),
        ("", "declare", "[9 x i64] zeroinitializer", False),
        ("[9 x i64] %a", "declare", "[9 x i64] zeroinitializer", True),
        ("ptr %a", "declare", "ptr byval(i64) %a", False),
    ],
)
def test_a_tail_call_jumps_only_if_the_frame_can_go(tmp_path, arch, own, callee, arguments, jumps):
    text = f"{callee} void @g({arguments.rpartition(' ')[0]})\n"
    text += f"define void @f({own}) {{\n tail call void @g({arguments})\n ret void\n}}"
    text = lowered(tmp_path, arch, text)
    assert bool(re.search("PseudoTAIL|TCRETURN", text)) == ("hasTailCall: true" in text) == jumps
    assert ("adjustsStack: true" in text) == ("hasCalls: true" in text) == (not jumps)
    assert "isImmutable" not in text


@pytest.mark.parametrize("arch", LAYOUTS)
def test_a_variadic_list_needs_nothing_beside_the_text(tmp_path, arch):
    text = lowered(tmp_path, arch, "define void @f(ptr %p, ...) {\n call void @llvm.va_start.p0(ptr %p)\n ret void\n}")
    assert "G_VASTART" not in text
    assert text.count("G_STORE") == {"riscv64": 7 + 1, "aarch64": 7 + 8 + 5}[arch]
    assert ("varArgsSaveSize: 64" in text) == (arch == "riscv64")


@pytest.mark.parametrize(
    ("system", "heading", "code", "named"),
    [
        ("apple-macosx", "void @f()", "", "Darwin"),
        ("pc-windows-msvc", "void @f()", "", "Windows"),
        ("linux", "preserve_mostcc void @f()", "", "preserve_mostcc"),
        ("linux", "void @f(ptr nest %p)", "", "nest"),
        ("linux", "void @f(<3 x i8> %v)", "", "3 elements"),
        ("linux", "void @f(ptr %p)", "call void @llvm.va_start.p0(ptr %p)", "not variadic"),
        ("linux", "void @f(ptr byval(i8) %p)", "musttail call void @f(ptr byval(i8) %p)", "musttail"),
    ],
)
def test_what_is_not_lowered_is_named(tmp_path, system, heading, code, named):
    done = translate(tmp_path, module("aarch64", f"define {heading} {{\n {code}\n ret void\n}}", system=system))
    assert done.exit_code != 0
    assert re.search(rf"in\.ll:\d+.*{named}", done.stderr, re.S)


def test_members_after_one_that_goes_by_reference_are_refused(tmp_path):
    assert "G_LOAD" in lowered(tmp_path, "riscv64", "define void @f({i8, i256} %a) {\n ret void\n}")
    done = translate(tmp_path, module("riscv64", "define void @f({i256, i8} %a) {\n ret void\n}"))
    assert "more than two words" in done.stderr
