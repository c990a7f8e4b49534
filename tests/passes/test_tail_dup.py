"""`tail-dup`, before and after register allocation."""

import re
from itertools import count
from random import Random

import pytest
from support import body, function_text, llc, needs_llc, optimize, parse_function

TRACKED = "tracksRegLiveness: true\n"
EARLY = """
bb.0:
  liveins: $w0
  %0:gpr32 = COPY $w0
  CBZW %0, %bb.2
bb.1:
  %1:gpr32 = MOVi32imm 1
  B %bb.3
bb.2:
  %2:gpr32 = MOVi32imm 2
bb.3:
  %3:gpr32 = PHI %1, %bb.1, %2, %bb.2
  %4:gpr32 = ADDWrr %3, %0
  B %bb.5
bb.4:
  RET_ReallyLR
bb.5:
  $w0 = COPY %4
  RET_ReallyLR implicit $w0
"""
LATE = """
bb.0:
  liveins: $w0, $x1
  CBZW $w0, %bb.2
bb.1:
  liveins: $x1
  $w0 = MOVi32imm 1
  B %bb.3
bb.2:
  liveins: $x1
  $w0 = MOVi32imm 2
bb.3:
  liveins: $w0, $x1
  $w0 = ADDWrr killed $w0, $w1
  RET_ReallyLR implicit $w0
"""
ADD = "$w0 = ADDWrr killed $w0, $w1"
CALL = "BLR $x1, csr_aarch64_aapcs, implicit-def $lr, implicit $sp, implicit $w0, implicit-def $w0"


def run(code, passes="tail-dup", header="", triple="aarch64", **target):
    return optimize(function_text(code, header=TRACKED + header), passes, triple=triple, **target)


def is_unchanged(code, passes="tail-dup", header="", **target):
    return run(code, passes, header, **target) == function_text(code, header=TRACKED + header)


@pytest.mark.parametrize("name", ["tail-dup", "early-tailduplication", "tailduplication"])
def test_the_copies_meet_in_a_phi(name):
    assert body(run(EARLY, name))[2:] == [
        "%1:gpr32 = MOVi32imm 1",
        "%5:gpr32 = ADDWrr %1, %0",
        "B %bb.5",
        "%2:gpr32 = MOVi32imm 2",
        "%6:gpr32 = ADDWrr %2, %0",
        "B %bb.5",
        "RET_ReallyLR",
        "%7:gpr32 = PHI %5, %bb.1, %6, %bb.2",
        "$w0 = COPY %7",
        "RET_ReallyLR implicit $w0",
    ]


def test_a_part_of_a_register_is_copied():
    code = EARLY.replace("%1:gpr32 = MOVi32imm", "%1:gpr64 = MOVi64imm").replace("PHI %1,", "PHI %1.sub_32,")
    assert "%5:gpr32 = COPY %1.sub_32" in run(code)


def test_sizes():
    assert is_unchanged(EARLY, "tail-dup<size=1>")
    longer = LATE.replace(ADD, f"{ADD}\n  {ADD}")
    assert is_unchanged(longer)
    assert run(longer, "tail-dup<size=3>").count(ADD) == 4
    indirect = longer.replace("RET_ReallyLR implicit $w0", "BR $x1")
    assert run(indirect).count("BR $x1") == 2
    assert is_unchanged(indirect, "tail-dup<indirect-size=2>")


def test_calls_and_returns_wait_for_allocation():
    assert is_unchanged(EARLY.replace("%4:gpr32 = ADDWrr %3, %0", "%4:gpr32 = IMPLICIT_DEF\n  " + CALL))
    assert is_unchanged(LATE, header="isSSA: true")
    assert run(LATE).count("RET_ReallyLR") == 2


@pytest.mark.parametrize(
    "instruction",
    [
        "EH_LABEL <mcsymbol .Ltmp0>",
        "CFI_INSTRUCTION def_cfa_offset 0",
        f"{ADD}, pre-instr-symbol <mcsymbol here>",
        'INLINEASM &"", 33',
        'INLINEASM_BR &"", 1',
        "UNKNOWN_TO_THE_TABLES",
    ],
)
def test_what_is_never_duplicated(instruction):
    assert is_unchanged(LATE.replace(ADD, instruction))


@pytest.mark.parametrize("instead", ["BRK 1", "dead $w0 = MOVi32imm 1", "$w0 = MOVi32imm 1\n  FAKE_USE killed $w0"])
def test_a_predecessor_must_provide_the_live_ins(instead):
    assert is_unchanged(LATE.replace("$w0 = MOVi32imm 1", instead))


def test_plain_inline_assembly_is_duplicated():
    assert run(LATE.replace(ADD, 'INLINEASM &"", 1')).count("INLINEASM") == 2


@pytest.mark.parametrize("attribute", ["landing-pad", "inlineasm-br-indirect-target", "bbsections Cold"])
def test_special_blocks_stay(attribute):
    assert is_unchanged(LATE.replace("bb.3:", f"bb.3 ({attribute}):"))


@pytest.mark.parametrize("block", [1, 3])
def test_the_epilogue_keeps_its_place(block):
    assert is_unchanged(LATE, header=f"frameInfo:\n  restorePoint:\n    - point: '%bb.{block}'")


def test_a_block_whose_address_is_held_survives():
    table = "jumpTable:\n  kind: block-address\n  entries:\n    - id: 0\n      blocks: [ '%bb.3' ]"
    taken = LATE.replace("bb.3:", "bb.3 (machine-block-address-taken):")
    assert "bb.3" not in run(LATE)
    for result in (run(LATE, header=table), run(taken)):
        assert re.search(r"(?m)^  bb\.3", result) and result.count(ADD) == 2


@pytest.mark.parametrize(("instruction", "copies"), [("S_SLEEP 2", 2), ("S_BARRIER", 1), ("$exec = S_MOV_B64 -1", 1)])
def test_lanes(instruction, copies):
    code = ["bb.0:", "S_CBRANCH_SCC0 %bb.2, implicit undef $scc", "bb.1:", "S_BRANCH %bb.3", "bb.2:", "S_SLEEP 1"]
    code += ["bb.3:", instruction, "S_ENDPGM 0"]
    assert run(code, "tail-dup<no-bypass>", triple=None, cpu="gfx900").count(instruction) == copies


def test_bypass_merges_probabilities():
    code = """
    bb.0:
      successors: %bb.1(0x10000000), %bb.2(0x70000000)
      CBZW undef $w0, %bb.2
    bb.1:
      B %bb.3
    bb.2:
      B %bb.4
    bb.3:
      BRK 1
      BRK 2
      RET_ReallyLR
    bb.4:
      BRK 3
      BRK 4
      RET_ReallyLR
    """
    assert "successors: %bb.3(0x10000000), %bb.4(0x70000000)" in run(code)
    assert is_unchanged(code, "tail-dup<no-bypass>")
    assert "CBZW" not in run(code.replace("B %bb.3", "B %bb.4"))


def test_unselected_code_stays():
    assert is_unchanged(EARLY.replace("  CBZW", "  %9:_(s32) = G_IMPLICIT_DEF\n  CBZW"))


@needs_llc
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_call_sites_follow_each_copy(line_end):
    header = TRACKED + "callSites:\n  - { bb: 3, offset: 0, fwdArgRegs:\n      - { arg: 0, reg: '$w0' } }"
    text = function_text(LATE.replace(ADD, CALL), header=header).replace("\n", line_end)
    result = optimize(text, "tail-dup", triple="aarch64")
    assert re.findall(r"bb: (\d+), offset: (\d+)", result) == [("1", "1"), ("2", "1")]
    assert llc(result, "-run-pass=none", "-emit-call-site-info", triple="aarch64").count("arg: 0") == 2


def random_program(rng):
    """Any graph, with three variables that every block receives in PHIs and that may swap places."""
    size = rng.randrange(3, 9)
    edges = [rng.sample(range(1, size), rng.choice([1, 1, 2])) for _ in range(size)]
    fresh = (f"%{number}" for number in count())
    starts = [[next(fresh) for _ in range(3)] for _ in edges]
    codes, ends = [], []
    for block, successors in enumerate(edges):
        values, code = starts[block] + (starts[0] if block else []), []
        for _ in range(rng.randrange(3)):
            result = next(fresh)
            code.append(f"{result}:gpr32 = SUBWrr {rng.choice(values)}, {rng.choice(values)}")
            values += [result, result]
        code += [f"CBZW {rng.choice(values)}, %bb.{to}" for to in successors[1:]]
        codes.append([*code, f"B %bb.{successors[0]}"])
        ends.append([rng.choice(values) for _ in range(3)])
    lines = []
    for block, code in enumerate(codes):
        lines.append(f"bb.{block}:")
        sources = [source for source, successors in enumerate(edges) if block in successors]
        for variable, name in enumerate(starts[block]):
            incoming = ", ".join(f"{ends[source][variable]}, %bb.{source}" for source in sources)
            lines.append(f"  {name}:gpr32 = " + (f"PHI {incoming}" if sources else f"MOVi32imm {rng.randrange(999)}"))
        lines += [f"  {line}" for line in code]
    return lines


def trace(text):
    """The first differences that a program computes. A branch tests the parity, so that both ways are taken."""
    function = parse_function(text, triple="aarch64")
    values, results, previous, block = {}, [], None, function.blocks[0]
    for _ in range(2000):
        values |= {
            phi.reg(0).name: values[next(value.name for value, source in phi.incoming if source is previous)]
            for phi in block.phis
        }
        following = function.block_after(block)
        for inst in block:
            read = [values[operand.name] for operand in inst.uses if not inst.is_phi]
            if inst.opcode == "SUBWrr":
                results.append((read[0] * 3 - read[1] + len(results)) % 1009)
                values[inst.reg(0).name] = results[-1]
            elif inst.opcode in ("COPY", "MOVi32imm"):
                values[inst.reg(0).name] = read[0] if read else inst.operands[1].value
            elif inst.opcode == "B" or (inst.opcode == "CBZW" and read[0] % 2):
                following = inst.targets[0]
                break
        assert following in block.successors
        previous, block = block, following
        if len(results) >= 30:
            break
    return results[:30]


@pytest.mark.parametrize("passes", ["tail-dup<size=4>", "tail-dup<size=9>,tail-dup", "phi-elim,tail-dup<size=12>"])
def test_random_programs_compute_the_same(passes):
    rng, changed = Random(passes), 0
    for _ in range(60):
        text = function_text(random_program(rng))
        result = optimize(text, passes, triple="aarch64")
        assert trace(result) == trace(text), text
        changed += result.count("SUBWrr") > text.count("SUBWrr")
    assert changed > 3


@needs_llc
def test_llc_accepts_random_programs():
    rng = Random(3)
    text = "".join(function_text(random_program(rng), name=f"f{number}") for number in range(150))
    assert llc(optimize(text, "tail-dup<size=5>", triple="aarch64"), triple="aarch64").count("\nname:") == 150
