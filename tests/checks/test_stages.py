"""Selected code: calls, a frame against its indices, and branches that random inputs do not take."""

import pytest

from mirtool.checks.equivalence import compare
from tests.support import function_text, parse_function

RET = "RET_ReallyLR implicit $w0"
CLOBBERS = "csr_aarch64_aapcs, implicit-def $lr, implicit $sp"


def verdict(before, after, headers=("", ""), module=""):
    def parsed(code, header):
        lines = [line if line.startswith("bb.") else f"  {line}" for line in map(str.strip, code.split(";"))]
        embedded = f"--- |\n  define void @f() {{ ret void }}\n  {module}\n...\n" if module else ""
        return parse_function(embedded + function_text(["bb.0:", *lines], header=header), triple="aarch64")

    return compare(parsed(before, headers[0]), parsed(after, headers[1]), proof_seconds=0)


def calling(setup, call="BL @g"):
    return f"%0:gpr32 = COPY $w1; {setup}; {call}, {CLOBBERS}, implicit $w0, implicit-def $w0; {RET}"


@pytest.mark.parametrize(("name", "kind"), [("g", "tested"), ("h", "differs")])
def test_a_callee_is_known_by_its_address(name, kind):
    address = f"target-flags(aarch64-page) @{name}, target-flags(aarch64-pageoff, aarch64-nc) @{name}"
    after = calling(f"%1:gpr64common = MOVaddr {address}; $w0 = COPY %0", "BLR %1")
    module = "declare i32 @g(i32)\n  declare i32 @h(i32)"
    assert verdict(calling("$w0 = COPY %0"), after, module=module).kind == kind


@pytest.mark.parametrize(("parameter", "kind"), [("i8", "tested"), ("i8 zeroext", "differs"), ("i32", "differs")])
def test_upper_bits_count_only_where_the_callee_may_read_them(parameter, kind):
    before, after = calling("$w0 = UBFMWri %0, 0, 7"), calling("$w0 = COPY %0")
    assert verdict(before, after, module=f"declare i32 @g({parameter})").kind == kind


def frames(offsets):
    objects = "stack:\n  - {{ id: 0, size: 4, alignment: 4, offset: {} }}\n"
    objects += "  - {{ id: 1, size: 8, alignment: 8, offset: {}, type: spill-slot }}\nframeInfo: "
    laid_out = "{ stackSize: 16, isCalleeSavedInfoValid: true }"
    return objects.format(0, 0) + "{ isCalleeSavedInfoValid: false }", objects.format(*offsets) + laid_out


@pytest.mark.parametrize(
    ("offset", "stored", "passed", "kind"),
    [(-4, 3, 12, "tested"), (-4, 2, 12, "differs"), (-4, 3, 8, "differs"), (-8, 3, 12, "differs")],
)
def test_a_frame_against_its_indices(offset, stored, passed, kind):
    call = f"BL @g, {CLOBBERS}, implicit $x0"
    before = f"STRWui $w0, %stack.0, 0; $x0 = ADDXri %stack.0, 0, 0; {call}; $w0 = LDRWui %stack.0, 0; {RET}"
    after = f"""$sp = frame-setup SUBXri $sp, 16, 0; frame-setup STRXui $lr, $sp, 0; STRWui $w0, $sp, {stored};
        $x0 = ADDXri $sp, {passed}, 0; {call}; $w0 = LDRWui $sp, 3; $lr = LDRXui $sp, 0; $sp = ADDXri $sp, 16, 0; {RET}"""
    assert verdict(before, after, frames((offset, -16))).kind == kind


@pytest.mark.parametrize(
    ("offsets", "fault"), [((-12, -16), "overlap"), ((-6, -16), "aligned"), ((-20, -8), "outside")]
)
def test_an_unsound_layout_does_not_pass(offsets, fault):
    found = verdict(RET, RET, frames(offsets))
    assert found.kind == "unchecked" and fault in found.detail


def guarded(value, rare):
    return f"""successors: %bb.1, %bb.2; %0:gpr32 = COPY $w0; %5:gpr64common = COPY $x1; %1:gpr32common = {value};
        %2:gpr32 = SUBSWri %1, 1234, 0, implicit-def $nzcv; Bcc 1, %bb.2, implicit $nzcv;
        bb.1:; %3:gpr32 = {rare}; $w0 = COPY %3; {RET}; bb.2:; $w0 = COPY %0; {RET}"""


def test_a_compared_constant_is_put_into_memory():
    found = verdict(*(guarded("LDRWui %5, 0", rare) for rare in ("ADDWrr %0, %0", "SUBWrr %0, %0")))
    assert found.kind == "differs" and not found.run_arguments


@pytest.mark.parametrize(("rare", "kind"), [("UBFMWri %0, 31, 30", "tested"), ("SUBWrr %0, %0", "unchecked")])
def test_code_that_no_input_reaches_is_run_but_never_differs(rare, kind):
    assert verdict(*(guarded("UBFMWri %0, 0, 7", each) for each in ("ADDWrr %0, %0", rare))).kind == kind


@pytest.mark.parametrize(("target", "kind"), [(3, "tested"), (1, "differs")])
def test_a_retargeted_entry_is_taken(target, kind):
    code = """successors: %bb.1, %bb.2, %bb.3; %0:_(s64) = COPY $x0; %1:_(p0) = G_JUMP_TABLE %jump-table.0;
        G_BRJT %1(p0), %jump-table.0, %0(s64)"""
    code += "".join(f"; bb.{block}:; $w0 = MOVi32imm {min(block, 2)}; {RET}" for block in (1, 2, 3))
    table = "jumpTable:\n  kind: block-address\n  entries:\n    - id: 0\n      blocks: [" + "'%bb.1', " * 99
    assert verdict(code, code, [f"{table}'%bb.{last}']" for last in (2, target)]).kind == kind
