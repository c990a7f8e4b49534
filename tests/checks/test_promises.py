import random
import re
import subprocess

import pytest
from support import function_text, needs_llc, parse_function

from mirtool.checks.equivalence import promises
from mirtool.checks.equivalence.promises import Promise
from mirtool.semantics.value import ones, signed
from mirtool.targets.amdgpu.checks import CHECKS

AMDGPU = "amdgcn-amd-amdhsa"


def with_module(module, triple="x86_64", code="", header=""):
    indented = "".join(f"  {line}\n" for line in module.split("\n"))
    return parse_function(f"--- |\n{indented}...\n" + function_text(code, header=header), triple=triple)


def arguments(signature, triple):
    return promises.argument_promises(with_module(f"define {signature} {{ unreachable }}", triple))


@needs_llc
@pytest.mark.parametrize(
    "triple", ["x86_64", "x86_64-windows", "aarch64", "arm64-apple-macos", "riscv64", "hexagon", AMDGPU]
)
def test_llc_reads_each_parameter_from_the_promised_registers(triple):
    chance, module, last = random.Random(triple), "!llvm.module.flags = !{!0}\n", {}
    abi = "lp64d" if triple == "riscv64" else ""
    module = module + f'!0 = !{{i32 1, !"target-abi", !"{abi}"}}\n' if abi else ""
    for n in range(40):
        types = chance.choices(["i8", "i32", "i64", "ptr", "float", "double"] * 3 + ["i128", "<4 x i32>"], k=n % 8)
        result = chance.choice(["void", "i32", "i64", "double", "i128", "{ i32, i32 }", "[40 x i64]"])
        listed = ", ".join([*types, "i32 range(i32 0, 77) %last"])
        module += f"define {result} @f{n}({listed}) {{\n store volatile i32 %last, ptr null\n unreachable\n}}\n"
    flags = [f"-mtriple={triple}", "-stop-after=dead-mi-elimination", "-o", "-"] + ["-mattr=+d"] * (abi == "lp64d")
    text = subprocess.run(["llc-22", *flags], input=module, capture_output=True, text=True, check=True).stdout
    head, *documents = text.split("\n---\n")
    for document in documents:
        function = parse_function(f"{head}\n---\n{document}")
        for promise in promises.argument_promises(function):
            if promise.ranges:
                read = re.findall(r"= COPY (\$\w+)", document)
                last[function.name] = any(function.machine.registers.overlap(each, *promise.registers) for each in read)
    assert len(last) > 8 and all(last.values())


@pytest.mark.parametrize(
    ("triple", "register", "width"),
    [
        ("x86_64", "$rdi", 32),
        ("x86_64-windows", "$rcx", 0),
        ("aarch64", "$x0", 32),
        ("riscv64", "$x10", 64),
        ("hexagon", "$r0", 32),
        (AMDGPU, "$vgpr0", 32),
    ],
)
def test_extension(triple, register, width):
    assert arguments("void @f(i8 signext)", triple) == [Promise((register,), 8, extended_bits=width, is_signed=True)]


@pytest.mark.parametrize(
    "signature",
    ["ghccc void @f(i8 zeroext)", "[9 x i64] @f(i8 zeroext)", "void @f(ptr byval(i64), i8)", "void @f({ i8 }, i8)"],
)
def test_nothing_is_promised_where_the_registers_are_uncertain(signature):
    assert arguments(signature, "x86_64") == []


def test_a_pointer_in_two_registers():
    (found,) = arguments("void @f(ptr noalias nonnull align 16 dereferenceable(32))", AMDGPU)
    assert found.registers == ("$vgpr0", "$vgpr1")
    assert (found.noalias, found.nonnull, found.align, found.dereferenceable) == (True, True, 16, 32)


def test_a_callees_result():
    module = "declare zeroext range(i8 1, -3) i8 @g()"
    assert promises.result_promise(with_module(module), "g") == Promise(("$rax",), 8, ranges=((1, 253),))
    assert promises.result_promise(with_module(module, "aarch64"), "g").extended_bits == 32


@pytest.mark.parametrize(
    ("attributes", "effects"),
    [
        ("", (True, True)),
        ("readnone", (False, False)),
        ("readonly argmemonly", (True, False)),
        ("memory(read, argmem: readwrite)", (True, True)),
        ("memory(write)", (False, True)),
    ],
)
def test_a_callees_effects(attributes, effects):
    assert promises.callee_effects(with_module(f"declare void @g() {attributes}"), "g")[:2] == effects


def test_the_range_of_a_load():
    function = with_module(
        "!4 = !{i8 -2, i8 2, i8 5, i8 6}", code="%0:_(s8) = G_LOAD undef %1:_(p0) :: (load (s8), !range !4)"
    )
    (access,) = next(function.instructions()).memory
    assert promises.loaded_promise(function, access) == Promise((), 8, ranges=((254, 2), (5, 6)))


def test_workitem_ids():
    header = "machineFunctionInfo:\n  argumentInfo:\n    workItemIDY: { reg: '$vgpr0', mask: 1047552 }"
    for tail, limit in [('"amdgpu-flat-work-group-size"="1,256"', 256), ("!reqd_work_group_size !0", 4)]:
        module = f"define amdgpu_kernel void @f() {tail} {{ ret void }}\n!0 = !{{i32 8, i32 4, i32 1}}"
        found = CHECKS.entry_promises(with_module(module, AMDGPU, header=header))
        assert found == [Promise(("$vgpr0",), 10, 10, ranges=((0, limit),))]


@pytest.mark.parametrize(
    "promise",
    [
        Promise((), 4, extended_bits=8, is_signed=True, ranges=((14, 3),)),
        Promise((), 1, extended_bits=8),
        Promise((), 8, nonnull=True, align=4),
        Promise((), 4, 3, ranges=((1, 2), (7, 9))),
    ],
)
def test_a_number_is_left_alone_exactly_if_it_keeps_the_promise(promise):
    def holds(number):
        value = number >> promise.low & ones(promise.bits)
        extended = signed(value, promise.bits) if promise.is_signed else value
        offsets = [
            ((value - start) & ones(promise.bits), (end - start) & ones(promise.bits)) for start, end in promise.ranges
        ]
        return (
            value % promise.align == 0
            and (value != 0 or not promise.nonnull)
            and (not offsets or any(offset < length for offset, length in offsets))
            and (number >> promise.low ^ extended) & ones(promise.extended_bits) == 0
        )

    for number in range(1024):
        assert holds(promise.keep(number))
        assert holds(number) == (promise.keep(number) == number)
