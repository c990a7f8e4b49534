"""`mirtool analyze`."""

import json
import os
import random
import re
import subprocess

import pytest
from cli_support import MIRTOOL, foldable
from support import ROOT, cli, function_text

GPU = "--mcpu=gfx90a"
X86 = "--mtriple=x86_64"


def analyze(analysis, code, target=GPU):
    result = cli("analyze", analysis, "--json", target, input=function_text(code))
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)["functions"][0]


def peaks(code, target=GPU):
    return {file: peak["peak"] for file, peak in analyze("pressure", code, target)["files"].items()}


def live(code, target=GPU):
    return [(block["live_in"], block["live_out"]) for block in analyze("liveness", code, target)["blocks"]]


def test_the_peak_has_its_place_and_only_the_live_parts():
    code = """
        %0:vreg_128 = IMPLICIT_DEF
        %1:vreg_96 = IMPLICIT_DEF ; here
        S_NOP 0, implicit %0.sub0, implicit %0.sub2_sub3, implicit %1, implicit undef %0
        DBG_VALUE %0, $noreg
    """
    peak = {"peak": 6, "block": "bb.0", "line": 7, "instruction": "%1:vreg_96 = IMPLICIT_DEF"}
    assert analyze("pressure", code)["files"] == {"vgpr": {**peak, "live": ["%0.sub0", "%0.sub2_sub3", "%1"]}}


def test_a_peak_at_the_start_of_a_block_has_no_instruction():
    peak = analyze("pressure", "liveins: $vgpr0_vgpr1\nS_ENDPGM 0, implicit $vgpr0_vgpr1")["files"]["vgpr"]
    assert (peak["instruction"], peak["line"], peak["live"]) == (None, 5, ["$vgpr0", "$vgpr1"])


@pytest.mark.parametrize(
    ("target", "kind", "expected"),
    [
        (GPU, "sgpr_256", {"sgpr": 8}),
        (GPU, "sreg_64", {"sgpr": 2}),
        (GPU, "areg_128", {"agpr": 4}),
        (GPU, "av_64", {"vgpr": 2}),
        (GPU, "vgpr_16", {"vgpr": 1}),
        (GPU, "vreg_1", {"sgpr": 2}),
        ("--mcpu=gfx1100", "vcc(s1)", {"sgpr": 1}),
        (GPU, "vgpr(<3 x s32>)", {"vgpr": 3}),
        (GPU, "sgpr(p1)", {"sgpr": 2}),
        (GPU, "_(s64)", {"unassigned": 2}),
        (X86, "gr8", {"gpr": 1}),
        (X86, "fr64", {"vector": 1}),
        (X86, "vecr(<4 x s32>)", {"vector": 1}),
        ("--mtriple=aarch64", "qqq", {"fpr": 3}),
        ("--mtriple=aarch64", "zpr", {"fpr": 1}),
        ("--mtriple=aarch64", "gpr(s64)", {"gpr": 1}),
        ("--mtriple=riscv64", "vrm4", {"vector": 4}),
        ("--mtriple=riscv64", "gprb(s64)", {"gpr": 1}),
        ("--mtriple=hexagon", "doubleregs", {"gpr": 2}),
        ("--mtriple=powerpc64", "g8rc", {"g8rc": 1}),
    ],
)
def test_what_one_register_needs(target, kind, expected):
    assert peaks(f"%0:{kind} = IMPLICIT_DEF", target) == expected


@pytest.mark.parametrize(("flag", "expected"), [("", 1), ("early-clobber ", 2)])
def test_a_result_reuses_its_operand_unless_it_clobbers_early(flag, expected):
    assert peaks(f"%0:vgpr_32 = IMPLICIT_DEF\n{flag}%1:vgpr_32 = COPY %0") == {"vgpr": expected}


def test_phis_read_in_their_predecessors():
    code = """
        bb.0:
          %0:vgpr_32 = IMPLICIT_DEF
          %3:sreg_32 = IMPLICIT_DEF
        bb.1:
          %1:vgpr_32 = PHI %0, %bb.0, %2, %bb.1
          %2:vgpr_32 = COPY %1
          S_CBRANCH_EXECZ %bb.1, implicit $exec
        bb.2:
          S_ENDPGM 0, implicit %3
    """
    assert live(code) == [([], ["%0", "%3"]), (["%3"], ["%2", "%3"]), (["%3"], [])]


@pytest.mark.parametrize(("flag", "expected"), [("", ["%0.sub1"]), ("undef ", [])])
def test_writing_a_part_keeps_the_rest_unless_undef(flag, expected):
    code = f"bb.0:\n  %0:vreg_64 = IMPLICIT_DEF\nbb.1:\n  {flag}%0.sub0 = IMPLICIT_DEF\n  S_ENDPGM 0, implicit %0"
    assert live(code)[1][0] == expected


def test_parts_of_a_physical_tuple_that_were_never_written_are_not_live():
    assert live("$vgpr0 = IMPLICIT_DEF\nS_ENDPGM 0, implicit $vgpr0_vgpr1") == [([], [])]


def test_a_call_ends_what_it_does_not_preserve():
    code = "liveins: $ebx, $ecx\nCALL64pcrel32 &g, csr_64, implicit $rsp\nRET64 implicit $ebx, implicit $ecx"
    assert live(code, X86) == [(["$rbx"], [])]


def test_a_bundle_is_one_instruction():
    code = """
        liveins: $vgpr0, $vgpr1
        BUNDLE {
          $vgpr0 = COPY $vgpr1
          $vgpr1 = COPY $vgpr0
          S_NOP 0, implicit internal $vgpr1
        }
    """
    assert live(code) == [(["$vgpr0", "$vgpr1"], [])]


@pytest.mark.parametrize("seed", range(20))
def test_random_code_agrees_with_a_search_of_every_path(seed):
    rng = random.Random(seed)
    parts = [f"%{number}.sub{part}" for number in range(3) for part in range(2)]
    steps = [[(rng.random() < 0.6, rng.choice(parts)) for _ in range(4)] for _ in range(5)]
    edges = [rng.sample(range(5), rng.randint(1, 2)) for _ in steps]
    code = []
    for number, block in enumerate(steps):
        code += [f"bb.{number}:", f"  successors: {', '.join(f'%bb.{to}' for to in edges[number])}"]
        code += [f"  {part}:vreg_64 = IMPLICIT_DEF" if writes else f"  KILL {part}:vreg_64" for writes, part in block]

    def is_live(part, number, start):
        pending, seen = [(number, start)], set()
        while pending:
            number, start = pending.pop()
            first = next((writes for writes, name in steps[number][start:] if name == part), None)
            if first is False:
                return True
            if first is None and number not in seen:
                seen.add(number)
                pending += [(to, 0) for to in edges[number]]
        return False

    def needed(number, start):
        written = {name for writes, name in steps[number][:start][-1:] if writes}
        return len(written | {part for part in parts if is_live(part, number, start)})

    assert peaks(code) == {"vgpr": max(needed(number, start) for number in range(5) for start in range(5))}


def test_stats_name_the_opcodes_with_no_semantics():
    text = function_text(["$x0 = COPY $x1", "$x2 = COPY $x1", "BRAND_NEW $x0", "RET_ReallyLR"])
    record = json.loads(cli("analyze", "stats", "--mtriple=aarch64", "--json", input=text).stdout)["functions"][0]
    assert (record["with_semantics"], record["without_semantics"]) == (0.75, {"BRAND_NEW": 1})
    assert "75%  BRAND_NEW" in cli("analyze", "stats", "--mtriple=aarch64", input=text).stdout


def test_stats():
    record = json.loads(cli("analyze", "stats", ROOT / "examples/collatz-gfx90a.mir", "--json").stdout)["functions"][0]
    assert [record[key] for key in ("loops", "loads", "stores", "calls")] == [1, 2, 1, 0]
    assert sum(record["opcodes"].values()) == record["instructions"]


@pytest.mark.parametrize("analysis", ["stats", "liveness", "pressure"])
def test_tables_keep_names_as_text_with_any_number_of_workers(analysis):
    text = foldable("'[bold]a'") + foldable("b") + "---\nname: no_body\n...\n"
    alone, shared = (cli("analyze", analysis, GPU, "-j", jobs, input=text).stdout for jobs in (1, 2))
    assert alone == shared
    assert "[bold]a" in alone
    assert "no_body" in alone
    assert "no_body" not in cli("analyze", analysis, GPU, "--function=b", input=text).stdout


def test_a_missing_target_is_noted():
    assert "give --mtriple" in cli("analyze", "pressure", input=foldable()).stderr


@pytest.mark.parametrize("jobs", [1, 2])
def test_bad_input_is_located(jobs):
    result = cli("analyze", "liveness", GPU, "-j", jobs, input=foldable() + function_text("%0 = = 1", "g"))
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith("<stdin>:18:")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_table_that_cannot_be_written_is_an_error():
    with open("/dev/full", "w") as full:
        command = [*MIRTOOL, "analyze", "stats", GPU]
        done = subprocess.run(command, input=foldable(), stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert "cannot write" in done.stderr


def test_a_piped_table_wraps_its_last_column_and_loses_no_word():
    names = [f"%{number}" for number in range(100)]
    code = ["bb.0:", *(f"  {name}:vgpr_32 = IMPLICIT_DEF" for name in names), "bb.1:", f"  KILL {', '.join(names)}"]
    table = cli("analyze", "liveness", GPU, input=function_text(code)).stdout
    assert [word for word in table.split() if word.startswith("%")] == names * 2
    assert 190 < max(map(len, table.splitlines())) <= 200


def test_long_rows_of_liveness_give_the_differences_that_lead_to_the_whole_lists():
    names = [f"%{number}" for number in range(1, 120)]
    code = ["bb.0:", "  %0:vreg_64_align2 = IMPLICIT_DEF", *(f"  {name}:vgpr_32 = IMPLICIT_DEF" for name in names)]
    code += ["bb.1:", "  KILL %0.sub0, %1", "  %200:vgpr_32 = IMPLICIT_DEF", "bb.2:", "  KILL %0.sub1, %200"]
    code += ["bb.3:", f"  KILL {', '.join(names[1:])}"]
    table = cli("analyze", "liveness", GPU, input=function_text(code)).stdout
    rows = [" ".join(row.split()) for row in re.split(r"(?:bb\.\d +in|out) ", table)[1:]]
    whole = " ".join(["%0", *names])
    changes = ["as above -%0.sub0 -%1 +%200", "as above", "as above -%0.sub1 -%200", "as above"]
    assert rows == ["-", whole, "as above", *changes, "-"]
    assert live(code)[2] == (["%0.sub1", *names[1:], "%200"], names[1:])
