"""The rules of `peephole` for addresses, lane masks, copies and encodings. Each runs alone, and `equiv` proves it."""

import re

import pytest
from support import llc, needs_llc

import mirtool
from mirtool.targets.amdgpu.peephole import Peephole
from mirtool.transform.base import Log

INPUTS = "v0, v1, v2, v3, v4, v5, s4, s5, s6, s7"


def instruction(line):
    """Adds the implicit operands."""
    opcode = re.search(r"\b[A-Z]\w+", line)[0]
    if re.match(r"V_CMP_.*e32|V_ADDC?_(CO_)?U32_e32", opcode) and opcode != "V_ADD_U32_e32":
        line += ", implicit-def VCC"
    if re.match(r"V_(CNDMASK|ADDC).*e32", opcode):
        line += ", implicit VCC"
    if "_F32" in opcode or "_F64" in opcode:
        line = line.replace(opcode, f"nofpexcept {opcode}") + ", implicit $mode"
    line += ", implicit-def $exec" * bool(re.search("SAVEEXEC|CMPX", opcode))
    line += ", implicit-def $scc" * bool(re.match(r"S_(AND|OR|XOR|NOT|CMP|ADD|LSH)", opcode))
    line += ", implicit $scc" * opcode.startswith("S_CSELECT")
    return line + ", implicit $exec" * bool(re.search("^V_|SAVEEXEC|EXECZ|GLOBAL", opcode))


def function(code, cpu):
    """`v0` stands for `$vgpr0`, `s4:5` for a pair, and `|` starts a block with its live-ins. It returns `v0` and `v1`."""
    lines = []
    for number, block in enumerate(f"{INPUTS}; {code}".split("|")):
        liveins, *rest = (line.strip() for line in block.split(";"))
        lines += [f"bb.{number}:", f"  liveins: {liveins}"]
        lines += ["  " + (line if line.startswith("BUNDLE") else instruction(line)) for line in rest if line]
    body = "\n".join([*lines, "  SI_RETURN implicit v0, implicit v1"]).replace("\n", "\n  ")
    body = re.sub(r"\b([vs])(\d+):(\d+)", r"$\1gpr\2_\1gpr\3", body)
    body = re.sub(r"\b([vs])(\d+)\b", r"$\1gpr\2", body).replace("VCC", "$vcc" if cpu[3] == "9" else "$vcc_lo")
    return f"""--- |
  target triple = "amdgcn-amd-amdhsa"
  @a = external hidden addrspace(4) constant [64 x i32]
  @b = external hidden addrspace(4) constant [64 x i32]
  define void @f() "target-cpu"="{cpu}" {{ ret void }}
...
---
name: f
tracksRegLiveness: true
noVRegs: true
body: |
  {body}
...
"""


def address(first, symbol, offset=0):
    low, high, pair = f"s{first}", f"s{first + 1}", f"s{first}:{first + 1}"
    return f"""BUNDLE implicit-def {pair}, implicit-def $scc {{
    {pair} = S_GETPC_B64
    {low} = S_ADD_U32 internal {low}, target-flags(amdgpu-rel32-lo) @{symbol} + {offset + 4}, implicit-def $scc
    {high} = S_ADDC_U32 internal {high}, target-flags(amdgpu-rel32-hi) @{symbol} + {offset + 12}, \
implicit-def $scc, implicit internal $scc
  }}"""


def two_loads(first, second, between=""):
    load = "v{} = GLOBAL_LOAD_DWORD_SADDR s{}:{}, v2, 0, 0".format
    one, other = (
        f"{address(*each)}; {load(number, each[0], each[0] + 1)}" for number, each in enumerate((first, second))
    )
    return f"{one}; {between}; {other}"


def branches(inner="v0 = V_MOV_B32_e32 1", nested=True, switched="s8:9"):
    """An `if` with an `else`, at whose end is another `if`."""
    return f"""V_CMP_LT_U32_e32 5, v2; s8:9 = S_AND_SAVEEXEC_B64 VCC; s8:9 = S_XOR_B64 $exec, s8:9; S_CBRANCH_EXECZ %bb.2
        | v0, v1, v3, s4:5, s8:9; {inner}
        | v0, v1, v3, s8:9; {switched} = S_ANDN2_SAVEEXEC_B64 s8:9; S_CBRANCH_EXECZ %bb.4
        | v0, v1, v3, {switched}; V_CMP_LT_U32_e32 9, v3; s10:11 = S_AND_SAVEEXEC_B64 VCC; v1 = V_MOV_B32_e32 2;
          $exec = S_OR_B64 $exec, s10:11; {"" if nested else "v0 = V_MOV_B32_e32 3"}
        | v0, v1, {switched}; $exec = S_OR_B64 $exec, {switched}"""


BALANCED = "s12:13 = S_AND_SAVEEXEC_B64 s4:5; v0 = V_MOV_B32_e32 1; $exec = S_OR_B64 $exec, s12:13"
SUM = "v7 = V_MOV_B32_e32 s5; v6 = V_ADD_CO_U32_e32 s4, v2; v7 = V_ADDC_U32_e32 {}, v7; {}; v0 = GLOBAL_LOAD_DWORD v6:7, 8, 0"
SELECT = "v0 = V_CNDMASK_B32_e64 0, v0, 0, {}, {}"
USES_VCC = "V_CMP_LT_U32_e32 7, v4; v1 = V_CNDMASK_B32_e32 v1, v5"
AROUND = "V_CMP_LT_U32_e32 {}, v4; s8:9 = V_CMP_LT_U32_e64 v2, v3; " + "; ".join(
    [*(SELECT.format(each, "s8:9") for each in ("v2", "v3")), "v1 = V_CNDMASK_B32_e32 v1, v5"]
)
PAIR = "v7 = V_OR_B32_e32 64, v3; v6 = V_MOV_B32_e32 v2; v0:1 = V_ADD_F64_e64 0, v6:7, 0, v4:5, 0, 0"
FMA = "v6 = V_FMA_F32_e64 0, v2, 0, v3, 0, v4, 0, 0; v0 = V_XOR_B32_e32 v6, {}"
NEGATION = "s4:5 = S_{}; s4:5 = S_{}_B64 s4:5, s6:7; " + SELECT.format("v2", "s4:5")
MASKED = "s8:9 = V_CMP_LT_U32_e64 v2, v3; s8:9 = S_{}_B64 s8:9, s4:5; s8:9 = S_AND_B64 $exec, s8:9; " + SELECT.format(
    "v2", "s8:9"
)
TESTED = "s4 = S_{} s4, s5; S_CMP_LG_U32 s4, 0; s4 = S_CSELECT_B32 s6, s7; v0 = V_MOV_B32_e32 s4"
CARRY = "VCC = V_CMP_LT_U32_e64 v2, v3; v0, $sgpr_null = V_ADDC_U32_e64 v0, v2, VCC, 0"

# The rule, a GPU, code in which it fires, and similar code in which it must not.
CASES = [
    (
        "share-program-counter",
        "gfx90a",
        two_loads((8, "a"), (10, "b")),
        two_loads((8, "a"), (10, "b"), "INLINEASM &x, 1"),
    ),
    ("share-program-counter", "gfx1100", two_loads((8, "a"), (8, "b", 16)), None),
    ("share-program-counter", "gfx1010", None, two_loads((8, "a"), (10, "b"))),
    ("reuse-address", "gfx90a", two_loads((8, "a"), (10, "a")), two_loads((8, "a"), (10, "b"))),
    ("reuse-address", "gfx90a", two_loads((8, "a", 8), (8, "a")), two_loads((8, "a"), (8, "a"), "s9 = S_MOV_B32 0")),
    ("scalar-base", "gfx90a", SUM.format(0, ""), SUM.format(1, "")),
    ("scalar-base", "gfx900", SUM.format(0, "v1 = V_MOV_B32_e32 0"), SUM.format(0, "v2 = V_MOV_B32_e32 0")),
    ("scalar-base", "gfx90a", None, SUM.format(0, "s5 = S_MOV_B32 0")),
    ("scalar-base", "gfx90a", None, SUM.format(0, "v1 = V_MOV_B32_e32 v6")),
    ("keep-whole-mask", "gfx90a", branches(), branches("$exec = S_AND_B64 $exec, s4:5")),
    ("keep-whole-mask", "gfx900", branches(BALANCED), branches("v0 = V_MOV_B32_e32 s8")),
    ("one-restore", "gfx90a", branches(), branches(nested=False)),
    ("one-restore", "gfx90a", branches(switched="s14:15"), branches("$exec = S_AND_B64 $exec, s4:5")),
    ("mask-within-exec", "gfx90a", MASKED.format("AND"), MASKED.format("OR")),
    ("fold-negation", "gfx90a", NEGATION.format("NOT_B64 s4:5", "AND"), NEGATION.format("XOR_B64 s4:5, 1", "AND")),
    ("fold-negation", "gfx90a", NEGATION.format("XOR_B64 s4:5, -1", "OR"), None),
    ("fold-negation", "gfx90a", NEGATION.format("XOR_B64 s4:5, -1", "XOR"), None),
    ("compare-already-made", "gfx1100", TESTED.format("LSHR_B32"), TESTED.format("ADD_I32")),
    (
        "idle-copy",
        "gfx90a",
        "v0 = V_MOV_B32_e32 v1; v1 = V_MOV_B32_e32 v0",
        "v0 = V_MOV_B32_e32 v1; v1 = V_NOT_B32_e32 v0; v0 = V_XOR_B32_e32 v0, v1; v1 = V_MOV_B32_e32 v0",
    ),
    (
        "forward-copy",
        "gfx90a",
        "v6 = V_MOV_B32_e32 s4; v0 = V_SUB_U32_e32 v0, v6",
        "v6 = V_MOV_B32_e32 s4; v0 = V_SUB_U32_e32 s5, v6",
    ),
    (
        "forward-copy",
        "gfx1100",
        "v0 = V_MOV_B32_e32 v2; v0 = V_FMAC_F32_e32 v3, v4, v0",
        "v6 = V_MOV_B32_e32 v2; v2 = V_NOT_B32_e32 v3; v0 = V_XOR_B32_e32 v6, v2",
    ),
    (
        "compute-in-place",
        "gfx90a",
        "v6:7 = V_LSHLREV_B64_e64 3, v2:3; v0 = V_MOV_B32_e32 v6; v1 = V_MOV_B32_e32 v7",
        "v6 = V_NOT_B32_e32 v2; v1 = V_NOT_B32_e32 v0; v0 = V_MOV_B32_e32 v6",
    ),
    ("build-pair-in-place", "gfx90a", PAIR, f"{PAIR}; v0 = V_XOR_B32_e32 v0, v3"),
    ("mask-in-vcc", "gfx90a", f"{USES_VCC}; s8:9 = V_CMP_LT_U32_e64 v2, v3; {SELECT.format('v2', 's8:9')}", None),
    ("mask-in-vcc", "gfx90a", AROUND.format(7), AROUND.format(1000)),
    *(
        ("mask-in-vcc", "gfx1100", f"V_CMP_{test}_e32 v2, v3; {SELECT.format(7, 'VCC')}", None)
        for test in ("LT_U32", "LE_I32", "EQ_U32", "LT_F32", "NGE_F32", "LG_F32", "EQ_F32", "O_F32")
    ),
    (
        "mask-in-vcc",
        "gfx1100",
        None,
        f"V_CMP_LT_U32_e32 v2, v3; {SELECT.format(7, 'VCC')}; v1 = V_MOV_B32_e32 VCC",
    ),
    ("short-encoding", "gfx1201", None, CARRY),
    ("short-encoding", "gfx1100", CARRY, f"{CARRY}; v1 = V_CNDMASK_B32_e32 v1, v5"),
    (
        "short-encoding",
        "gfx90a",
        "v0 = V_SUB_F32_e64 0, v2, 0, 1065353216, 0, 0",
        "v0 = V_SUB_F32_e64 0, v2, 0, s4, 0, 0",
    ),
    ("accumulate-in-place", "gfx1100", FMA.format("v5"), FMA.format("v4")),
]
FIRES = [(rule, cpu, code) for rule, cpu, code, _ in CASES if code]
STAYS = [(rule, cpu, code) for rule, cpu, _, code in CASES if code]


def optimized(rule, text):
    """`one-restore` builds on `keep-whole-mask`."""
    module, log = mirtool.parse(text), Log()
    kept = {rule, "keep-whole-mask"}
    Peephole(disabled=frozenset(Peephole.rules) - kept).run(module.function("f"), log)
    return str(module), log.counts[rule]


@pytest.mark.parametrize(("rule", "cpu", "code"), FIRES, ids=[case[0] for case in FIRES])
def test_rule_fires_and_is_proved(rule, cpu, code):
    text = function(code, cpu)
    after, count = optimized(rule, text)
    assert count
    assert mirtool.parse(text).equiv(mirtool.parse(after))[0] == "proved"


@pytest.mark.parametrize(("rule", "cpu", "code"), STAYS, ids=[case[0] for case in STAYS])
def test_rule_leaves_alone(rule, cpu, code):
    assert not optimized(rule, function(code, cpu))[1]


@needs_llc
@pytest.mark.parametrize("cpu", ["gfx90a", "gfx1100"])
def test_shared_program_counter_has_the_right_addends_in_finished_code(cpu):
    code = f"{two_loads((8, 'a'), (8, 'b'))}; {address(8, 'a')}; v1 = V_XOR_B32_e32 s8, v1"
    after, count = optimized("share-program-counter", function(code, cpu))
    assembly = llc(after, "-start-after=postmisched", cpu=cpu)
    following = assembly.split("s_getpc_b64")[1].splitlines()[1:7]
    assert count == 2
    assert [int(line.rsplit("+", 1)[1]) for line in following] == [4, 12, 20, 28, 36, 44]
