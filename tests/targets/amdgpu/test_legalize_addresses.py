"""AMDGPU's expansions of addresses, preloaded inputs and buffer accesses."""

import re
import textwrap

import pytest
from support import body, function_text, interpret, llc, needs_llc, optimize, parse_function

from mirtool.checks.equivalence import compare
from mirtool.errors import MirError

KERNEL = """
tracksRegLiveness: true
machineFunctionInfo:
  isEntryFunction: true
  explicitKernArgSize: 12
  highBitsOf32BitAddress: 7
  argumentInfo:
    queuePtr: { reg: '$sgpr2_sgpr3' }
    kernargSegmentPtr: { reg: '$sgpr4_sgpr5' }
    workGroupIDY: { reg: '$sgpr6' }
    workItemIDX: { reg: '$vgpr0', mask: 1023 }
    workItemIDY: { reg: '$vgpr0', mask: 1047552 }
"""
MODULE = """
@far = external addrspace(1) global i32
@weak = extern_weak hidden addrspace(1) global i32
@"né ar" = internal addrspace(1) global i32 0
@table = external hidden addrspace(4) constant i32
@placed = internal addrspace(3) global i32 poison, !absolute_symbol !0
@unplaced = internal addrspace(3) global i32 poison
declare hidden void @callee()
define void @f() { ret void }
!0 = !{i32 16, i32 17}
"""


def returning(*lines, bits=64, header=KERNEL):
    register = "$vgpr8_vgpr9" if bits == 64 else "$vgpr8"
    return function_text([*lines, f"{register} = COPY %r", f"S_ENDPGM 0, implicit {register}"], header=header)


def legalized(text, cpu="gfx90a"):
    return optimize(text, "legalize", cpu=cpu)


def result(text, inputs, bits=64, cpu="gfx90a"):
    return (
        interpret(legalized(text, cpu), inputs, cpu=cpu).get("$vgpr8_vgpr9" if bits == 64 else "$vgpr8", bits).lane(0)
    )


def address_of(symbol, space, bits=64):
    module = f"--- |{textwrap.indent(MODULE, '  ')}...\n"
    return module + returning(f"%r:_(p{space}) = G_GLOBAL_VALUE {symbol}", bits=bits)


def intrinsic(name, type, bits, header=KERNEL):
    return returning(f"%r:_({type}) = G_INTRINSIC intrinsic(@llvm.amdgcn.{name})", bits=bits, header=header)


def cast(source, target):
    given = "$vgpr0_vgpr1" if source < 2 else "$vgpr0"
    lines = [f"liveins: {given}", f"%p:_(p{source}) = COPY {given}", f"%r:_(p{target}) = G_ADDRSPACE_CAST %p"]
    return returning(*lines, bits=64 if target < 2 else 32)


def buffer_copy(type, constant, family="raw"):
    descriptor = "p8" if "ptr" in family else "<4 x s32>"
    index = "%v, " * family.startswith("struct")
    call = f"G_INTRINSIC_W_SIDE_EFFECTS intrinsic(@llvm.amdgcn.{family}.buffer"
    return function_text(f"""
        liveins: $sgpr0_sgpr1_sgpr2_sgpr3, $sgpr4, $vgpr0
        %d:_({descriptor}) = COPY $sgpr0_sgpr1_sgpr2_sgpr3
        %s:_(s32) = COPY $sgpr4
        %v:_(s32) = COPY $vgpr0
        %k:_(s32) = G_CONSTANT i32 {constant}
        %o:_(s32) = G_ADD %v, %k
        %x:_({type}) = {call}.load), %d, {index}%o, %s, 0 :: (load ({type}), addrspace 8)
        {call}.store), %x, %d, {index}%k, %s, 0 :: (store ({type}), addrspace 8)
        S_ENDPGM 0
    """)


@pytest.mark.parametrize(
    ("symbol", "space", "relocation"),
    [
        ("@far", 1, "gotprel32"),
        ("@weak", 1, "gotprel32"),
        ('@"n\\C3\\A9 ar"', 1, "rel32"),
        ("@table", 4, "rel32"),
        ("@callee", 0, "rel32"),
        ("@f", 0, "gotprel32"),
    ],
)
def test_only_symbols_that_may_be_elsewhere_go_through_the_table(symbol, space, relocation):
    after = legalized(address_of(symbol, space))
    assert f"target-flags(amdgpu-{relocation}-lo) {symbol}" in after
    assert ("from got" in after) == (relocation == "gotprel32")


def test_local_memory_needs_a_fixed_address():
    assert result(address_of("@placed + 4", 3, 32), {}, 32) == 20
    with pytest.raises(MirError, match="G_GLOBAL_VALUE"):
        legalized(address_of("@unplaced", 3, 32))


@pytest.mark.parametrize("name", ["workitem.id.x", "workitem.id.y", "workgroup.id.y"])
def test_inputs_are_read_on_entry(name):
    before = intrinsic(name, "s32", 32).replace("    %r:", "    $vgpr0 = IMPLICIT_DEF\n    %r:")
    after = legalized(before)
    assert "COPY $" in body(after)[0]
    assert compare(*(parse_function(text, cpu="gfx90a") for text in (before, after))).kind in ("proved", "tested")


@pytest.mark.parametrize("entry", ["offset: 4", "reg: '$nothing'", "reg: '$vgpr0_vgpr1'", "reg: '$vgpr0', mask: 0"])
def test_an_input_needs_a_register_that_fits(entry):
    header = KERNEL.replace("reg: '$vgpr0', mask: 1023", entry)
    with pytest.raises(MirError, match="cannot legalize"):
        legalized(intrinsic("workitem.id.x", "s32", 32, header))


def test_gfx12_has_the_workgroup_in_a_trap_register():
    assert result(intrinsic("workgroup.id.z", "s32", 32), {"$ttmp7": 0x50003}, 32, "gfx1200") == 5


def test_implicit_arguments_follow_a_kernels_own():
    assert result(intrinsic("implicitarg.ptr", "p4", 64), {"$sgpr4": 0x1000, "$sgpr5": 0}) == 0x1010


@pytest.mark.parametrize(
    ("source", "target", "given", "expected"),
    [
        (0, 1, 5 << 32 | 8, 5 << 32 | 8),
        (0, 3, 5 << 32, 0),
        (0, 5, 0, 0xFFFF_FFFF),
        (3, 0, 0xFFFF_FFFF, 0),
        (6, 1, 8, 7 << 32 | 8),
    ],
)
def test_casts_keep_null(source, target, given, expected):
    inputs = {"$vgpr0": given % 2**32, "$vgpr1": given >> 32}
    assert result(cast(source, target), inputs, 64 if target < 2 else 32) == expected


@pytest.mark.parametrize(("space", "register"), [(3, "$src_shared_base"), (5, "$src_private_base")])
def test_a_flat_address_has_the_segments_aperture(space, register):
    aperture = result(returning(f"%r:_(s64) = COPY {register}"), {}) >> 32
    assert result(cast(space, 0), {"$vgpr0": 8}) == aperture << 32 | 8


def test_a_cast_between_segments_is_refused():
    with pytest.raises(MirError, match="G_ADDRSPACE_CAST"):
        legalized(cast(3, 5))


@pytest.mark.parametrize(
    ("type", "constant", "field"), [("s8", 4095, 4095), ("s16", 5000, 904), ("s32", 0, 0), ("<4 x s32>", 16, 16)]
)
def test_buffer_offsets_move_to_the_field(type, constant, field):
    before = buffer_copy(type, constant, "raw.ptr")
    after = legalized(before)
    assert after.count(f", {field}, 0, 0 ::") == 2
    old, new, wrong = (
        parse_function(t, cpu="gfx90a") for t in (before, after, after.replace(f" {field}, 0,", " 1, 0,"))
    )
    assert compare(old, new, proof_seconds=0).kind == "tested"
    assert compare(old, wrong, proof_seconds=0).kind == "differs"


def test_a_negative_buffer_offset_stays_in_the_register():
    assert legalized(buffer_copy("s32", -4)).count(", 0, 0, 0 ::") == 2


def test_an_indexed_buffer_access_keeps_its_index():
    """Nothing runs a structured access, so this reads the operands: descriptor, index, offsets, policy, `idxen`."""
    lines = [
        re.sub(r":_\(.*?\)|\(s32\)|\(<4 x s32>\)| ::.*", "", line)
        for line in body(legalized(buffer_copy("s32", 8, "struct")))
    ]
    (zero,) = (line.split()[0] for line in lines if line.endswith("G_CONSTANT i32 0"))
    assert [line for line in lines if "BUFFER" in line] == [
        "%x = G_AMDGPU_BUFFER_LOAD %d, %v, %v, %s, 8, 0, -1",
        f"G_AMDGPU_BUFFER_STORE %x, %d, %v, {zero}, %s, 8, 0, -1",
    ]


@needs_llc
@pytest.mark.parametrize("cpu", ["gfx803", "gfx90a", "gfx1200"])
def test_llc_selects_them(cpu):
    cases = [cast(0, 3), cast(3, 0), cast(5, 0), cast(1, 0), cast(6, 1), intrinsic("implicitarg.ptr", "p4", 64)]
    cases += [intrinsic("workgroup.id.y", "s32", 32), intrinsic("workitem.id.y", "s32", 32)]
    cases += [buffer_copy(type, 5000, "struct.ptr") for type in ("s8", "s16", "<2 x s16>", "s64", "p1", "<3 x s32>")]
    text = "".join(case.replace("name: f", f"name: f{index}") for index, case in enumerate(cases))
    selected = llc(legalized(text, cpu), "-run-pass=regbankselect,instruction-select", cpu=cpu)
    assert selected.count("\nselected:        true") == len(cases)
