"""The checker of register allocations, and the allocator's map."""

import json
from contextlib import suppress
from random import Random

import pytest

from mirtool.checks.allocation import NotComparableError, WrongAllocationError, check_allocation
from mirtool.checks.equivalence import compare
from tests.support import cli, function_text, llc, needs_llc, optimize, parse_function

X86 = "x86_64-linux-gnu"
SLOTS = """
tracksRegLiveness: true
stack:
  - { id: 0, type: spill-slot, size: 4, alignment: 4 }
  - { id: 1, type: spill-slot, size: 4, alignment: 4 }
"""
BEFORE = """
bb.0:
  liveins: $edi, $esi
  %0:gr32 = COPY $edi
  %1:gr32 = COPY $esi
  %2:gr32 = MOV32ri 7
bb.1:
  successors: %bb.1, %bb.2
  CALL64pcrel32 &g, csr_64, implicit $rsp, implicit $ssp
  %0:gr32 = SUB32rr %0, %1, implicit-def $eflags
  JCC_1 %bb.1, 5, implicit $eflags
bb.2:
  early-clobber %3:gr32 = MOVZX32rr8 %1.sub_8bit
  CMP32rr %3, %2, implicit-def $eflags
  $eax = COPY %0
  RET 0, $eax
"""
AFTER = """
bb.0:
  liveins: $edi, $esi
  MOV32mr %stack.0, 1, $noreg, 0, $noreg, $edi
  $ebx = COPY $esi
bb.1:
  successors: %bb.1, %bb.2
  liveins: $ebx
  CALL64pcrel32 &g, csr_64, implicit $rsp, implicit $ssp
  $eax = MOV32rm %stack.0, 1, $noreg, 0, $noreg
  $eax = SUB32rr $eax, $ebx, implicit-def $eflags
  MOV32mr %stack.0, 1, $noreg, 0, $noreg, $eax
  JCC_1 %bb.1, 5, implicit $eflags
bb.2:
  liveins: $eax, $ebx
  early-clobber $ecx = MOVZX32rr8 $bl
  $edx = MOV32ri 7
  CMP32rr $ecx, $edx, implicit-def $eflags
  RET 0, $eax
"""
SPILL = "MOV32mr %stack.0, 1, $noreg, 0, $noreg, $eax"
FAULTS = {
    "wrong register": [("$eax, $ebx", "$eax, $r12d")],
    "spill dropped in the loop": [(SPILL, "")],
    "spill too narrow": [(SPILL, "MOV16mr %stack.0, 1, $noreg, 0, $noreg, $ax")],
    "wrong slot": [("MOV32rm %stack.0", "MOV32rm %stack.1")],
    "clobbered by the call": [("$ebx", "$r8d"), ("$bl", "$r8b")],
    "wrong constant": [("ri 7", "ri 8")],
    "wrong part": [("$bl", "$bh")],
    "part overwritten": [("  RET", "  $ah = MOV8ri 0\n  RET")],
    "flags clobbered": [("  JCC", "  $edx = MOV32r0 implicit-def $eflags\n  JCC")],
    "implicit definition": [("ri 7", "ri 7, implicit-def $eax")],
    "tie": [("$eax = SUB", "$ecx = SUB"), (SPILL, "$eax = COPY $ecx\n  " + SPILL)],
    "early clobber": [("$ecx", "$ebx")],
    "class": [("$ecx", "$rcx")],
    "reserved": [("$ecx", "$esp")],
}


def sides(edits=()):
    after = AFTER
    for old, new in edits:
        assert old in after
        after = after.replace(old, new)
    texts = function_text(BEFORE), function_text(after, header=SLOTS)
    return [parse_function(text, triple=X86) for text in texts]


def test_a_right_allocation_is_proved():
    assert compare(*sides()).kind == "proved"


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_allocation_is_rejected(fault):
    with pytest.raises(WrongAllocationError):
        check_allocation(*sides(FAULTS[fault]))


def test_a_fault_that_no_run_shows_is_a_difference():
    verdict = compare(*sides(FAULTS["early clobber"]), proof_seconds=0)
    assert verdict.kind == "differs"


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("wrong register", r"SUB32rr .* expects %1 in \$r12d, but it arrives in \$esi"),
        ("spill dropped in the loop", r"expects %0 in \$eax, but SUB32rr \(instruction 3 of bb.1\) puts it in \$eax"),
        ("clobbered by the call", r"%1\S* in \$r8., but it arrives in \$esi, .* holds what CALL64pcrel32"),
        ("part overwritten", r"RET .* expects %0 in \$eax, .* `MOV8ri 0`"),
        ("wrong constant", r"%2 in \$edx, .* `MOV32ri 7`, .* `MOV32ri 8`"),
        ("early clobber", r"writes %3 to \$ebx before it reads %1 from \$bl"),
    ],
)
def test_a_fault_names_the_value_and_both_places(fault, message):
    with pytest.raises(WrongAllocationError, match=message):
        check_allocation(*sides(FAULTS[fault]))


def outcome(before, after, triple=X86):
    """Each side is one block, with `;` between its instructions."""
    liveins = {X86: "$edi, $esi", "aarch64": "$x0", "riscv64": "$x10"}[triple]
    texts = (
        function_text(["bb.0:", f"liveins: {liveins}", *code.split("; ")], header=header)
        for code, header in ((before, "tracksRegLiveness: true"), (after, SLOTS))
    )
    return judged(*(parse_function(text, triple=triple) for text in texts))


def judged(before, after):
    try:
        check_allocation(before, after)
    except (NotComparableError, WrongAllocationError) as error:
        return "wrong" if isinstance(error, WrongAllocationError) else "unsure"
    return "right"


FLAGS = "implicit-def dead $eflags"
ARGUMENTS = "%0:gr32 = COPY $edi; %1:gr32 = COPY $esi"


@pytest.mark.parametrize(
    ("start", "old", "new", "expected"),
    [
        ("", "undef %0:gr32, undef %0", "undef $eax, undef $eax", "right"),
        ("", "undef %0:gr32, undef %0", "undef $eax, undef $ecx", "wrong"),
        ("", "undef %0:gr32, undef %1:gr32", "undef $eax, undef $ecx", "right"),
        ("", "undef %0:gr32, undef %0", "$eax, $edi", "unsure"),
        ("%0:gr32 = IMPLICIT_DEF; ", "%0, %0", "$eax, $eax", "right"),
        ("%0:gr32 = IMPLICIT_DEF; ", "%0, %0", "$eax, $edi", "unsure"),
    ],
)
def test_two_reads_of_an_undefined_register_are_one_value(start, old, new, expected):
    assert outcome(f"{start}%2:gr32 = XOR32rr {old}, {FLAGS}", f"$eax = XOR32rr {new}, {FLAGS}") == expected


@pytest.mark.parametrize(("opcode", "expected"), [("ADD32rr", "unsure"), ("SUB32rr", "wrong")])
def test_swapped_operands_are_a_fault_only_if_the_order_matters(opcode, expected):
    before = f"{ARGUMENTS}; %2:gr32 = {opcode} %0, %1, {FLAGS}"
    assert outcome(before, f"$esi = {opcode} $esi, $edi, {FLAGS}") == expected


@pytest.mark.parametrize(
    ("before", "after", "triple"),
    [
        (f"{ARGUMENTS}; %2:gr32 = NOT32r %0; %3:gr32 = NOT32r %1; $eax = COPY %2; RET 0, $eax",
         "$esi = NOT32r $esi; $edi = NOT32r $edi; $eax = COPY $edi; RET 0, $eax", X86),
        (f"{ARGUMENTS}; %2:gr32 = BSWAP32r %0; %3:gr32 = BSWAP32r %0; $eax = COPY %3; RET 0, $eax",
         "$eax = COPY $edi; $eax = BSWAP32r $eax; $edi = BSWAP32r $edi; RET 0, $eax", X86),
        (f"%0:gr32 = MOV32r0 {FLAGS}; $eax = COPY %0; RET 0, $eax", "$eax = MOV32ri 0; RET 0, $eax", X86),
        ("%0:gr32 = MOV32ri -1; $eax = COPY %0; RET 0, $eax", "$eax = MOV32ri 4294967295; RET 0, $eax", X86),
        ("%0:gr32_abcd = COPY $edi; %1:gr32 = NOT32r %0", "$edi = NOT32r $edi", X86),
        ("%0:gpr = COPY $x2; %1:gpr = ADDI %0, 1", "$x10 = ADDI $x2, 1", "riscv64"),
        ("%0:gpr = COPY $x10; dead %1:gpr = LD %0, 0", "$x0 = LD $x10, 0", "riscv64"),
    ],
    ids=["reordered", "computed twice", "other opcode", "other spelling", "wider class", "coalesced", "discarded"],
)  # fmt: skip
def test_right_code_that_is_no_plain_allocation_raises_no_alarm(before, after, triple):
    assert outcome(before, after, triple) == "unsure"


def test_either_zero_register_may_stand_for_the_other():
    before = "undef %0.sub_32:gpr64 = COPY $wzr; %1:gpr64 = RBITXr %0"
    assert outcome(before, "$x8 = COPY $xzr; $x0 = RBITXr $x8", "aarch64") == "right"


@pytest.mark.parametrize(("is_in_time", "expected"), [(True, "right"), (False, "wrong")])
def test_the_output_of_asm_goto_must_be_spilled_on_the_path_that_jumps(is_in_time, expected):
    shape = """
    bb.0:
      successors: %bb.1, %bb.2
      INLINEASM_BR &"", 1, 2359306, def {}, 13, %bb.2
      {}
      JMP_1 %bb.1
    bb.1:
      RET 0
    bb.2 (machine-block-address-taken, inlineasm-br-indirect-target):
      {}
      $eax = {}
      RET 0, $eax
    """
    spills = ("", SPILL) if is_in_time else (SPILL, "")
    before = function_text(shape.format("%0:gr32", "", "", "COPY %0"))
    after = function_text(shape.format("$eax", *spills, "MOV32rm %stack.0, 1, $noreg, 0, $noreg"), header=SLOTS)
    assert judged(*(parse_function(text, triple=X86) for text in (before, after))) == expected


@pytest.mark.parametrize("is_in_time", [True, False])
def test_a_landing_pad_gets_only_what_was_spilled_before_the_call(is_in_time):
    shape = """
    bb.0:
      successors: %bb.1, %bb.2
      liveins: $edi
      {}
      CALL64pcrel32 &g, csr_64, implicit $rsp, implicit $ssp
      {}
    bb.1:
      RET 0
    bb.2 (landing-pad):
      $eax = {}
      RET 0, $eax
    """
    spill = "MOV32mr %stack.0, 1, $noreg, 0, $noreg, "
    around = (spill + "$edi", "") if is_in_time else ("$ebx = COPY $edi", spill + "$ebx")
    before = function_text(shape.format("%0:gr32 = COPY $edi", "", "COPY %0"))
    after = function_text(shape.format(*around, "MOV32rm %stack.0, 1, $noreg, 0, $noreg"), header=SLOTS)
    verdict = judged(parse_function(before, triple=X86), parse_function(after, triple=X86))
    assert verdict == ("right" if is_in_time else "wrong")


def test_other_changes_are_no_allocation():
    with pytest.raises(NotComparableError):
        check_allocation(*sides([("SUB32rr", "ADD32rr")]))


TARGETS = {
    X86: ("gr64", "$rdi", "MOV64ri {}", "SUB64rr {}, {}, implicit-def dead $eflags",
          "CALL64pcrel32 &g, csr_64, implicit $rsp, implicit $ssp",
          "TEST64rr {0}, {0}, implicit-def $eflags\n  JCC_1 %bb.{1}, 5, implicit $eflags", "RET 0,"),
    "aarch64": ("gpr64", "$x0", "MOVi64imm {}", "SUBXrr {}, {}",
                "BL &g, csr_aarch64_aapcs, implicit-def $lr, implicit $sp", "CBZX {}, %bb.{}", "RET_ReallyLR implicit"),
    "riscv64": ("gpr", "$x10", "ADDI $x0, {}", "SUB {}, {}",
                "PseudoCALL target-flags(riscv-call) &g, csr_ilp32_lp64, implicit-def $x1",
                "BEQ {}, $x0, %bb.{}", "PseudoRET implicit"),
}  # fmt: skip


def crowded(triple, seed, count=40, blocks=5):
    """More live values than registers, across calls and random edges."""
    kind, argument, constant, subtract, call, branch, leave = TARGETS[triple]
    random, names = Random(seed), [f"%{number}" for number in range(count)]
    lines = ["bb.0:", f"  liveins: {argument}"]
    for number, name in enumerate(names):
        lines.append(f"  {name}:{kind} = {constant.format(number) if number % 2 else f'COPY {argument}'}")
        if number % 2 == 0:  # equal values could stand in for each other
            lines.append(f"  {name} = {subtract.format(name, names[0])}")
    for block in range(1, blocks + 1):
        lines.append(f"bb.{block}:")
        for _ in range(12):
            target, source = random.choice(names[: count // 2]), random.choice(names)
            update = f"{target} = {subtract.format(target, source)}"
            lines.append("  " + random.choice([update] * 6 + [f"{target} = COPY {source}", call]))
        lines.append("  " + branch.format(random.choice(names), random.randint(1, blocks)))
    lines += [f"bb.{blocks + 1}:", *(f"  %0 = {subtract.format('%0', name)}" for name in names[1:])]
    return function_text([*lines, f"  {argument} = COPY %0", f"  {leave} {argument}"])


@pytest.mark.parametrize("triple", TARGETS)
@pytest.mark.parametrize("seed", range(4))
def test_random_functions_under_pressure(triple, seed):
    text = crowded(triple, seed)
    allocated = optimize(text, "regalloc-fast", triple=triple)
    before = parse_function(text, triple=triple)
    check_allocation(before, parse_function(allocated, triple=triple))
    lines = allocated.splitlines(keepends=True)
    last_reload = max(number for number, line in enumerate(lines) if "from %stack." in line)
    del lines[last_reload]
    with pytest.raises(WrongAllocationError):
        check_allocation(before, parse_function("".join(lines), triple=triple))


def test_the_map_names_the_slots_of_the_allocated_code():
    text = crowded(X86, 0)
    (function,) = json.loads(cli("analyze", "allocation", "--json", "--mtriple", X86, input=text).stdout)["functions"]
    slots = {entry["slot"] for entry in function["registers"].values()} - {None}
    frame = parse_function(optimize(text, "regalloc-fast", triple=X86), triple=X86).frame
    assert slots == {str(each.ref) for each in frame.objects} != set()
    assert "%stack.0" in cli("analyze", "allocation", "--mtriple", X86, input=text).stdout


@pytest.mark.parametrize("loop_start", [None, 1, 2, 3, 4, 5, 6])
def test_a_later_overwrite_matters_only_if_a_loop_leads_back_to_the_use(loop_start):
    def side(entry, value, overwrite):
        blocks = {0: ["liveins: $edi", entry], 4: [f"TEST32rr {value}, {value}, implicit-def $eflags"], 7: ["RET 0"]}
        blocks[6] = overwrite + [f"JCC_1 %bb.{loop_start}, 5, implicit undef $eflags"] * bool(loop_start)
        lines = [line for number in range(8) for line in (f"bb.{number}:", *blocks.get(number, []))]
        return parse_function(function_text(lines), triple=X86)

    before, after = side("%0:gr32 = COPY $edi", "%0", []), side("$ebx = COPY $edi", "$ebx", ["$ebx = MOV32ri 1"])
    assert judged(before, after) == ("wrong" if loop_start in (1, 2, 3, 4) else "right")


@needs_llc
@pytest.mark.parametrize("triple", TARGETS)
def test_the_allocators_of_llc_raise_no_alarm(triple):
    def check(text, passes):
        allocated = llc(text, f"-run-pass={passes}", triple=triple)
        check_allocation(parse_function(text, triple=triple), parse_function(allocated, triple=triple))

    bare = crowded(triple, 0)
    check(llc(bare, triple=triple), "regallocfast")
    with suppress(NotComparableError):  # llc fills in the frame, which frees AArch64's frame pointer
        check(bare, "regallocfast")
    with suppress(NotComparableError):  # it also folds reloads and deletes dead code
        check(llc(bare, triple=triple), "greedy,virtregrewriter")
