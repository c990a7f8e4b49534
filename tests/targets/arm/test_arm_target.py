"""What Arm's tables give, and what its conditional instructions must keep passes and checks from doing."""

import pytest

from mirtool.checks.equivalence import compare
from mirtool.errors import MirError
from mirtool.machine import select_machine
from tests.support import body, function_text, interpret, optimize, parse_function

ARM = {"triple": "armv7a-linux-gnueabihf"}
AL = "14, $noreg"
RETURN = f"BX_RET {AL}, implicit $r0"


def text_of(*lines):
    return function_text(["liveins: $r0, $r1, $cpsr, $d0, $d1", *lines, RETURN])


@pytest.mark.parametrize(
    ("triple", "cpu", "expected"),
    [
        ("arm", "", set()),
        ("armv7-linux-gnueabihf", "generic", {"v7"}),
        ("thumbv7s-apple-ios", "", {"v7", "thumb-mode"}),
        ("thumbv8.1m.main-none-eabi", "", {"v7", "thumb-mode"}),
        ("arm", "cortex-a9", {"v7"}),
        ("thumbv7a", "arm1176jzf-s", {"thumb-mode"}),
    ],
)
def test_the_triple_and_the_cpu_give_the_features(triple, cpu, expected):
    machine = select_machine(triple, cpu)
    assert (machine.arch, machine.pointer_bits()) == ("arm", 32)
    assert machine.features & {"v7", "thumb-mode"} == expected


@pytest.mark.parametrize("triple", ["armeb", "armv7eb", "thumbebv7", "arm64_32"])
def test_other_byte_orders_and_widths_have_no_tables(triple):
    assert not select_machine(triple).has_tables


# Worked out from the Arm manual's descriptions, for d0 = (0x10, 0x11) and d1 = (0x20, 0x21), lowest lane first.
@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("$d0 = VMOVD $d1", (0x20, 0x21)),
        ("$s1 = VMOVS $s2", (0x10, 0x20)),
        ("$s0 = VMOVSR $r1", (7, 0x11)),
        ("$d0 = VORRd $d0, $d1", (0x30, 0x31)),
        ("$d0 = VSETLNi32 $d0, $r1, 1", (0x10, 7)),
        ("$d0 = VDUPLN32d $d1, 1", (0x21, 0x21)),
        ("$d0 = VEXTd32 $d0, $d1, 1", (0x11, 0x20)),
        ("$d0 = VEXTd32 $d1, $d0, 0", (0x20, 0x21)),
    ],
)
def test_moves_compute_what_the_manual_says(code, expected):
    text = text_of(f"{code}, {AL}", f"$r0 = VMOVRS $s0, {AL}", f"$r1 = VGETLNi32 $d0, 1, {AL}")
    run = interpret(text, {"$d0": 0x11_0000_0010, "$d1": 0x21_0000_0020, "$r1": 7}, **ARM)
    assert tuple(run.read(name).lanes[0] for name in ("$r0", "$r1")) == expected


@pytest.mark.parametrize("name", ["phi-elim", "two-address", "live-vars", "tail-dup", "bit-simplify", "fold"])
def test_passes_that_take_every_instruction_to_run_refuse(name):
    with pytest.raises(MirError, match="arm"):
        optimize(text_of(f"%0:gpr = MOVi 1, {AL}, $noreg", "$r0 = COPY %0"), name, **ARM)


def test_dce_keeps_the_length_of_an_it_block():
    dead = "dead $r1 = t2MOVi 1, 0, $cpsr, $noreg, implicit $itstate"
    assert body(optimize(text_of(dead), "dce", triple="thumbv7")) == [RETURN]
    block = text_of("t2IT 0, 8, implicit-def $itstate", dead)
    assert optimize(block, "dce", triple="thumbv7") == block


CALL = "BL_pred @g, {}, $cpsr, csr_aapcs, implicit-def $lr, implicit $sp, implicit-def $r0"
MAYBE = "$r0 = MOVi 2, 0, $cpsr, $noreg"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([f"$r0 = MOVi 1, {AL}, $noreg", MAYBE], [MAYBE]),
        (["$r0 = COPY $r1", "$r0 = VMOVRS $s0, 0, $cpsr"], ["$r0 = VMOVRS $s0, 0, $cpsr"]),
        ([CALL.format(0)], [CALL.format(1)]),
        (["BX_RET 0, $cpsr, implicit $r0", "$r0 = COPY $r1"], ["BX_RET 0, $cpsr, implicit $r0"]),
    ],
)
def test_equiv_does_not_take_a_conditional_instruction_to_run(before, after):
    functions = (parse_function(text_of(*lines), **ARM) for lines in (before, after))
    assert compare(*functions, proof_seconds=1).kind == "unchecked"


def test_equiv_sees_a_lost_return_address():
    before, after = (
        parse_function(text.replace("tracksReg", "frameInfo: { isCalleeSavedInfoValid: true }\ntracksReg"), **ARM)
        for text in (text_of(), text_of("$lr = COPY $r1"))
    )
    assert compare(before, after, proof_seconds=0).kind == "differs"
