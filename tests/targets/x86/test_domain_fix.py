import json
import re
from random import Random

import pytest
from support import body, cli, function_text, llc, needs_llc, optimize, parse_function

from mirtool.errors import MirError
from mirtool.machine import select_machine
from mirtool.machine.store import open_store
from mirtool.targets.x86.domains import forms, operation

X86 = "x86_64-linux-gnu"
ADDRESS = "$rdi, 1, $noreg, 0, $noreg"
SINGLE = "$xmm0 = ADDPSrr $xmm0, $xmm0, implicit $mxcsr"
DOUBLE = "$xmm0 = ADDPDrr $xmm0, $xmm0, implicit $mxcsr"
INTEGER = "$xmm0 = PADDDrr $xmm0, $xmm0"


def text_of(code):
    return function_text(code, header="")


def fixed(code, features=""):
    return body(optimize(text_of(code), "domain-fix", triple=X86, features=features))


def opcodes(code, features=""):
    return [line.split(" = ")[-1].split()[0] for line in fixed(code, features)]


@pytest.mark.parametrize(
    ("fixer", "load", "logic"),
    [(SINGLE, "MOVAPSrm", "ANDPSrr"), (DOUBLE, "MOVAPDrm", "ANDPDrr"), (INTEGER, "MOVDQArm", "PANDrr")],
)
def test_open_values_merge_and_collapse_together(fixer, load, logic):
    loads = [f"$xmm0 = MOVDQArm {ADDRESS}", f"$xmm1 = MOVAPDrm {ADDRESS}", f"$xmm2 = MOVDQArm {ADDRESS}"]
    assert opcodes([*loads, "$xmm0 = PANDrr $xmm0, $xmm1", fixer])[:4] == [load, load, "MOVAPSrm", logic]


def test_a_settled_source_decides():
    assert opcodes([INTEGER, "$xmm1 = MOVAPSrr $xmm0", f"MOVAPSmr {ADDRESS}, $xmm1"])[1:] == ["MOVDQArr", "MOVDQAmr"]


def test_values_merge_at_a_join():
    code = f"""
    bb.0:
      JCC_1 %bb.2, 4, implicit $eflags
    bb.1:
      $xmm0 = MOVAPSrm {ADDRESS}
      JMP_1 %bb.3
    bb.2:
      $xmm0 = MOVDQUrm {ADDRESS}
    bb.3:
      {DOUBLE}
    """
    assert opcodes(code)[1:4] == ["MOVAPDrm", "JMP_1", "MOVUPDrm"]


@pytest.mark.parametrize("before", ["NOOP", f"$xmm0 = MOVAPSrm {ADDRESS}"])
def test_the_end_of_a_loop_decides_the_start_of_a_loop_inside_it(before):
    code = f"""
    bb.0:
      {before}
    bb.1:
      NOOP
    bb.2:
      MOVAPSmr {ADDRESS}, $xmm0
      JCC_1 %bb.2, 4, implicit $eflags
    bb.3:
      $xmm0 = PSHUFLWri $xmm1, 3
      JCC_1 %bb.1, 4, implicit $eflags
    bb.4:
      RET64
    """
    assert opcodes(code)[2] == "MOVDQAmr"


@pytest.mark.parametrize(("mask", "store"), [("csr_64", "MOVAPSmr"), ("csr_64_allregs", "MOVDQAmr")])
def test_a_call_forgets_what_it_does_not_preserve(mask, store):
    call = f"CALL64r $rax, {mask}, implicit $rsp, implicit $ssp"
    assert opcodes([INTEGER, call, f"MOVAPDmr {ADDRESS}, $xmm0"])[2] == store


def test_debug_uses_decide_nothing_and_bundles_stay():
    assert opcodes([f"$xmm0 = MOVAPSrm {ADDRESS}", "DBG_VALUE $xmm0, $noreg", INTEGER])[0] == "MOVDQArm"
    assert "MOVAPSrr" in opcodes([INTEGER, "BUNDLE implicit-def $xmm1 {", "  $xmm1 = MOVAPSrr $xmm0", "}"])


@pytest.mark.parametrize(
    ("features", "source", "given", "wanted"),
    [
        ("+sse4.1", INTEGER, "BLENDPDrri $xmm0, $xmm1, 2", "PBLENDWrri $xmm0, $xmm1, 240"),
        ("+sse4.1", DOUBLE, "PBLENDWrri $xmm0, $xmm1, -16", "BLENDPDrri $xmm0, $xmm1, 2"),
        ("+sse4.1", DOUBLE, "PBLENDWrri $xmm0, $xmm1, 1", "PBLENDWrri $xmm0, $xmm1, 1"),
        ("+avx2", INTEGER, "BLENDPDrri $xmm0, $xmm1, 2", "PBLENDWrri $xmm0, $xmm1, 240"),
        ("+avx", INTEGER, "VBLENDPSrri $xmm0, $xmm1, 5", "VPBLENDWrri $xmm0, $xmm1, 51"),
        ("+avx2", INTEGER, "VBLENDPSrri $xmm0, $xmm1, 5", "VPBLENDDrri $xmm0, $xmm1, 5"),
        ("", SINGLE, "SHUFPDrri $xmm0, $xmm1, 1", "SHUFPSrri $xmm0, $xmm1, 78"),
        ("", SINGLE, "UNPCKHPDrr $xmm0, $xmm0", "MOVHLPSrr $xmm0, $xmm0"),
        ("", DOUBLE, "MOVHLPSrr $xmm0, $xmm1", "MOVHLPSrr $xmm0, $xmm1"),
        ("-sse2", INTEGER, "ANDPSrr $xmm0, $xmm1", "ANDPSrr $xmm0, $xmm1"),
        ("", INTEGER, "VANDPSrr $xmm0, $xmm1", "VANDPSrr $xmm0, $xmm1"),
        ("+avx512vl", SINGLE, "VPANDDZ128rr $xmm0, $xmm1", "VANDPSrr $xmm0, $xmm1"),
        ("+avx512vl", SINGLE, "VPANDDZ128rr $xmm0, $xmm16", "VPANDDZ128rr $xmm0, $xmm16"),
        ("+avx512vl,+avx512dq", SINGLE, "VPANDDZ128rr $xmm0, $xmm16", "VANDPSZ128rr $xmm0, $xmm16"),
        ("+avx512vl,+avx512dq", SINGLE, "VPANDDZ128rrkz $k1, $xmm0, $xmm1", "VANDPSZ128rrkz $k1, $xmm0, $xmm1"),
        ("+avx512vl,+avx512dq", DOUBLE, "VPANDDZ128rrkz $k1, $xmm0, $xmm1", "VANDPSZ128rrkz $k1, $xmm0, $xmm1"),
        ("+avx512vl", SINGLE, "VPANDDZ128rrkz $k1, $xmm0, $xmm1", "VPANDDZ128rrkz $k1, $xmm0, $xmm1"),
    ],
)
def test_forms(features, source, given, wanted):
    assert fixed([source, f"$xmm0 = {given}"], features)[1] == f"$xmm0 = {wanted}"


@pytest.mark.parametrize(("base", "wanted"), [("$r15", "VANDPSrm"), ("$r16", "VPANDDZ128rm")])
def test_vex_cannot_address_through_apx_registers(base, wanted):
    code = [SINGLE, f"$xmm0 = VPANDDZ128rm $xmm0, {base}, 1, $noreg, 0, $noreg"]
    assert opcodes(code, "+avx512vl,+egpr")[1] == wanted


def blended_bytes(opcode, immediate):
    """Which bytes come from the second source, by the ISA. The 256-bit word blend repeats its immediate."""
    element = {"PS": 4, "PD": 8, "W": 2, "D": 4}[re.search(r"BLEND(PS|PD|W|D)", opcode)[1]]
    return [immediate >> (byte // element % 8) & 1 for byte in range(32 if "Y" in opcode else 16)]


@pytest.mark.parametrize("features", ["+avx", "+avx2"])
@pytest.mark.parametrize(
    "opcode",
    [f"{kind}rri" for kind in ("BLENDPS", "BLENDPD", "PBLENDW")]
    + [f"V{kind}{width}rri" for kind in ("BLENDPS", "BLENDPD", "PBLENDW", "PBLENDD") for width in ("", "Y")],
)
def test_every_blend_keeps_its_bytes(opcode, features):
    r = "$ymm" if "Y" in opcode else "$xmm"
    code = [f"{r}0 = {opcode} {r}0, {r}1, {immediate}" for immediate in range(256)]
    function = parse_function(text_of(code), triple=X86, features=features)
    for immediate, inst in enumerate(function.instructions()):
        assert bool(forms(inst)) == function.machine.has(feature_needed(opcode))
        for form in [*forms(inst).values(), operation(inst).form]:
            assert blended_bytes(*form) == blended_bytes(opcode, immediate), (immediate, form)


def table_changes(feature):
    """Each pair of an opcode and another that it may become, on a CPU whose newest feature is this."""
    store, machine = open_store("x86"), select_machine(X86, "", f"+{feature}")
    for name in store.keys_under("domains/"):
        numbers = [number for level, number in store.get(f"domains/{name}").items() if machine.has(level)]
        rows = store.get(f"domain-choices/{numbers[-1]}")["rows"] if numbers else []
        yield from {(name, form[0]) for row in rows for form in row if form and form[0] != name}


def feature_needed(name):
    """By the ISA manual, for the operations whose forms differ in this."""
    if re.match(r"V(AND|ANDN|OR|XOR)P[SD]Z", name):
        return "avx512dq"
    if "Z" in name:
        return "avx512f"
    if re.match(r"VP(?!ERMIL|ERM2F)\w+Y|VPBLENDD|VPBROADCAST|V\w+I128|VBROADCASTS\w+rr", name):
        return "avx2"
    return "avx" if name.startswith("V") else "sse4.1" if re.search("BLEND|EXTR", name) else "sse2"


@pytest.mark.parametrize("feature", ["sse2", "sse4.1", "avx", "avx2", "avx512f", "avx512dq"])
def test_no_form_needs_more_than_the_cpu_has(feature):
    has = select_machine(X86, "", f"+{feature}").has
    changes = [(old, new) for old, new in table_changes(feature) if has(feature_needed(old))]
    assert len(changes) > 100
    assert [(old, new) for old, new in changes if not has(feature_needed(new))] == []


def test_masked_and_broadcast_forms_keep_their_element_width():
    changes = [pair for pair in table_changes("avx512dq") if re.search(r"r[rm](b|b?kz?)$", pair[0])]
    assert len(changes) > 100
    for pair in changes:
        assert len({bool(re.search("(PD|Q)Z", name)) for name in pair}) == 1, pair


def test_virtual_registers_are_refused():
    with pytest.raises(MirError, match="allocated registers"):
        fixed("%0:vr128 = MOVAPSrr $xmm0")


def random_code(seed):
    rng = Random(seed)
    templates = [
        "$xmm{0} = VPANDrr $xmm{1}, $xmm{2}",
        "$xmm{0} = VXORPDrr $xmm{1}, $xmm{2}",
        "$xmm{0} = VPADDDrr $xmm{1}, $xmm{2}",
        "$xmm{0} = VADDPDrr $xmm{1}, $xmm{2}, implicit $mxcsr",
        "$xmm{0} = VBLENDPDrri $xmm{1}, $xmm{2}, {3}",
        "$xmm{0} = VPUNPCKLQDQrr $xmm{1}, $xmm{2}",
        "$xmm{0} = VPSHUFDri $xmm{1}, {3}",
        "$xmm{0} = VMOVAPSrr $xmm{1}",
        f"$xmm{{0}} = VMOVDQUrm {ADDRESS}",
        f"VMOVUPSmr {ADDRESS}, $xmm{{1}}",
    ]
    code = [rng.choice(templates).format(*(rng.randrange(4) for _ in range(4))) for _ in range(25)]
    return function_text(["liveins: $rdi, $xmm0, $xmm1, $xmm2, $xmm3", *code, "RET64 implicit $xmm0, implicit $xmm1"])


@pytest.mark.parametrize("seed", range(4))
def test_the_equivalence_check_accepts_the_pass(seed):
    text = random_code(seed)
    result = cli("opt", "-", "--passes=domain-fix", "--equiv", f"--mtriple={X86}", "--mattr=+avx2", input=text)
    assert (result.exit_code, "unchecked" in result.stderr) == (0, False), result.stderr
    assert body(result.stdout) != body(text)


@pytest.mark.parametrize(
    ("new", "is_same"),
    [("PBLENDWrri $xmm0, $xmm1, 240", True), ("PBLENDWrri $xmm0, $xmm1, 2", False), ("PORrr $xmm0, $xmm1", False)],
)
def test_the_equivalence_check_tells_operations_apart(tmp_path, new, is_same):
    for name, line in {"old": "BLENDPDrri $xmm0, $xmm1, 2", "new": new}.items():
        (tmp_path / name).write_text(
            function_text(["liveins: $xmm0, $xmm1", f"$xmm0 = {line}", "RET64 implicit $xmm0"])
        )
    result = cli("equiv", tmp_path / "old", tmp_path / "new", f"--mtriple={X86}", "--mattr=+sse4.1")
    assert result.exit_code in ((0,) if is_same else (1, 3)), result.output


@needs_llc
@pytest.mark.parametrize("features", ["+avx", "+avx2"])
def test_llc_accepts_the_result(features):
    llc(optimize(random_code(0), "domain-fix", triple=X86, features=features), triple=X86, features=features)


def test_analyze_follows_values_round_a_loop():
    code = f"""
    bb.0:
      {SINGLE}
    bb.1:
      $xmm1 = MOVAPSrr $xmm0
      $xmm0 = PXORrr undef $xmm0, undef $xmm0
      JCC_1 %bb.1, 4, implicit $eflags
    bb.2:
      {INTEGER}
    """
    arguments = ("analyze", "domains", "-", f"--mtriple={X86}")
    (record,) = json.loads(cli(*arguments, "--json", input=text_of(code)).stdout)["functions"]
    (crossing,) = record["crossings"]
    assert record["count"] == 1
    assert [crossing[key] for key in ("block", "register", "from", "to")] == ["bb.1", "$xmm0", "integer", "single"]
    assert crossing["from_line"] == crossing["line"] + 1
    assert "MOVAPSrr" in cli(*arguments, input=text_of(code)).stdout


@pytest.mark.parametrize(
    ("triple", "code", "message"),
    [(X86, "%0:vr128 = MOVAPSrr $xmm0", "allocate registers"), ("aarch64", "$x0 = COPY $x1", "known only for x86")],
)
def test_analyze_refuses_what_it_cannot_follow(triple, code, message):
    result = cli("analyze", "domains", "-", f"--mtriple={triple}", input=text_of(code))
    assert result.exit_code != 0
    assert message in result.stderr
