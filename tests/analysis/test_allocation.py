"""Reserved registers, spill code and rematerialization, as the register allocator sees them."""

import re

import pytest
from support import function_text, llc, needs_llc, parse_function

from mirtool.analysis import allocation
from mirtool.errors import MirError
from mirtool.ir import Builder
from mirtool.passes.regalloc.homes import can_rematerialize
from mirtool.syntax import print_function

X86, AARCH64, RISCV = "x86_64-linux-gnu", "aarch64-linux-gnu", "riscv64-linux-gnu"
WIDEST_CLASS = {"x86": "gr64", "aarch64": "gpr64", "riscv": "gpr"}
VARYING = "{ id: 0, type: variable-sized, alignment: 1 }"
ALIGNED = "{ id: 1, size: 8, alignment: 64 }"


def frame_text(code="", attributes="nounwind", stack="", info="maxCallFrameSize: 0"):
    module = f"--- |\n  define void @f() #0 {{ ret void }}\n  attributes #0 = {{ {attributes} }}\n...\n"
    return module + function_text(code, header=f"tracksRegLiveness: true\nframeInfo: {{ {info} }}\nstack: [ {stack} ]")


# The triple, its features, the frame, and the registers that this takes from a plain function on Linux.
RESERVATIONS = [
    (X86, "", {}, ""),
    (X86, "", {"attributes": '"frame-pointer"="all"'}, "$rbp"),
    (X86, "", {"attributes": '"frame-pointer"="non-leaf"'}, "$rbp"),
    (X86, "", {"attributes": '"stackrealign"'}, "$rbp"),
    (X86, "", {"stack": VARYING}, "$rbp"),
    (X86, "", {"stack": ALIGNED}, "$rbp"),
    (X86, "", {"stack": ALIGNED, "attributes": '"no-realign-stack"'}, ""),
    (X86, "", {"stack": f"{VARYING}, {ALIGNED}"}, "$rbp $rbx"),
    (X86, "", {"info": "isFrameAddressTaken: true"}, "$rbp"),
    (X86, "", {"info": "hasStackMap: true"}, "$rbp"),
    (X86, "", {"info": "hasOpaqueSPAdjustment: true, maxAlignment: 32"}, "$rbp $rbx"),
    (AARCH64, "", {}, ""),
    (AARCH64, "", {"info": "hasCalls: false"}, "$fp"),
    (AARCH64, "", {"info": "maxCallFrameSize: 256"}, "$fp"),
    (AARCH64, "", {"attributes": '"frame-pointer"="non-leaf"'}, "$fp"),
    (AARCH64, "", {"attributes": "speculative_load_hardening"}, "$x16"),
    (AARCH64, "", {"stack": f"{VARYING}, {ALIGNED}"}, "$fp $x19"),
    (AARCH64, "+reserve-x9,+reserve-x20", {}, "$x9 $x20"),
    ("arm64-apple-macosx14", "", {}, "$fp $x18"),
    ("aarch64-pc-windows-msvc", "", {}, "$fp $x18"),
    ("aarch64-w64-mingw32", "", {}, "$fp $x18"),
    ("aarch64-linux-android30", "", {}, "$x18"),
    (RISCV, "", {}, ""),
    (RISCV, "", {"attributes": '"frame-pointer"="all"'}, "$x8"),
    (RISCV, "", {"stack": f"{VARYING}, {ALIGNED}"}, "$x8 $x9"),
    (RISCV, "+reserve-x5", {}, "$x5"),
]


def free_registers(text, **target):
    function = parse_function(text, **target)
    return allocation.allocation_order(function, WIDEST_CLASS[function.machine.arch])


def linux(triple):
    return {"x": X86, "a": AARCH64, "r": RISCV}[triple[0]]


@pytest.mark.parametrize(("triple", "features", "frame", "taken"), RESERVATIONS)
def test_the_function_and_the_platform_reserve_registers(triple, features, frame, taken):
    plain = free_registers(frame_text(), triple=linux(triple))
    left = free_registers(frame_text(**frame), triple=triple, features=features)
    assert set(plain) - set(left) == set(taken.split())


@needs_llc
@pytest.mark.parametrize(("triple", "features", "frame", "taken"), RESERVATIONS)
def test_llc_reserves_the_same_registers(triple, features, frame, taken):
    """Its verifier refuses `renamable` on a reserved register, and a read of any other that has no value."""
    target = {"triple": triple, "features": features}
    function = parse_function(frame_text(**frame), **target)
    table, units = function.machine.registers, allocation.reserved_units(function)
    members = table.register_class(WIDEST_CLASS[function.machine.arch]).members
    code = [f"KILL implicit {name}" for name in members if not units.isdisjoint(table.units(name))]
    code += [f"renamable {name} = IMPLICIT_DEF" for name in free_registers(frame_text(**frame), **target)]
    assert "IMPLICIT_DEF" in llc(frame_text(code, **frame), **target)


@pytest.mark.parametrize(
    ("register", "class_name", "feature"), [("$xmm16", "vr128x", "+avx512f"), ("$r16", "gr64", "+egpr")]
)
def test_registers_that_the_cpu_lacks_are_not_offered(register, class_name, feature):
    for features in ("", feature):
        function = parse_function(frame_text(), triple=X86, features=features)
        assert (register in allocation.allocation_order(function, class_name)) == bool(features)


def test_callee_saved_registers_come_last():
    assert set(free_registers(frame_text(), triple=X86)[-6:]) == {"$rbx", "$rbp", "$r12", "$r13", "$r14", "$r15"}


def spill_and_reload(function, class_name, register):
    slot = function.frame.new_object(*allocation.spill_slot(function.machine, class_name), "spill-slot")
    builder = Builder(function.blocks[0])
    builder.emit("IMPLICIT_DEF", register)
    store = allocation.store_to_slot(builder, register, class_name, slot, True)
    load = allocation.load_from_slot(builder, register, class_name, slot)
    assert allocation.slot_access(store) == (True, register, slot)
    assert allocation.slot_access(load) == (False, register, slot)
    return store


@needs_llc
@pytest.mark.parametrize(
    ("triple", "features", "expected"),
    [
        (X86, "", "movaps fstpt movq"),
        (X86, "+avx", "vmovups vmovsd"),
        (X86, "+avx512f", "vmovups kmovw vextractf32x4"),
        (X86, "+avx512fp16,+avx512vl,+avx512dq,+egpr", "vmovsh kmovq"),
        (AARCH64, "+sve,+sme2", "st1 stp addvl"),
        (RISCV, "+v,+d,+zfh", "vs8r.v vl1r.v fsh vlenb"),
    ],
)
def test_every_class_is_spilled_with_code_that_llc_compiles(triple, features, expected):
    function = parse_function(function_text(""), triple=triple, features=features)
    machine = function.machine
    for class_name in machine.registers.class_names():
        order = allocation.allocation_order(function, class_name)
        if order and allocation._spill_code(machine, class_name):
            spill_and_reload(function, class_name, order[-1])
    Builder(function.blocks[0]).emit({"x86": "RET64", "aarch64": "RET_ReallyLR", "riscv": "PseudoRET"}[machine.arch])
    assembly = llc(print_function(function), "-O0", "-start-after=regallocfast", triple=triple, features=features)
    assert set(expected.split()) <= set(re.findall(r"[\w.]+", assembly))


def test_a_wide_slot_does_not_realign_the_stack():
    function = parse_function(function_text(""), triple=X86, features="+avx")
    assert allocation.spill_slot(function.machine, "vr256") == (32, 16)
    assert spill_and_reload(function, "vr256", "$ymm0").opcode == "VMOVUPSYmr"
    slot = function.frame.new_object(32, 32)
    assert allocation.store_to_slot(Builder(function.blocks[0]), "$ymm0", "vr256", slot).opcode == "VMOVAPSYmr"


def test_a_high_byte_is_spilled_without_rex():
    assert spill_and_reload(parse_function(function_text(""), triple=X86), "gr8", "$ah").opcode == "MOV8mr_NOREX"


@pytest.mark.parametrize(
    ("triple", "class_name", "register"),
    [(X86, "tile", "$tmm0"), (X86, "control_reg", "$cr0"), (RISCV, "gprpair", "$x10_x11")],
)
def test_a_class_that_cannot_be_spilled_is_refused(triple, class_name, register):
    with pytest.raises(MirError, match=f"no instruction spills the class {class_name}"):
        spill_and_reload(parse_function(function_text(""), triple=triple), class_name, register)


def only_instruction(line, triple):
    return next(parse_function(frame_text(line, stack="{ id: 0, size: 16 }"), triple=triple).instructions())


@pytest.mark.parametrize(
    "line",
    [
        "$eax = MOV32rm %stack.0, 1, $noreg, 4, $noreg",
        "$eax = MOV32rm %stack.0, 1, $rcx, 0, $noreg",
        "$eax = MOV32rm $rsp, 1, $noreg, 0, $noreg",
        "$eax = MOV32rm %stack.0, 1, $noreg, 0, $noreg :: (volatile load (s32))",
        "$eax = MOVZX32rm8 %stack.0, 1, $noreg, 0, $noreg",
    ],
)
def test_other_accesses_are_not_reloads(line):
    assert allocation.slot_access(only_instruction(line, X86)) is None


@pytest.mark.parametrize(
    ("triple", "line", "expected"),
    [
        (X86, "%0:gr32 = MOV32ri 5", True),
        (X86, "%0:gr64 = MOV64ri @f", True),
        (X86, "%0:vr128 = V_SET0", True),
        (X86, "%0:gr64 = LEA64r %stack.0, 1, $noreg, 8, $noreg", True),
        (X86, "%0:gr64 = LEA64r $rip, 1, $noreg, @f, $noreg", True),
        (X86, "%0:gr64 = LEA64r $rip, 1, $noreg, 8, $noreg", False),
        (X86, "%0:gr64 = LEA64r $rsp, 1, $noreg, 8, $noreg", False),
        (X86, "%0:gr32 = MOV32r0 implicit-def dead $eflags", False),
        (X86, "%0:gr32 = MOV32rm %stack.0, 1, $noreg, 0, $noreg", False),
        (X86, "undef %0.sub_32bit:gr64 = MOV32ri 5", False),
        (X86, "%0:gr64 = MOV64rm $rip, 1, $noreg, @f, $noreg :: (load (s64) from got)", True),
        (X86, "%0:gr64 = MOV64rm $rip, 1, $noreg, @f, $noreg :: (load (s64) from @f)", False),
        (X86, "%0:gr64 = MOV64rm $rax, 1, $noreg, 0, $noreg :: (load (s64) from constant-pool)", False),
        (AARCH64, "%0:gpr32 = COPY $wzr", True),
        (AARCH64, "%0:gpr32 = COPY $w0", False),
        (AARCH64, "%0:gpr32 = MOVi32imm 5", True),
        (AARCH64, "%0:gpr64sp = ADDXri %stack.0, 0, 0", True),
        (AARCH64, "%0:gpr64sp = ADDXri $x0, 0, 0", False),
        (RISCV, "%0:gpr = ADDI $x0, 5", True),
        (RISCV, "%0:gpr = LUI 5", True),
        (RISCV, "%0:gpr = AUIPC 5", False),
        (RISCV, "%0:gpr = ADDI $x10, 5", False),
    ],
)
def test_rematerialization(triple, line, expected):
    assert can_rematerialize(only_instruction(line, triple)) == expected


@pytest.mark.parametrize("length", ["%0", "4"])
def test_a_vector_length_in_a_virtual_register_is_refused(length):
    code = ["%0:gprnox0 = IMPLICIT_DEF", f"%1:vr = PseudoVID_V_M1 undef $noreg, {length}, 5, 0"]
    function = parse_function(function_text(code), triple=RISCV, features="+v")
    if length == "4":
        assert "$v8" in allocation.allocation_order(function, "vr")
    else:
        with pytest.raises(MirError, match="riscv-insert-vsetvli"):
            allocation.allocation_order(function, "vr")


@pytest.mark.parametrize("alignment", [8, 16])
def test_a_stack_with_less_alignment_keeps_the_frame_pointer(alignment):
    flag = f'  !llvm.module.flags = !{{!0}}\n  !0 = !{{i32 1, !"override-stack-alignment", i32 {alignment}}}\n...\n'
    text = frame_text().replace("...\n", flag, 1)
    assert ("$rbp" in free_registers(text, triple=X86)) == (alignment == 16)
