import itertools
import random
import re

import pytest
from support import body, function_text, interpret, llc, needs_llc, optimize, parse_function

from mirtool.errors import MirError
from mirtool.ir import Property
from mirtool.targets.x86.instructions import commutes

X86 = {"triple": "x86_64-linux-gnu"}
GPU = {"cpu": "gfx900"}
FLAGS = "implicit-def dead $eflags"
MODE = "implicit $mode, implicit $exec"


def program(lines, kind="gr32", keep="%0"):
    """%0 to %2 are made first, and `keep` is read last."""
    made = [f"%{number}:{kind} = IMPLICIT_DEF" for number in range(3)]
    uses = ", ".join(f"implicit {name}" for name in keep.split())
    return function_text([*made, *lines, f"KILL {uses}"])


def lowered(lines, kind="gr32", keep="%0", passes="two-address", target=X86):
    text = optimize(program(lines, kind, keep), passes, **target)
    assert parse_function(text, **target).has(Property.TWO_ADDRESS)
    return [re.sub(rf":\w+|, {re.escape(FLAGS)}|, {re.escape(MODE)}", "", line) for line in body(text)[3:-1]]


def test_a_tie_costs_one_copy():
    assert lowered([f"%3:gr32 = SUB32rr killed %1, %0, {FLAGS}"]) == ["%3 = COPY killed %1", "%3 = SUB32rr %3, %0"]


def test_a_source_that_is_read_twice_ends_at_the_copy():
    assert lowered([f"%3:gr32 = IMUL32rr %1, %1, {FLAGS}"]) == ["%3 = COPY %1", "%3 = IMUL32rr %3, %3"]


def test_an_undefined_source_needs_no_copy():
    assert lowered([f"%3:gr32 = SUB32rr undef %1, %0, {FLAGS}"]) == ["%3 = SUB32rr undef %3, %0"]


def test_undefined_reads_of_one_register_stay_together():
    assert lowered([f"%3:gr32 = SUB32rr undef %1, undef %1, {FLAGS}"]) == ["%3 = SUB32rr undef %3, undef %3"]
    assert lowered([f"%3:gr32 = SUB32rr undef %1, undef %2, {FLAGS}"]) == ["%3 = SUB32rr undef %3, undef %2"]


def test_undefined_reads_that_cannot_share_the_result_get_a_value():
    code = lowered([f"early-clobber %3:gr32 = SUB32rr undef %1, undef %1, {FLAGS}"])
    assert code == ["%4 = IMPLICIT_DEF", "%3 = COPY %4", "early-clobber %3 = SUB32rr %3, %4"]


@pytest.mark.parametrize(
    ("triple", "line"),
    [
        ("x86_64", f"%z:gr64 = XOR64rr undef %u:gr64, undef %u, {FLAGS}"),
        ("x86_64", f"%z:gr64 = XOR64rr undef %z, undef %z, {FLAGS}"),
        ("x86_64", f"%z:gr32 = SUB32rr undef %u.sub_32bit:gr64, undef %u.sub_32bit, {FLAGS}"),
        ("x86_64", "%z:vr128 = PCMPEQDrr undef %u:vr128, undef %u"),
        ("aarch64", "%z:fpr128 = BSLv16i8 undef %u:fpr128, undef %u, undef %u"),
        ("aarch64", "%z:gpr64 = EORXrr undef %u:gpr64, undef %u"),
        ("riscv64", "%z:gpr = XOR undef %u:gpr, undef %u"),
    ],
)
def test_undefined_reads_of_one_register_are_allocated_together(triple, line):
    kind = re.search(r"%z:(\w+)", line)[1]
    busy = f"%a:{kind} = IMPLICIT_DEF"  # so that the result is not the first register
    text = function_text([busy, "KILL implicit-def %a", line, "KILL implicit %z, implicit %a"])
    (allocated,) = [one for one in body(optimize(text, "regalloc-fast", triple=triple)) if "undef" in one]
    read = re.findall(r"undef (?:renamable )?(\$\w+)", allocated)
    assert len(read) == line.count("undef") and len(set(read)) == 1


def test_a_part_of_a_register_is_copied():
    assert lowered([f"%3:gr32 = NEG32r %0.sub_32bit, {FLAGS}"], "gr64") == ["%3 = COPY %0.sub_32bit", "%3 = NEG32r %3"]


def test_a_result_that_is_also_a_source_is_saved_first():
    expected = ["%3 = COPY %0", "%0 = COPY %1", "%0 = SUB32rr %0, %3"]
    assert lowered([f"%0 = SUB32rr %1, %0, {FLAGS}"]) == expected


@pytest.mark.parametrize(("clobber", "other"), [("", "%3"), ("early-clobber ", "%0")])
def test_inline_assembly_reads_no_early_clobber(clobber, other):
    line = f'INLINEASM &"", 0, 10, def {clobber}%3:gr32, 2147483657, %0(tied-def 3), 9, %0'
    copy, assembly = lowered([line])
    assert copy == "%3 = COPY %0"
    assert assembly.endswith(f"%3(tied-def 3), 9, {other}")


def test_a_bundle_gets_its_copy_before_it():
    lines = ["BUNDLE implicit-def %3:gr32, implicit %0 {", "  %3:gr32 = NOT32r %0", "}"]
    text = optimize(program(lines).replace("%3:gr32 = NOT", "%3 = NOT"), "two-address", **X86)
    assert [re.sub(r":\w+", "", line) for line in body(text)[3:-1]] == [
        "%3 = COPY %0",
        "BUNDLE implicit-def %3, implicit %0, implicit %3 {",
        "%3 = NOT32r %3",
    ]


def test_a_tie_to_a_value_of_the_same_bundle_is_refused():
    lines = ["BUNDLE {", "  %3:gr32 = MOV32ri 1", "  %4:gr32 = NOT32r internal %3", "}"]
    with pytest.raises(MirError, match="inside a bundle"):
        lowered(lines)


def test_the_source_that_dies_takes_the_tied_place():
    line = [f"%3:gr32 = AND32rr %0, %1, {FLAGS}"]
    assert lowered(line) == ["%3 = COPY %1", "%3 = AND32rr %3, %0"]
    assert lowered(line, keep="%1") == ["%3 = COPY %0", "%3 = AND32rr %3, %1"]
    assert lowered(line, passes="two-address<no-commute>")[0] == "%3 = COPY %0"


def test_a_conditional_move_commutes_with_the_opposite_condition():
    assert lowered(["%3:gr32 = CMOV32rr %0, %1, 4, implicit undef $eflags"])[1].startswith("%3 = CMOV32rr %3, %0, 5")


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("gr32", f"SUB32rr %0, %1, {FLAGS}"),
        ("gr32", f"SHLD32rri8 %0, %1, 0, {FLAGS}"),
        ("gr32", f"SHLD32rri8_EVEX %0, %1, 3, {FLAGS}"),
        ("vr128", "CMPPSrri %0, %1, 1, implicit $mxcsr"),
        ("vr128", "MAXPSrr %0, %1, implicit $mxcsr"),
        ("vr128", "ADDSSrr_Int %0, %1, implicit $mxcsr"),
    ],
)
def test_sources_whose_order_matters_stay(kind, line):
    assert lowered([f"%3:{kind} = {line}"], kind)[0] == "%3 = COPY %0"


def exchanges(line, kind):
    return commutes(list(parse_function(program([line], kind), **X86).instructions())[3])


def test_ternary_logic_keeps_its_truth_table():
    def outputs(operands):
        a, b, c = (int(operand.name[1]) for operand in operands[1:4])
        rows = itertools.product((0, 1), repeat=3)
        return [operands[4].value >> (row[a] * 4 + row[b] * 2 + row[c]) & 1 for row in rows]

    for table in range(-128, 256, 5):
        found = exchanges(f"%3:vr512 = VPTERNLOGDZrri %0, %1, %2, {table}", "vr512")
        assert [outputs(each.operands) for each in found] == [[table >> row & 1 for row in range(8)]] * 2


@pytest.mark.parametrize("order", ["132", "213", "231"])
def test_a_fused_multiply_add_keeps_its_addend(order):
    found = exchanges(f"%3:vr128 = VFMADD{order}PSr %0, %1, %2, implicit $mxcsr", "vr128")
    assert [each.operands[int(each.opcode[8])].name for each in found] == [f"%{int(order[2]) - 1}"] * 2


def test_a_loop_keeps_its_sum_in_one_register():
    code = f"""
        bb.0:
          %0:gr32 = MOV32ri 0
        bb.1:
          %1:gr32 = PHI %0, %bb.0, %3, %bb.1
          %2:gr32 = MOV32ri 7
          %3:gr32 = XOR32rr %2, %1, {FLAGS}
          JMP_1 %bb.1
    """
    assert "%3:gr32 = COPY %1" in body(optimize(function_text(code), "two-address", **X86))


@pytest.mark.parametrize(
    ("line", "address"),
    [
        ("ADD64rr %0, %1", "%0, 1, %1, 0"),
        ("ADD64ri32 %0, -9", "%0, 1, $noreg, -9"),
        ("SUB64ri32 %0, 9", "%0, 1, $noreg, -9"),
        ("DEC64r %0", "%0, 1, $noreg, -1"),
        ("SHL64ri %0, 3", "$noreg, 8, %0, 0"),
    ],
)
def test_lea_spares_a_source_that_lives_on(line, address):
    assert lowered([f"%3:gr64 = {line}, {FLAGS}"], "gr64", "%0 %1") == [f"%3 = LEA64r {address}, $noreg"]
    assert "COPY" in lowered([f"%3:gr64 = {line}, {FLAGS}"], "gr64", "%3")[0]
    assert "COPY" in lowered([f"%3:gr64 = {line}, implicit-def $eflags"], "gr64", "%0 %1")[0]


@pytest.mark.parametrize("line", ["SHL64ri %0, 4", "SHL64ri %0, 0", "SUB64ri32 %0, -2147483648", "SUB64rr %0, %1"])
def test_what_no_address_can_say_is_copied(line):
    assert lowered([f"%3:gr64 = {line}, {FLAGS}"], "gr64", "%0 %1")[0] == "%3 = COPY %0"


def test_a_32_bit_lea_reads_wide_registers():
    expected = ["undef %4.sub_32bit = COPY %0", "%3 = LEA64_32r %4, 1, $noreg, 1, $noreg"]
    assert lowered([f"%3:gr32 = INC32r %0, {FLAGS}"]) == expected


def test_mac_becomes_mad_unless_the_addend_dies_or_a_literal_is_in_the_way():
    def first(factor, keep):
        return lowered([f"%3:vgpr_32 = V_MAC_F32_e32 {factor}, %2, %0, {MODE}"], "vgpr_32", keep, target=GPU)[0]

    assert first("%1", "%0") == "%3 = V_MAD_F32_e64 0, %1, 0, %2, 0, %0, 0, 0"
    assert first("%1", "%3") == first("1078530011", "%0") == "%3 = COPY %0"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "REG_SEQUENCE killed %1, %subreg.sub0, %1, %subreg.sub1",
            ["undef %3.sub0 = COPY %1", "%3.sub1 = COPY killed %1"],
        ),
        ("REG_SEQUENCE undef %1, %subreg.sub0, %0, %subreg.sub1", ["undef %3.sub1 = COPY %0"]),
        ("REG_SEQUENCE undef %1, %subreg.sub0, undef %0, %subreg.sub1", ["%3 = IMPLICIT_DEF"]),
        ("INSERT_SUBREG undef %4:vreg_64, %0, %subreg.sub1", ["undef %3.sub1 = COPY %0"]),
    ],
)
def test_tuples_are_written_part_by_part(line, expected):
    assert lowered([f"%3:vreg_64 = {line}"], "vgpr_32", target=GPU) == expected


def test_a_read_of_a_part_that_nothing_wrote_is_undefined():
    lines = ["%3:vreg_64 = REG_SEQUENCE %0, %subreg.sub0, undef %1, %subreg.sub1", "KILL %3.sub0, %3.sub1"]
    assert lowered(lines, "vgpr_32", target=GPU)[1] == "KILL %3.sub0, undef %3.sub1"


@pytest.mark.parametrize("operands", ["%0", "%0, %1", "%0, %subreg.sub7", "3, %subreg.sub0"])
def test_a_malformed_sequence_is_a_located_error(operands):
    with pytest.raises(MirError) as caught:
        lowered([f"%3:vreg_64 = REG_SEQUENCE {operands}"], "vgpr_32", target=GPU)
    assert caught.value.line


def random_program(rng):
    """Out of SSA form, so that results are often sources too."""
    lines = ["liveins: $vgpr0, $vgpr1, $vgpr2", *(f"%{n}:vgpr_32 = COPY $vgpr{n}" for n in range(3))]
    lines.append("%3:vreg_64 = REG_SEQUENCE %0, %subreg.sub0, %1, %subreg.sub1")
    for _ in range(8):
        a, b, c, d = (rng.choice(["%0", "%1", "%2", "%3.sub0", "%3.sub1"]) for _ in range(4))
        choices = [
            f"{a} = V_MAC_F32_e32 {b}, {c}, {d}, {MODE}",
            f"%3 = REG_SEQUENCE {a}, %subreg.sub0, {b}, %subreg.sub1",
            f"%3 = INSERT_SUBREG %3, {a}, %subreg.sub{rng.randrange(2)}",
        ]
        lines.append(rng.choices(choices, [3, 1, 1])[0])
    lines += [*(f"$vgpr{n} = COPY %{n}" for n in range(3)), "$vgpr4_vgpr5 = COPY %3"]
    lines.append("SI_RETURN implicit $vgpr0, implicit $vgpr1, implicit $vgpr2, implicit $vgpr4_vgpr5")
    return function_text(lines)


@pytest.mark.parametrize("passes", ["two-address", "two-address<no-three-address>"])
def test_random_programs_keep_their_results(passes):
    inputs = {"$vgpr0": 0x3F000000, "$vgpr1": 0xBF400000, "$vgpr2": 0x3E900000}
    for seed in range(40):
        text = random_program(random.Random(seed))
        result = optimize(text, passes, **GPU)
        assert parse_function(result, **GPU).has(Property.TWO_ADDRESS)
        runs = [interpret(version, inputs, **GPU) for version in (text, result)]
        before, after = ([run.get(f"$vgpr{n}", 32).lanes for n in (0, 1, 2, 4, 5)] for run in runs)
        assert before == after, seed


def test_an_unknown_opcode_is_refused_if_it_may_have_an_open_tie():
    with pytest.raises(MirError, match="NEWER32r"):
        lowered(["%3:gr32 = NEWER32r %0"])
    assert lowered(["%3:gr32 = NEWER32i 5", "%0 = NEWER32r %0"]) == ["%3 = NEWER32i 5", "%0 = NEWER32r %0"]


@pytest.mark.parametrize("flag", ["", "undef "])
def test_an_unknown_opcode_updates_its_register_in_place(flag):
    lines = ["liveins: $edi", "%0:gr32 = COPY $edi", f"%0 = NEWER32r {flag}%0", "$esi = COPY %0", "RET 0, $esi"]
    (line,) = (one for one in body(optimize(function_text(lines), "regalloc-fast", **X86)) if "NEWER" in one)
    written, read = re.findall(r"\$\w+", line)
    assert written == read


@needs_llc
def test_llc_resumes_after_the_pass():
    code = f"""
        liveins: $edi, $esi
        %0:gr32 = COPY $edi
        %1:gr32 = COPY $esi
        %2:gr32 = ADD32rr %0, %1, {FLAGS}
        %3:gr32 = IMUL32rr %0, %2, {FLAGS}
        %4:gr32 = SUB32rr %3, %0, {FLAGS}
        $eax = COPY %4
        RET 0, $eax
    """
    assembly = llc(optimize(function_text(code), "two-address", **X86), "-start-after=twoaddressinstruction", **X86)
    assert "leal" in assembly and "movl" not in assembly
