"""Which machine a triple, the flags, the attributes and the RUN line give."""

import subprocess

import pytest
from support import AMDGPU, cli, function_text, llc, needs, needs_llc, optimize, parse_function

from mirtool.analysis.registers import reservations
from mirtool.machine import select_machine

BIG = """aarch64_be armeb armebv7 armv7eb thumbeb bpfeb bpf_be lanai m68k mips mipseb mipsallegrex mipsisa32r6 mipsr6 mips64
    mipsn32 mipsisa64r6 mips64r6 powerpc powerpcspe ppc ppc32 ppc64 ppu riscv32be riscv64be s390x systemz sparc sparcv9
    sparc64 xscaleeb"""
LITTLE = "aarch64 armv7 bpfel mipsel mipsr6el mips64el ppcle ppc64le powerpc64le riscv32 sparcel wasm32 x86_64 xscale"
HIGH_WORD = function_text("""
    %x:_(s64) = COPY $x10
    %a:_(s32) = G_TRUNC %x
    %z:_(s32) = G_CONSTANT i32 0
    %v:_(<2 x s32>) = G_BUILD_VECTOR %a, %z
    %w:_(s64) = G_BITCAST %v
    %n:_(s64) = G_CONSTANT i64 32
    %r:_(s64) = G_LSHR %w, %n
    $x10 = COPY %r
    PseudoRET implicit $x10
""")


def file(run="", triple="", attributes=""):
    lines = [f'target triple = "{triple}"'] * bool(triple) + [f"define void @f() {attributes} {{ ret void }}"]
    module = "".join(f"  {line}\n" for line in lines)
    return f"# RUN: llc {run} %s\n--- |\n{module}...\n" + function_text("bb.0:")


def chosen(text, **flags):
    return parse_function(text, **flags).machine


@pytest.mark.parametrize(
    ("arch", "cpu"),
    [
        ("amdgpu9.0a", "gfx90a"),
        ("amdgpu9.50", "gfx950"),
        ("amdgpu12.01", "gfx1201"),
        ("amdgpu10.3", "gfx10-3-generic"),
        ("amdgpu11", "gfx11-generic"),
        ("amdgpu", ""),
    ],
)
def test_a_triple_names_the_gpu(arch, cpu):
    machine = chosen(file(triple=f"{arch}-amd-amdhsa"))
    assert (machine.arch, machine.cpu, machine.unknown_cpu) == ("amdgpu", cpu, False)
    assert chosen(file("-mcpu=gfx900", f"{arch}-amd-amdhsa")).cpu == "gfx900"


@pytest.mark.parametrize(
    ("run", "module", "expected"),
    [
        ("-mtriple=aarch64-apple-ios", "aarch64-linux", "aarch64-apple-ios"),
        ("-march=x86-64", "aarch64-linux", "x86_64-linux"),
        ("-march=amdgcn", "amdgpu9.42-amd-amdhsa", "amdgpu9.42-amd-amdhsa"),
        ("-march=rv64gc", "riscv64-linux", "riscv64-linux"),
        ("-march=hexagon", "", "hexagon"),
    ],
)
def test_the_run_line_counts_as_flags(run, module, expected):
    assert chosen(file(run, module)).triple == expected


def test_the_parts_of_a_triple_may_stand_in_any_order():
    assert select_machine("linux-gnu-x86_64").arch == "x86"


@pytest.mark.parametrize("on_run_line", [False, True])
@pytest.mark.parametrize(
    ("attribute", "mattr", "has_m"),
    [
        ("+m", "-m", False),
        ("-m", "+m", True),
        ("-m", "m", True),
        ("", "+M", True),
        ("+M", "+a", False),
        ("+m", "+a", True),
    ],
)
def test_mattr_follows_the_attribute(attribute, mattr, has_m, on_run_line):
    text = file(f"-mattr={mattr}" * on_run_line, "riscv64", f'"target-features"="{attribute}"')
    assert chosen(text, features="" if on_run_line else mattr).has("m") == has_m


def test_a_given_mattr_replaces_that_of_the_run_line():
    assert not chosen(file("-mattr=+m", "riscv64"), features="+a").has("m")


def test_the_run_lines_features_reach_a_function_with_its_own_cpu():
    machine = chosen(file("-mcpu=gfx1030 -mattr=+wavefrontsize64", AMDGPU, '"target-cpu"="gfx1100"'))
    assert (machine.cpu, machine.wave_size) == ("gfx1100", 64)


@pytest.mark.parametrize("feature", ["wavefrontsize64", "+WavefrontSize64"])
def test_a_loosely_spelt_feature_sets_the_wave_size(feature):
    assert select_machine(AMDGPU, "gfx1030", feature).wave_size == 64


def test_a_target_id_is_a_gpu_with_features():
    machine = select_machine(AMDGPU, "gfx90a:xnack+:sramecc-")
    assert (machine.cpu, machine.unknown_cpu, machine.unknown_features) == ("gfx90a", False, ())
    assert (machine.has("xnack"), machine.has("sramecc")) == (True, False)
    assert not select_machine(AMDGPU, "gfx90a:xnack+", "-xnack").has("xnack")


def test_a_misspelt_feature_gets_one_warning():
    text = file(triple=AMDGPU, attributes='"target-features"="-from-another-version"')
    result = cli("opt", "--passes=dce", "--mattr=+wavefrontsize46,+xnack,+wavefrontsize46", input=text)
    assert result.exit_code == 0
    assert result.stderr.startswith("mirtool: warning: unknown feature 'wavefrontsize46' is ignored")
    assert ("did you mean 'wavefrontsize64'?" in result.stderr, result.stderr.count("\n")) == (True, 1)


@pytest.mark.parametrize(
    ("cpu", "feature", "opcode"),
    [
        ("gfx942", "-gfx940-insts", "V_FMAAK_F32"),
        ("gfx90a", "-dl-insts", "V_FMAC_F32_e64"),
        ("gfx90a", "-packed-fp32-ops", "V_PK_ADD_F32"),
        ("gfx900", "-mad-mac-f32-insts", "V_MADAK_F32"),
        ("gfx700", "-mad-mac-f32-insts", "V_MADAK_F32"),
        ("gfx900", "-gfx9", "V_ADD_U32_e32"),
        ("gfx1200", "-salu-float", "S_ADD_F32"),
    ],
)
def test_a_feature_takes_opcodes_away(cpu, feature, opcode):
    assert select_machine(AMDGPU, cpu, "+xnack").supports(opcode)
    assert not select_machine(AMDGPU, cpu, feature).supports(opcode)
    assert select_machine(AMDGPU, cpu, feature).supports("V_MOV_B32_e32")


def test_no_relation_leads_to_an_opcode_that_a_feature_took():
    assert "e32" in select_machine(AMDGPU, "gfx90a").opcode("V_FMAC_F32_e64").related
    assert "e32" not in select_machine(AMDGPU, "gfx90a", "-dl-insts").opcode("V_FMAC_F32_e64").related


@needs_llc
@pytest.mark.parametrize(("features", "folds"), [("", True), ("-gfx940-insts", False)])
def test_fold_writes_what_llc_can_encode(features, folds):
    code = """
        liveins: $vgpr0, $vgpr1
        %a:vgpr_32 = COPY $vgpr0
        %b:vgpr_32 = COPY $vgpr1
        %k:vgpr_32 = V_MOV_B32_e32 1092616192, implicit $exec
        %r:vgpr_32 = nofpexcept V_FMA_F32_e64 0, %a, 0, %b, 0, %k, 0, 0, implicit $mode, implicit $exec
        $vgpr0 = COPY %r
        SI_RETURN implicit $vgpr0
    """
    folded = optimize(function_text(code), "fold", cpu="gfx942", features=features)
    assert ("v_fmaak_f32" in llc(folded, "-start-after=si-fold-operands", cpu="gfx942", features=features)) == folds


def test_byte_order_of_triples():
    names = BIG.split() + LITTLE.split()
    assert [name for name in names if select_machine(f"{name}-unknown-linux").is_big_endian] == BIG.split()


@needs("opt-22")
@pytest.mark.parametrize("name", BIG.split()[::4] + LITTLE.split()[::4])
def test_llvm_agrees_on_the_byte_order(name):
    printed = subprocess.run(["opt-22", "-S", f"-mtriple={name}"], input="", capture_output=True, text=True).stdout
    assert ('datalayout = "E' in printed) == select_machine(name).is_big_endian


@pytest.mark.parametrize(
    ("triple", "layout", "is_folded"),
    [("riscv64", "", True), ("riscv64be", "", False), ("mips64r6", "", False), ("new64", "E-p:64:64", False)],
)
def test_element_0_is_the_low_word_only_if_little_endian(triple, layout, is_folded):
    module = f'--- |\n  target datalayout = "{layout}"\n  define void @f() {{ ret void }}\n...\n'
    assert ("G_LSHR" not in optimize(module + HIGH_WORD, "combine", triple=triple)) == is_folded


@pytest.mark.parametrize(
    "system",
    [
        "apple-visionos1.0",
        "apple-bridgeos",
        "apple-macosx14",
        "pc-msys",
        "w64-mingw32",
        "linux-android21",
        "linux-ohos",
        "fuchsia",
        "linux-gnu",
    ],
)
def test_platforms_keep_x18(system):
    function = parse_function(function_text("RET_ReallyLR"), triple=f"arm64-{system}")
    assert (function.machine.registers.units("$w18") <= reservations(function).certain) == (system != "linux-gnu")
