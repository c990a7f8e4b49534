"""The equivalence check, without the solver unless a test says so."""

import json
import shlex

import pytest

from mirtool.checks.equivalence import compare
from tests.support import SHARED, cli, function_text, needs_shared, optimize, parse_function

ARM = {"triple": "aarch64"}
GPU = {"cpu": "gfx90a"}
STACK = "stack:\n  - { id: 0, size: 4, alignment: 4 }"
CALL = "BL @g, csr_aarch64_aapcs, implicit-def $lr, implicit $sp"


def generic(code, header=""):
    """%a, %b and the pointer %p are the inputs, and %r is the result."""
    start = ["liveins: $w0, $w1, $x2", "%a:_(s32) = COPY $w0", "%b:_(s32) = COPY $w1", "%p:_(p0) = COPY $x2"]
    lines = [*start, *map(str.strip, code.split(";")), "$w0 = COPY %r", "RET_ReallyLR implicit $w0"]
    return function_text(["bb.0:", *(line if line.startswith("bb.") else f"  {line}" for line in lines)], header=header)


def vector(code):
    start = ["liveins: $vgpr0, $vgpr1", "%a:vgpr_32 = COPY $vgpr0", "%b:vgpr_32 = COPY $vgpr1"]
    return function_text([*start, *map(str.strip, code.split(";")), "$vgpr0 = COPY %r", "SI_RETURN implicit $vgpr0"])


def verdict(before, after, target=ARM, seconds=0):
    return compare(parse_function(before, **target), parse_function(after, **target), proof_seconds=seconds)


ADD = "%r:_(s32) = G_ADD %a, %b"
COPY = "%r:_(s32) = COPY %a"
UNDEF = "%u:_(s32) = G_IMPLICIT_DEF"
STORE = "G_STORE %a(s32), %p(p0) :: (store (s32))"
LOAD = "%r:_(s32) = G_LOAD %p(p0) :: (load (s32))"
SLOT = "%s:_(p0) = G_FRAME_INDEX %stack.0"
OWN_STORE, OWN_LOAD = STORE.replace("%p", "%s"), LOAD.replace("%p", "%s")
ESCAPE = f"$x0 = COPY %s; {CALL}, implicit $x0"
GUARD = "%k:_(s32) = G_CONSTANT i32 {}; %c:_(s1) = G_ICMP intpred(eq), {}(s32), %k"
BRANCH = (
    "G_BRCOND %c(s1), %bb.2; bb.1:; %x:_(s32) = COPY %a; G_BR %bb.3; bb.2:; %y:_(s32) = {}; bb.3:;"
    "%r:_(s32) = G_PHI %x(s32), %bb.1, %y(s32), %bb.2"
)
NEVER = f"%m:_(s32) = G_MUL %a, %a; {GUARD.format(2, '%m')}; {BRANCH}"
RARELY = f"%j:_(s32) = G_CONSTANT i32 1234567; %m:_(s32) = G_ADD %a, %j; {GUARD.format(987654321, '%m')}; {BRANCH}"
FUSABLE = "%m:_(s32) = {0} G_FMUL %a, %b; %r:_(s32) = {0} G_FADD %m, %a"

GENERIC_CASES = {
    "commuted": (ADD, "%r:_(s32) = G_ADD %b, %a", "tested"),
    "renamed": (f"%t:_(s32) = COPY %a; {ADD}", f"%other:_(s32) = COPY %a; {ADD}", "proved"),
    "other operation": (ADD, "%r:_(s32) = G_OR %a, %b", "differs"),
    "flag dropped": ("%r:_(s32) = nsw G_ADD %a, %b", ADD, "tested"),
    "flag added": (ADD, "%r:_(s32) = nsw G_ADD %a, %b", "differs"),
    "division dropped": (f"%d:_(s32) = G_UDIV %a, %b; {ADD}", ADD, "tested"),
    "division added": (ADD, f"%d:_(s32) = G_UDIV %a, %b; {ADD}", "differs"),
    "undefined chosen": (f"{UNDEF}; %r:_(s32) = G_ADD %a, %u", COPY, "tested"),
    "undefined added": (COPY, f"{UNDEF}; %r:_(s32) = G_ADD %a, %u", "differs"),
    "undefined taken as equal": (
        f"{UNDEF}; %c:_(s1) = G_ICMP intpred(eq), %u(s32), %a; %r:_(s32) = G_ZEXT %c(s1)",
        "%r:_(s32) = G_CONSTANT i32 1",
        "tested",
    ),
    "high bits chosen": ("%t:_(s8) = G_TRUNC %a; %r:_(s32) = G_ANYEXT %t", COPY, "tested"),
    "low bits changed": ("%t:_(s8) = G_TRUNC %a; %r:_(s32) = G_ANYEXT %t", "%r:_(s32) = COPY %b", "differs"),
    "load forwarded": (f"{STORE}; {LOAD}", f"{STORE}; {COPY}", "tested"),
    "store dropped": (f"{STORE}; {COPY}", COPY, "differs"),
    "own store dropped": (f"{SLOT}; {STORE.replace('%p', '%s')}; {COPY}", COPY, "tested"),
    "own slot outlives calls": (
        f"{SLOT}; {OWN_STORE}; {CALL}; {CALL}; {OWN_LOAD}",
        f"{CALL}; {CALL}; {COPY}",
        "tested",
    ),
    "store moved to the escape": (
        f"{SLOT}; {OWN_STORE}; {CALL}; {ESCAPE}; {OWN_LOAD}",
        f"{SLOT}; {CALL}; {OWN_STORE}; {ESCAPE}; {OWN_LOAD}",
        "tested",
    ),
    "store dropped long before the escape": (
        f"{SLOT}; {OWN_STORE}; {CALL}; {ESCAPE}; {COPY}",
        f"{SLOT}; {CALL}; {ESCAPE}; {COPY}",
        "differs",
    ),
    "forwarded past the escape": (
        f"{SLOT}; {OWN_STORE}; {CALL}; {ESCAPE}; {OWN_LOAD}",
        f"{SLOT}; {OWN_STORE}; {CALL}; {ESCAPE}; {COPY}",
        "differs",
    ),
    "escaped store dropped": (
        f"{SLOT}; {STORE.replace('%p', '%s')}; $x0 = COPY %s; {CALL}, implicit $x0; {COPY}",
        f"{SLOT}; $x0 = COPY %s; {CALL}, implicit $x0; {COPY}",
        "differs",
    ),
    "store past a call": (f"{STORE}; {CALL}; {COPY}", f"{CALL}; {STORE}; {COPY}", "differs"),
    "load past a call": (f"{LOAD}; {CALL}", f"{CALL}; {LOAD}", "differs"),
    "constant load past a call": (
        f"{LOAD.replace('(load', '(invariant load')}; {CALL}",
        f"{CALL}; {LOAD.replace('(load', '(invariant load')}",
        "tested",
    ),
    "sum past a call": (f"{ADD}; {CALL}", f"{CALL}; {ADD}", "tested"),
    "call dropped": (f"{CALL}; {COPY}", COPY, "differs"),
    "other callee": (f"{CALL}; {COPY}", f"{CALL.replace('@g', '@h')}; {COPY}", "differs"),
    "other argument": (*(f"$w0 = COPY {x}; {CALL}, implicit $w0; {COPY}" for x in ("%a", "%b")), "differs"),
    "clobbered register": (f"{CALL}; %r:_(s32) = COPY %b", f"{CALL}; %r:_(s32) = COPY $w1", "differs"),
    "assembly dropped": (f'INLINEASM &"nop", 1; {COPY}', COPY, "differs"),
    "never reached": (NEVER.format("COPY %a"), NEVER.format("COPY %b"), "unchecked"),
    "rarely reached": (RARELY.format("COPY %a"), RARELY.format("COPY %b"), "differs"),
    "endless": (COPY, f"bb.1:; G_BR %bb.1; bb.2:; {COPY}", "differs"),
    "fused with leave": (FUSABLE.format("contract"), "%r:_(s32) = G_FMA %a, %b, %a", "unchecked"),
    "fused without leave": (FUSABLE.format(""), "%r:_(s32) = G_FMA %a, %b, %a", "differs"),
    "payload": ("%k:_(s32) = G_FCONSTANT float 1.0; %r:_(s32) = G_FMUL %a, %k", COPY, "unchecked"),
    "unknown of a copy": ("%r:gpr32 = CRC32Wrr %a, %a", "%t:_(s32) = COPY %a; %r:gpr32 = CRC32Wrr %t, %t", "tested"),
    "unknown of another input": ("%r:gpr32 = CRC32Wrr %a, %a", "%r:gpr32 = CRC32Wrr %b, %b", "unchecked"),
    "another unknown": ("%r:gpr32 = CRC32Wrr %a, %a", "%r:gpr32 = CRC32CWrr %a, %a", "unchecked"),
    "unknown undone": ("%t:gpr32 = CRC32Wrr %a, %a; %r:gpr32 = CRC32Wrr %t, %t", COPY, "unchecked"),
    "address without its low part": (
        f"%g:_(p0) = G_GLOBAL_VALUE @g; {STORE.replace('%p', '%g')}; {COPY}",
        f"%g:gpr64(p0) = ADRP target-flags(aarch64-page) @g; {STORE.replace('%p', '%g')}; {COPY}",
        "differs",
    ),
    "dead unknown hides nothing": (f"%t:gpr32 = RBITWr %a; {ADD}", COPY, "differs"),
}


@pytest.mark.parametrize(("before", "after", "kind"), GENERIC_CASES.values(), ids=GENERIC_CASES)
def test_generic(before, after, kind):
    found = verdict(generic(before, STACK), generic(after, STACK))
    assert found.kind == kind, found.detail


RECIPROCAL = "%r:vgpr_32 = V_RCP_F32_e32 {}, implicit $mode, implicit $exec"
MASK = "%c:sreg_64 = {}; %n:sreg_32 = S_BCNT1_I32_B64 %c, implicit-def $scc; %r:vgpr_32 = COPY %n"
GPU_CASES = {
    "encodings": (
        RECIPROCAL.format("%a"),
        "%r:vgpr_32 = V_RCP_F32_e64 0, %a, 0, 0, implicit $mode, implicit $exec",
        "tested",
    ),
    "other input": (RECIPROCAL.format("%a"), RECIPROCAL.format("%b"), "unchecked"),
    "other approximation": (RECIPROCAL.format("%a"), RECIPROCAL.format("%a").replace("RCP", "LOG"), "unchecked"),
    "approximation folded": (
        RECIPROCAL.format(1065353216),
        "%r:vgpr_32 = V_MOV_B32_e32 1065353216, implicit $exec",
        "unchecked",
    ),
    "immediate": (f"%k:sreg_32 = S_MOV_B32 -5; {RECIPROCAL.format('%k')}", RECIPROCAL.format("-5"), "tested"),
    "partial exec": (MASK.format("COPY $exec"), MASK.format("S_MOV_B64 -1"), "differs"),
    "exec not restored": ("%r:vgpr_32 = COPY %a", "%r:vgpr_32 = COPY %a; $exec = S_MOV_B64 -1", "differs"),
}


@pytest.mark.parametrize(("before", "after", "kind"), GPU_CASES.values(), ids=GPU_CASES)
def test_gpu(before, after, kind):
    found = verdict(vector(before), vector(after), GPU)
    assert found.kind == kind, found.detail


def test_unknown_functions_matter_even_if_random_ones_always_saturate():
    """The OR of many random values is all ones, but that of the real ones need not be."""
    lines = ["%t0:vgpr_32 = V_MOV_B32_e32 0, implicit $exec"]
    for n in range(40):
        lines += [
            RECIPROCAL.format(n).replace("%r", f"%u{n}"),
            f"%t{n + 1}:vgpr_32 = V_OR_B32_e32 %t{n}, %u{n}, implicit $exec",
        ]
    after = vector(";".join([*lines, "%r:vgpr_32 = COPY %t40"]))
    assert verdict(vector("%r:vgpr_32 = V_MOV_B32_e32 1, implicit $exec"), after, GPU).kind == "unchecked"


def test_same_code_with_another_header_is_not_proved():
    code = "%s:_(p0) = G_CONSTANT_POOL %const.0; " + LOAD.replace("%p", "%s")
    sides = [generic(code, f"constants:\n  - {{ id: 0, value: 'i32 {number}' }}") for number in (1, 2)]
    assert verdict(*sides).kind == "differs"
    code = vector("%r:vgpr_32 = V_ADD_F32_e32 %a, %b, implicit $mode, implicit $exec")
    mode = "machineFunctionInfo:\n  mode: { fp32-input-denormals: false, fp32-output-denormals: false }\nbody:"
    assert verdict(code, code.replace("body:", mode), GPU).kind == "differs"


def test_solver_proves_and_finds_the_one_input():
    assert verdict(generic(ADD), generic("%r:_(s32) = G_ADD %b, %a"), seconds=20).kind == "proved"
    code = f"%j:_(s32) = G_CONSTANT i32 1234567; %m:_(s32) = G_MUL %a, %j; {GUARD.format(987654321, '%m')};"
    found = verdict(generic(code + "%r:_(s32) = G_SELECT %c(s1), %b, %a"), generic(COPY), seconds=20)
    assert found.kind == "differs"
    assert found.inputs["w0"] * 1234567 % 2**32 == 987654321


def equiv(tmp_path, before, after, *flags):
    paths = tmp_path / "old file.mir", tmp_path / "new.mir"
    for path, text in zip(paths, (before, after), strict=True):
        path.write_text(text)
    return cli("equiv", *paths, "--mtriple=aarch64", "--proof-seconds=0", *flags)


def assert_commands_show_it(result):
    assert result.exit_code == 1
    (entry,) = json.loads(result.stdout)["functions"]
    first, second = (cli(*shlex.split(command)[1:]) for command in entry["commands"])
    assert first.exit_code == 0
    assert (first.stdout, first.stderr) != (second.stdout, second.stderr)


@pytest.mark.parametrize("case", [name for name, case in GENERIC_CASES.items() if case[2] == "differs"])
def test_printed_commands_show_the_difference(tmp_path, case):
    before, after, _ = GENERIC_CASES[case]
    assert_commands_show_it(equiv(tmp_path, generic(before, STACK), generic(after, STACK), "--json"))


def test_exit_codes_and_missing_functions(tmp_path):
    one, both = generic(ADD), generic(ADD) + generic(COPY).replace("name: f", "name: g")
    assert equiv(tmp_path, one, both).exit_code == 3
    assert equiv(tmp_path, one, both, "--no-strict").exit_code == 0
    assert equiv(tmp_path, both, one, "--function=f").exit_code == 0
    lost = equiv(tmp_path, both, one, "-j2")
    assert (lost.exit_code, "g: differs" in lost.stdout) == (1, True)
    broken = equiv(tmp_path, one, one.replace("G_ADD", "G_ADD ,"))
    assert (broken.exit_code, "new.mir:" in broken.stderr) == (2, True)


@needs_shared
@pytest.mark.parametrize("after", sorted(SHARED.glob("traps/*.*.mir")), ids=lambda path: path.name)
def test_traps(after):
    name, kind, _ = after.name.split(".")
    before = after.with_name(f"{name}.mir")
    assert cli("equiv", before, after).exit_code in (1 if kind == "wrong" else 0, 3)
    assert cli("equiv", before, before).exit_code == 0


def test_call_keeps_inactive_lanes():
    call = (
        "%on:sreg_64 = V_CMP_GT_U32_e64 %b, 3, implicit $exec;"
        "%all:sreg_64 = S_AND_SAVEEXEC_B64 %on, implicit-def $exec, implicit-def $scc, implicit $exec;"
        "$sgpr30_sgpr31 = SI_CALL undef $sgpr4_sgpr5, @g, csr_amdgpu;"
        "{0} = V_MOV_B32_e32 1, implicit $exec; $exec = COPY %all; %r:vgpr_32 = COPY {0}"
    )
    assert verdict(vector(call.format("%a")), vector(call.format("$vgpr0")), GPU).kind == "tested"


RISCV = {"triple": "riscv64"}


def on_pointers(*lines):
    return function_text(["liveins: $x10, $x11", "%p:_(p0) = COPY $x10", "%q:_(p0) = COPY $x11", *lines, "PseudoRET"])


@pytest.mark.parametrize(
    "move",
    [
        "G_MEMCPY %p, %q, %n, 0 :: (volatile store (s8)), (volatile load (s8))",
        "G_MEMMOVE %p, %q, %n, 0 :: (store (s8)), (volatile load (s8))",
        "G_MEMSET %p, %v, %n, 0 :: (volatile store (s8))",
    ],
)
def test_a_volatile_block_move_that_became_a_call_is_unchecked_unless_more_is_wrong(move):
    before = on_pointers(
        "%n:_(s64) = G_CONSTANT i64 40",
        "%v:_(s8) = G_CONSTANT i8 7",
        move,
        "PseudoCALL target-flags(riscv-call) @g, csr_ilp32_lp64, implicit-def $x1, implicit-def $x10",
        "%r:_(s64) = COPY $x10",
        "G_STORE %r, %q :: (volatile store (s64))",
    )
    after = optimize(before, "legalize", **RISCV)
    found = verdict(before, after, RISCV, seconds=1)
    assert (found.kind, "volatile block move" in found.detail) == ("unchecked", True)
    for wrong in after.replace("i64 40", "i64 39"), after.replace("volatile ", ""), before.replace("volatile ", "", 1):
        assert verdict(before, wrong, RISCV).kind == "differs"


@pytest.mark.parametrize(
    ("line", "type", "kind"),
    [
        ("G_FADD %a, %a", "s16", "tested"),
        ("G_FSIN %a", "s16", "unchecked"),
        ("G_FPOW %a, %a", "s16", "unchecked"),
        ("G_FSIN %a", "s32", "tested"),
        ("G_FMUL %a, %a", "s128", "unchecked"),
        ("G_UDIV %a, %a", "s128", "tested"),
    ],
)
def test_a_library_call_is_no_difference(line, type, kind):
    load, store = f"%a:_({type}) = G_LOAD %p :: (load ({type}))", f"G_STORE %r, %q :: (store ({type}))"
    before = on_pointers(load, f"%r:_({type}) = {line}", store)
    assert verdict(before, optimize(before, "legalize", **RISCV), RISCV).kind == kind


@pytest.mark.parametrize(
    ("ending", "number", "target", "kind"),
    [
        ("SI_RETURN_TO_EPILOG $vgpr0", 1, 2, "tested"),
        ("SI_RETURN_TO_EPILOG $vgpr0", 2, 2, "differs"),
        ("SI_RETURN_TO_EPILOG $vgpr0", 1, 1, "differs"),
        ("SI_RETURN implicit $vgpr0", 1, 2, "differs"),
        ("S_ENDPGM 0", 1, 2, "differs"),
    ],
)
def test_only_a_shader_may_return_by_falling_off_its_last_block(ending, number, target, kind):
    move = "$vgpr0 = V_MOV_B32_e32 {}, implicit $exec"
    before = function_text([move.format(1), ending])
    blocks = ["bb.0:", f"  {move.format(number)}", f"  S_BRANCH %bb.{target}", "bb.1:", "  successors:", "bb.2:"]
    assert verdict(before, function_text(blocks), GPU).kind == kind


COMPUTED_JUMP = (
    "bb.0:; successors: %bb.1, %bb.2; liveins: $w0, $x1; %a:gpr32 = COPY $w0; %to:gpr64 = COPY $x1;"
    "%r:gpr32 = {}; BR %to; bb.{} (machine-block-address-taken):; $w0 = COPY %a; RET_ReallyLR implicit $w0;"
    "bb.{} (machine-block-address-taken):; $w0 = ORNWrr $wzr, %r; RET_ReallyLR implicit $w0"
)


def blocks(code):
    return function_text([line if line.startswith("bb.") else f"  {line}" for line in map(str.strip, code.split(";"))])


@pytest.mark.parametrize(
    ("line", "numbers", "kinds"),
    [
        ("ANDWrr %a, %a", (1, 2), {"tested"}),
        ("EORWrr %a, %a", (1, 2), {"differs"}),
        ("ANDWrr %a, %a", (2, 1), {"tested", "unchecked"}),
    ],
)
def test_an_input_that_is_jumped_to_is_a_blocks_address(line, numbers, kinds):
    before, after = COMPUTED_JUMP.format("ORRWrr %a, %a", 1, 2), COMPUTED_JUMP.format(line, *numbers)
    assert verdict(blocks(before), blocks(after)).kind in kinds


@pytest.mark.parametrize(("guard", "kind"), [(1, "differs"), (0, "unchecked")])
def test_an_instruction_with_no_encoding_differs_if_it_runs(guard, kind):
    code = (
        f"bb.0:; successors: %bb.1, %bb.2; $w0 = MOVi32imm {guard}; CBZW $w0, %bb.2;"
        "bb.1:; successors: %bb.2; liveins: $w0; $w0 = ADDWri $w0, 1, {}; bb.2:; liveins: $w0; RET_ReallyLR implicit $w0"
    )
    assert verdict(blocks(code.format(0)), blocks(code.format(1))).kind == kind


@pytest.mark.parametrize("flag", [0, 1])
def test_a_flag_byte_in_memory_takes_both_values(flag):
    code = (
        "%p:vreg_64_align2 = REG_SEQUENCE %a, %subreg.sub0, %b, %subreg.sub1;"
        "%f:vgpr_32 = GLOBAL_LOAD_UBYTE %p, 0, 0, implicit $exec :: (load (s8), addrspace 1);"
        f"%c:sreg_64_xexec = V_CMP_EQ_U32_e64 {flag}, %f, implicit $exec;"
        "%r:vgpr_32 = V_CNDMASK_B32_e64 0, 0, 0, {}, %c, implicit $exec"
    )
    assert verdict(vector(code.format(5)), vector(code.format(6)), GPU).kind == "differs"


def test_an_edited_number_behind_many_conditions_is_found():
    guards = "".join(
        f"bb.{n}:; successors: %bb.{n + 1}, %bb.6; liveins: $w0; $w1 = UBFMWri $w0, {3 * n + 2}, {3 * n + 4};"
        f"dead $wzr = SUBSWri $w1, {n + 1}, 0, implicit-def $nzcv; Bcc 1, %bb.6, implicit $nzcv;"
        for n in range(5)
    )
    code = (
        f"{guards} bb.5:; successors: %bb.6; liveins: $w0; $w0 = ADDWri $w0, {{}}, 0;"
        "bb.6:; liveins: $w0; RET_ReallyLR implicit $w0"
    )
    assert verdict(blocks(code.format(2)), blocks(code.format(3))).kind == "differs"
