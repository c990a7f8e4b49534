"""All that a caller or another thread can see. Each case runs with the solver and without, since both must see it."""

import pytest

from mirtool.checks.equivalence import compare
from tests.support import function_text, parse_function

YES, NOT_YES = {"proved", "tested"}, {"differs", "unchecked"}
DIFFERS, UNCHECKED = {"differs"}, {"unchecked"}
ARM, RISCV, X86, GPU = {"triple": "aarch64"}, {"triple": "riscv64"}, {"triple": "x86_64"}, {"cpu": "gfx90a"}

pytestmark = pytest.mark.parametrize("seconds", [0, 20])


def check(before, after, kinds, seconds, target=ARM, header="", module="", new_header=None):
    def parsed(code, header):
        lines = [line if line.startswith("bb.") else f"  {line}" for line in map(str.strip, code.split(";"))]
        embedded = f"--- |\n  {module}\n...\n" if module else ""
        return parse_function(embedded + function_text(["bb.0:", *lines], header=header), **target)

    found = compare(parsed(before, header), parsed(after, new_header or header), proof_seconds=seconds)
    assert found.kind in kinds, found.detail


RET = "RET_ReallyLR implicit $w0"
FRAMED, UNFRAMED = (f"frameInfo: {{ isCalleeSavedInfoValid: {word} }}" for word in ("true", "false"))


def through(register):
    return f"{register} = COPY $x1; $x0 = COPY {register}; RET_ReallyLR implicit $x0"


@pytest.mark.parametrize(
    ("register", "header", "kinds"),
    [
        ("$x9", "", YES),
        ("$x19", "", DIFFERS),
        ("$lr", "", DIFFERS),
        ("$sp", "", DIFFERS),
        ("$x19", FRAMED, DIFFERS),
        ("$x19", UNFRAMED, YES),
        ("$sp", UNFRAMED, DIFFERS),
    ],
)
def test_kept_registers(register, header, kinds, seconds):
    check(through("$x8"), through(register), kinds, seconds, header=header)


def test_a_prologue_must_save_what_the_original_used_freely(seconds):
    saved = through("$x19").replace("RET", "$x19 = COPY $x9; RET")
    check(through("$x19"), f"$x9 = COPY $x19; {saved}", YES, seconds, header=UNFRAMED, new_header=FRAMED)
    check(through("$x19"), "$x9 = COPY $x19;" + through("$x19"), DIFFERS, seconds, header=UNFRAMED, new_header=FRAMED)


WHOLE_WAVE = "$sgpr4_sgpr5 = S_OR_SAVEEXEC_B64 -1, implicit-def $exec, implicit-def $scc, implicit $exec; {}; $exec = S_MOV_B64 $sgpr4_sgpr5"
MOVE = "$vgpr1 = V_MOV_B32_e32 1, implicit $exec"


@pytest.mark.parametrize(
    ("before", "after", "target", "kinds"),
    [
        (RET, "RET undef $lr, implicit $w0", ARM, YES),
        (RET, "RET $x1, implicit $w0", ARM, DIFFERS),
        (RET, "RET_ReallyLR", ARM, DIFFERS),
        (RET, "RET_ReallyLR implicit $x0", ARM, YES),
        ("RET_ReallyLR implicit $x0", RET, ARM, DIFFERS),
        (f"$w0 = IMPLICIT_DEF; {RET}", "RET_ReallyLR", ARM, YES),
        (RET, "ERET implicit $w0", ARM, NOT_YES),
        ("RET 0, $eax", "RET64 $eax", X86, YES),
        ("RET 0, $eax", "RETI64 8, $eax", X86, DIFFERS),
        ("RET 8, $eax", "RETI64 8, $eax", X86, YES),
        ("PseudoRET", "$x4 = COPY $x10; PseudoRET", RISCV, DIFFERS),
        ("SI_RETURN", "S_ENDPGM 0", GPU, DIFFERS),
        ("SI_RETURN", f"{MOVE}; SI_RETURN", GPU, YES),
        ("SI_RETURN", f"{WHOLE_WAVE.format(MOVE)}; SI_RETURN", GPU, DIFFERS),
        ("SI_RETURN", "S_DENORM_MODE 0, implicit-def $mode, implicit $mode; SI_RETURN", {"cpu": "gfx1030"}, DIFFERS),
        ("$w0 = COPY $w1", "$w0 = COPY $w2", ARM, DIFFERS),
        ("$w0 = COPY $w1", "$w3 = COPY $w1; $w0 = COPY $w3", ARM, YES),
    ],
)
def test_the_way_back(before, after, target, kinds, seconds):
    check(before, after, kinds, seconds, target)


START = "%p:_(p0) = COPY $x0; %f:_(p0) = G_GLOBAL_VALUE @flag; %a:_(s32) = COPY $w1"
STEPS = {
    "store": "G_STORE %a(s32), %p(p0) :: (store (s32))",
    "load": "%r:_(s32) = G_LOAD %p(p0) :: (load (s32))",
    "early": "%e:_(s32) = G_LOAD %p(p0) :: (load (s32))",
    "reuse": "%r:_(s32) = COPY %e",
    "write-back": "G_STORE %r(s32), %p(p0) :: (store (s32))",
    "safe": "%e:_(s32) = G_LOAD %f(p0) :: (load (s32) from @flag)",
    "release": "G_STORE %a(s32), %f(p0) :: (store release (s32))",
    "relaxed": "G_STORE %a(s32), %f(p0) :: (store monotonic (s32))",
    "local": 'G_STORE %a(s32), %f(p0) :: (store syncscope("singlethread") release (s32))',
    "acquire": "%x:_(s32) = G_LOAD %f(p0) :: (load acquire (s32))",
    "fence": "G_FENCE 7, 1",
    "weak-fence": "G_FENCE 4, 1",
    "poll": "%e:_(s32) = G_LOAD %p(p0) :: (volatile load (s32))",
    "poll-again": "%r:_(s32) = G_LOAD %p(p0) :: (volatile load (s32))",
    "poll-unused": "%u:_(s32) = G_LOAD %p(p0) :: (volatile load (s32))",
}


def accesses(steps):
    lines = [STEPS[step] for step in steps.split()]
    result = "%r" if any(line.startswith("%r") for line in lines) else "%a"
    return ";".join([START, *lines, f"$w0 = COPY {result}", RET])


@pytest.mark.parametrize(
    ("before", "after", "kinds"),
    [
        ("store release", "release store", DIFFERS),
        ("release store", "store release", YES),
        ("load release", "release load", DIFFERS),
        ("release load", "load release", YES),
        ("acquire load", "load acquire", DIFFERS),
        ("load acquire", "acquire load", YES),
        ("acquire store", "store acquire", DIFFERS),
        ("store acquire", "acquire store", YES),
        ("store relaxed", "relaxed store", YES),
        ("store fence", "fence store", DIFFERS),
        ("fence load", "load fence", DIFFERS),
        ("store release store", "release store", DIFFERS),
        ("early acquire load", "early acquire reuse", YES),
        ("early release acquire load", "early release acquire reuse", DIFFERS),
        ("early fence load", "early fence reuse", YES),
        ("release", "relaxed", DIFFERS),
        ("relaxed", "release", YES),
        ("release", "local", DIFFERS),
        ("local", "release", YES),
        ("fence", "weak-fence", DIFFERS),
        ("fence store", "store", DIFFERS),
        ("store", "fence store", YES),
        ("load", "load write-back", DIFFERS),
        ("", "early", DIFFERS),
        ("", "safe", YES),
        ("poll poll-again", "poll poll-unused reuse", DIFFERS),
    ],
)
def test_memory_order(before, after, kinds, seconds):
    check(accesses(before), accesses(after), kinds, seconds)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(load", "(invariant load"),
        ("(load", "(dereferenceable load"),
        ("(s32))", "(s32), align 16)"),
        ("G_FADD", "nsz G_FADD"),
        ("G_FADD", "reassoc G_FADD"),
        ("csr_aarch64_aapcs", "csr_aarch64_allregs"),
        ("DOWN 16", "DOWN 0"),
        ("COPY $w1", "COPY killed $w1"),
    ],
)
def test_what_only_later_passes_act_on(old, new, seconds):
    call = "ADJCALLSTACKDOWN 16, 0, implicit-def $sp, implicit $sp; BL @g, csr_aarch64_aapcs, implicit-def $lr; ADJCALLSTACKUP 16, 0, implicit-def $sp, implicit $sp"
    code = f"liveins: $x0, $w1; {START}; %b:_(s32) = COPY $w1; {STEPS['load']}; %s:_(s32) = G_FADD %r, %a; {call}; $w0 = COPY %s; {RET}"
    header = "tracksRegLiveness: true\nframeInfo: { adjustsStack: true }"
    check(code, code.replace(old, new, 1), NOT_YES, seconds, header=header)
    if "G_FADD" in old or "load" in old or "align" in new:
        check(code.replace(old, new, 1), code, YES, seconds, header=header)


def value(*lines):
    return ";".join(
        ["%a:_(s32) = COPY $w0; %b:_(s32) = COPY $w1; %u:_(s32) = G_IMPLICIT_DEF", *lines, "$w0 = COPY %r", RET]
    )


def constant(name, number):
    return f"%{name}:_(s32) = G_CONSTANT i32 {number}"


@pytest.mark.parametrize(
    ("before", "after", "kinds"),
    [
        (f"{constant('k', 1)}; %m:_(s32) = G_AND %u, %k; %r:_(s32) = G_ADD %a, %m", f"{constant('k', 2)}; %r:_(s32) = G_ADD %a, %k", NOT_YES),
        (f"{constant('k', 1)}; %m:_(s32) = G_AND %u, %k; %r:_(s32) = G_ADD %a, %m", f"{constant('k', 1)}; %r:_(s32) = G_ADD %a, %k", YES),
        ("%t:_(s8) = G_TRUNC %u; %r:_(s32) = G_SEXT %t", "%r:_(s32) = COPY %a", NOT_YES),
        ("%r:_(s32) = G_XOR undef %v:_(s32), undef %v", "%r:_(s32) = COPY %a", DIFFERS),
        ("%r:_(s32) = G_XOR undef %v:_(s32), undef %v", "%r:_(s32) = G_XOR undef %v:_(s32), undef %w:_(s32)", DIFFERS),
        ("%r:gpr32 = CRC32Wrr %u, %a", "%r:gpr32 = CRC32Wrr %u, %b", UNCHECKED),
        ("%r:gpr32 = CRC32Wrr %u, %a", "%c:_(s32) = COPY %a; %r:gpr32 = CRC32Wrr %u, %c", YES),
    ],
)  # fmt: skip
def test_an_undefined_value_allows_only_what_it_can_give(before, after, kinds, seconds):
    check(value(before), value(after), kinds, seconds)


@pytest.mark.parametrize(("first", "second"), [(-1, 7), (-4, 4), (0, (1 << 61) - 1)])
def test_a_stand_in_tells_all_numbers_apart(first, second, seconds):
    code = "%k:_(s64) = G_CONSTANT i64 {}; $w0 = CRC32Xrr $w0, %k; " + RET
    check(code.format(first), code.format(second), UNCHECKED, seconds)


def test_tested_needs_the_change_to_reach_a_result(seconds):
    rare = f"%h:gpr32(s32) = CRC32Wrr %a, %b; {constant('z', 0)}; %c:_(s1) = G_ICMP intpred(eq), %h(s32), %z"
    code = f"{rare}; {constant('k', '{}')}; %r:_(s32) = G_SELECT %c(s1), %k, %a"
    check(value(code.format(1)), value(code.format(2)), UNCHECKED, seconds)


@pytest.mark.parametrize(
    ("promise", "kinds"), [("i8 zeroext %a", YES), ("i32 range(i32 0, 100) %a", YES), ("i8 %a", DIFFERS)]
)
def test_promised_arguments(promise, kinds, seconds):
    code = "%a:_(s32) = COPY $edi; {}; $eax = COPY %r; RET 0, $eax"
    masked = code.format(f"{constant('k', 255)}; %r:_(s32) = G_AND %a, %k")
    check(
        masked,
        code.format("%r:_(s32) = COPY %a"),
        kinds,
        seconds,
        X86,
        module=f"define i32 @f({promise}) {{ ret i32 0 }}",
    )


@pytest.mark.parametrize(("note", "kinds"), [(", !range !0", YES), ("", DIFFERS)])
def test_promised_range_of_a_load(note, kinds, seconds):
    module = "define i32 @f(ptr %p) { %v = load i32, ptr %p, !range !0\n  ret i32 %v }\n  !0 = !{i32 0, i32 2}"
    code = f"%p:_(p0) = COPY $x0; %v:_(s32) = G_LOAD %p(p0) :: (load (s32){note}); {{}}"
    masked = code.format(f"{constant('k', 1)}; %r:_(s32) = G_AND %v, %k; $w0 = COPY %r; {RET}")
    check(masked, code.format(f"$w0 = COPY %v; {RET}"), kinds, seconds, module=module)


@pytest.mark.parametrize(
    ("attributes", "kinds"), [("memory(none) nounwind willreturn", YES), ("memory(none) nounwind", DIFFERS)]
)
def test_a_call_may_go_only_if_it_is_pure(attributes, kinds, seconds):
    module = f"declare void @g() {attributes}\n  define void @f() {{ ret void }}"
    check("BL @g, csr_aarch64_aapcs, implicit-def $lr; RET_ReallyLR", "RET_ReallyLR", kinds, seconds, module=module)


@pytest.mark.parametrize(("result", "kinds"), [("$w0 = COPY $w0", YES), ("$w0 = COPY $w19", DIFFERS)])
def test_a_tail_call(result, kinds, seconds):
    call = f"BL @g, csr_aarch64_aapcs, implicit-def $lr, implicit $x0, implicit-def $w0; {result}; {RET}"
    check(call, "TCRETURNdi @g, 0, csr_aarch64_aapcs, implicit $sp, implicit $x0", kinds, seconds)


@pytest.mark.parametrize(("stored", "kinds"), [("%p, %q", UNCHECKED), ("%q, %q", DIFFERS)])
def test_an_escaped_object_may_give_its_place_to_another(stored, kinds, seconds):
    """If its address stays inside, a wrong result still shows."""
    start = f"%a:_(s32) = COPY $w0; %q:_(p0) = COPY $x1; %p:_(p0) = G_FRAME_INDEX %stack.0; {{}}G_STORE {stored} :: (store (p0))"
    rest = "%s:_(p0) = G_FRAME_INDEX %stack.{}; G_STORE %a, %s :: (store (s32)); BL @g, csr_aarch64_aapcs, implicit-def $lr"
    before = (
        f"{start.format('LIFETIME_START %stack.0; ')}; LIFETIME_END %stack.0; {rest.format(1)}; $w0 = COPY %a; {RET}"
    )
    after = f"{start.format('')}; {rest.format(0)}; $w0 = COPY {'%a' if kinds is UNCHECKED else '$wzr'}; {RET}"
    slot = "{{ id: {}, size: 4, alignment: 4 }}".format
    check(before, after, kinds, seconds, header=f"stack: [{slot(0)}, {slot(1)}]", new_header=f"stack: [{slot(0)}]")


@pytest.mark.parametrize(("flag", "register", "is_same"), [("frame-setup", "undef $rax", True), ("", "$rsi", False)])
def test_a_push_that_only_makes_room_stores_nothing(flag, register, is_same, seconds):
    call = "$rdi = COPY $rsp; CALL64pcrel32 @g, csr_64, implicit $rsp, implicit $rdi, implicit-def $rsp"
    rest = f"{call}; $rsp = ADD64ri32 $rsp, 8, implicit-def dead $eflags; RET64"
    before = f"$rsp = frame-setup SUB64ri32 $rsp, 8, implicit-def dead $eflags; {rest}"
    after = f"{flag} PUSH64r {register}, implicit-def $rsp, implicit $rsp; {rest}"
    header = "frameInfo: { stackSize: 8, isCalleeSavedInfoValid: true }\nstack: [{ id: 0, size: 8, offset: -16 }]"
    check(before, after, YES if is_same else DIFFERS, seconds, X86, header)


@pytest.mark.parametrize(("passed", "is_same"), [("implicit $rdi, ", True), ("implicit $rdi, implicit $rsi, ", False)])
def test_a_conditional_tail_call_passes_only_its_arguments(passed, is_same, seconds):
    test, ambient = "CMP32ri $edx, 5, implicit-def $eflags", "csr_64, implicit $rsp"
    call = f"bb.2:; TCRETURNdi64 @g, 0, {ambient}, implicit $ssp, implicit $rdi"
    before = f"{test}; JCC_1 %bb.2, 3, implicit $eflags; bb.1:; RET64; {call}"
    kept = "implicit $rcx, implicit-def $rcx"
    after = f"{test}; TCRETURNdi64cc @g, 0, 3, {ambient}, implicit $eflags, implicit $ssp, {passed}{kept}; bb.1:; RET64"
    check(before, after, YES | UNCHECKED if is_same else DIFFERS, seconds, X86)


def test_an_object_holds_nothing_after_its_lifetime(seconds):
    start, end = (
        "%a:_(s32) = COPY $w0; %p:_(p0) = G_FRAME_INDEX %stack.0; LIFETIME_START %stack.0",
        "LIFETIME_END %stack.0",
    )
    code = f"{start}; {STEPS['store']}; {{}}; {{}}; $w0 = COPY %r; {RET}"
    header = "stack: [{ id: 0, size: 4, alignment: 4 }]"
    check(code.format(STEPS["load"], end), code.format(end, STEPS["load"]), DIFFERS, seconds, header=header)
