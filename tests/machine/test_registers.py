import random

import pytest

from mirtool.machine import select_machine

TRIPLES = ["amdgcn--", "x86_64", "hexagon", "aarch64", "riscv64", "armv7a"]


def registers(triple, *rest):
    return select_machine(triple, *rest).registers


def test_overlap_and_parts():
    table = registers("x86_64")
    assert table.overlap("$rax", "$ah")
    assert not table.overlap("$al", "$ah")
    assert table.units("$noreg") == table.units("$nonsense") == frozenset()
    assert table.sub_register("$rax", "sub_32bit") == "$eax"
    assert table.sub_register("$al", "sub_32bit") is None
    assert [table.size(name) for name in ("$al", "$eax", "$rbp", "$xmm0")] == [8, 32, 64, 128]


def test_amdgpu_indices_and_classes():
    table = registers("amdgcn--", "gfx90a")
    assert table.sub_index("sub2_sub3")[:2] == (64, 64)
    assert table.compose("sub2_sub3", "sub1") == "sub3"
    assert table.compose("sub1", "sub2_sub3") is None
    assert table.sub_index_names[3] == "sub0"
    assert table.common_subclass("av_32", "vs_32") == "vgpr_32"
    assert table.common_subclass("sreg_32", "vgpr_32") is None
    assert table.subclass_with_sub_register("vreg_128", "sub0_sub1") == "vreg_128"
    assert table.subclass_with_sub_register("vreg_64", "sub3") is None
    assert table.subclass_with_sub_register("vreg_64", "nonsense") is None
    assert table.matching_super_class("av_64", "sub0", "vgpr_32") == "vreg_64"
    assert table.register_class("vs_32").files == {"sgpr", "vgpr"}
    assert "vgpr_32" in table.banks["vgpr"]


@pytest.mark.parametrize(
    ("triple", "stack", "frame", "reserved", "free"),
    [
        ("amdgcn--", "$sgpr32", "$sgpr33", "$exec", "$vgpr255"),
        ("x86_64", "$rsp", "$rbp", "$rip", "$rbp"),
        ("hexagon", "$r29", "$r30", "$r31", "$r0"),
        ("aarch64", "$sp", "$fp", "$xzr", "$fp"),
        ("riscv64", "$x2", "$x8", "$x0", "$x8"),
    ],
)
def test_roles(triple, stack, frame, reserved, free):
    table = registers(triple)
    assert (table.stack_pointer, table.frame_pointer) == (stack, frame)
    assert table.is_reserved(reserved)
    assert not table.is_reserved(free)


def test_masks_and_constants():
    table = registers("x86_64")
    assert "$ebx" in table.mask("csr_64")
    assert not table.mask_preserves("csr_64", "$rax")
    assert table.mask("nonsense") is None
    assert registers("riscv64").is_constant("$x0")
    assert not registers("riscv64").is_constant("$x2")


@pytest.mark.parametrize(("length", "bits"), [("64b", 512), ("128b", 1024)])
def test_class_sizes_follow_the_features(length, bits):
    assert registers("hexagon", "hexagonv68", f"+hvx,+hvx-length{length}").register_class("hvxvr").bits == bits


@pytest.mark.parametrize("triple", TRIPLES)
def test_class_relations_agree_with_the_members(triple):
    table = registers(triple)
    generator = random.Random(triple)
    for name in generator.sample(table.class_names(), 25):
        members = table.register_class(name).members
        for member in generator.sample(members, min(len(members), 2)):
            assert table.register_class(table.minimal_class(member)).contains(member)
            for index, part in table.sub_registers(member).items():
                assert table.units(part) <= table.units(member)
                part_class = table.minimal_class(part)
                if part_class and (whole := table.matching_super_class(name, index, part_class)):
                    first = table.register_class(whole).members[0]
                    assert table.is_subclass(whole, name)
                    assert table.register_class(part_class).contains(table.sub_register(first, index))
        for other in generator.sample(table.class_names(), 10):
            if common := table.common_subclass(name, other):
                assert table.is_subclass(common, name)
                assert set(table.register_class(common).members) <= set(members)
