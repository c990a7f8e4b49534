"""Each case is written with the right flags. They must come back when stripped, and when set everywhere."""

import random
import re

import pytest
from support import body, function_text, llc, needs_llc, optimize

X86 = {"triple": "x86_64-linux-gnu"}
GPU = {"cpu": "gfx900"}
TRACKED = "tracksRegLiveness: true"
SAVES_R12 = (
    f"{TRACKED}\nfixedStack:\n  - {{ id: 0, type: spill-slot, offset: -16, size: 8, callee-saved-register: '$r12' }}"
)

CASES = {
    "loop": (X86, TRACKED, """
        bb.0:
          liveins: $edi
          %0:gr32 = COPY killed $edi
          %1:gr32 = MOV32ri 1
        bb.1:
          %2:gr32 = PHI %1, %bb.0, %3, %bb.1
          %3:gr32 = ADD32rr killed %2, %0, implicit-def $eflags
          JCC_1 %bb.1, 4, implicit killed $eflags
        bb.2:
          dead %4:gr32 = ADD32rr killed %3, undef %0, implicit-def dead $eflags
          RET 0"""),
    "units": (X86, TRACKED, """
        bb.0:
          liveins: $ecx
          $edx = MOV32rr $ecx
        bb.1:
          liveins: $cl, $edx
          $al = MOV8rr killed $cl
          RET 0, killed $al, killed $edx"""),
    "call": (X86, TRACKED, """
        bb.0:
          liveins: $rdi
          dead $ecx = MOV32ri 1
          $r12d = MOV32ri 1
        bb.1:
          liveins: $rdi, $r12d
          CALL64r killed $rdi, csr_64, implicit $rsp, implicit $ssp, implicit-def $eax
          RET 0, killed $eax, killed $r12d"""),
    "landing pad": (X86, TRACKED, """
        bb.0:
          successors: %bb.1, %bb.2
          liveins: $rdi
          $r12d = MOV32ri 1
          CALL64r killed $rdi, csr_64, implicit $rsp, implicit $ssp, implicit-def dead $rax
          $r12d = MOV32ri 2
        bb.1:
          liveins: $r12d
          RET 0, killed $r12d
        bb.2 (landing-pad):
          liveins: $rax, $r12d
          RET 0, killed $rax, killed $r12d"""),
    "callee-saved": (X86, SAVES_R12, """
        bb.0:
          liveins: $r12
          PUSH64r killed $r12, implicit-def $rsp, implicit $rsp
          $r12 = POP64r implicit-def $rsp, implicit $rsp
        bb.1:
          liveins: $r12
          RET 0"""),
    "sub-registers": (GPU, TRACKED, """
        bb.0:
          undef %0.sub0:sreg_64 = S_MOV_B32 1
          %0.sub1:sreg_64 = COPY %0.sub0
          S_NOP 0, implicit %0.sub1
          S_ENDPGM 0, implicit killed %0.sub0"""),
    "half-written tuple": (GPU, TRACKED, """
        bb.0:
          $sgpr4 = S_MOV_B32 1
        bb.1:
          liveins: $sgpr4
          S_ENDPGM 0, implicit killed $sgpr4_sgpr5"""),
    "bundle": (GPU, TRACKED, """
        bb.0:
          liveins: $sgpr4
          BUNDLE implicit-def dead $sgpr5, implicit-def $sgpr6, implicit killed $sgpr4 {
            $sgpr5 = S_MOV_B32 $sgpr4
            $sgpr6 = S_MUL_I32 killed $sgpr4, internal $sgpr5
          }
          S_ENDPGM 0, implicit killed $sgpr6"""),
    "write under another mask": (GPU, TRACKED, """
        bb.0:
          liveins: $sgpr4_sgpr5
          dead $vgpr0 = V_MOV_B32_e32 0, implicit $exec
          $vgpr0 = V_MOV_B32_e32 1, implicit $exec
          dead $sgpr6 = S_MOV_B32 1
          $exec = S_MOV_B64 killed $sgpr4_sgpr5
          $vgpr0 = V_MOV_B32_e32 2, implicit $exec
          $sgpr6 = S_MOV_B32 2
          $exec = S_MOV_B64 -1
          S_ENDPGM 0, implicit killed $vgpr0, implicit killed $sgpr6"""),
    "virtual write under another mask": (GPU, TRACKED, """
        bb.0:
          %0:vgpr_32 = V_MOV_B32_e32 1, implicit $exec
          S_NOP 0, implicit %0
          $exec = S_MOV_B64 1
        bb.1:
          %0:vgpr_32 = V_MOV_B32_e32 2, implicit $exec
        bb.2:
          $exec = S_MOV_B64 -1
          S_ENDPGM 0, implicit killed %0"""),
    "predicated write": ({"triple": "hexagon"}, TRACKED, """
        bb.0:
          liveins: $p0, $r31
          $r0 = A2_tfrsi 1
          $r0 = C2_cmoveit killed $p0, 2
          PS_jmpret $r31, implicit-def $pc, implicit killed $r0"""),
}  # fmt: skip
each_case = pytest.mark.parametrize(("target", "header", "code"), CASES.values(), ids=CASES)


def stripped(text):
    return re.sub(r"(?m)^ +liveins:.*\n|\b(killed|dead) ", "", text)


def liveins(text):
    blocks = re.split(r"(?m)^ +bb\.\d", text)[1:]
    return [set(re.findall(r"\$\w+", "".join(re.findall("liveins:.*", block)))) - {"$r31"} for block in blocks]


@each_case
def test_right_text_is_untouched(target, header, code):
    text = function_text(code, header=header).replace(" = ", "  =  ")
    assert optimize(text, "livevars", **target) == text


@each_case
def test_stripped_flags_and_liveins_come_back(target, header, code):
    text = function_text(code, header=header)
    result = optimize(stripped(text), "live-vars", **target)
    assert (body(result), liveins(result)) == (body(text), liveins(text))


@each_case
def test_false_dead_flags_go(target, header, code):
    text = function_text(code, header=header)
    broken = re.sub(r"(?m)^( +)(?=(?!\$exec)[%$]\S+ = )", r"\1dead ", text)
    assert body(optimize(broken, "live-vars", **target)) == body(text)


@needs_llc
@each_case
def test_llc_accepts_the_result(target, header, code):
    assert "body:" in llc(optimize(stripped(function_text(code, header=header)), "live-vars", **target), **target)


def test_false_kill_and_stale_livein_go():
    code = """
        bb.0:
          liveins: $edi, $esi
          $eax = MOV32rr killed $edi
        bb.1:
          liveins: $eax, $ecx
          DBG_VALUE $ecx, $noreg
          RET 0, $eax, $edi"""
    result = optimize(function_text(code), "live-vars", **X86)
    assert body(result) == ["$eax = MOV32rr $edi", "DBG_VALUE $ecx, $noreg", "RET 0, killed $eax, killed $edi"]
    assert liveins(result) == [{"$edi", "$esi"}, {"$eax", "$edi"}]


def test_frame_pointer_is_not_followed():
    text = function_text("bb.0:\n  $rbp = frame-setup MOV64rr $rsp\nbb.1:\n  RET 0, $rbp")
    assert optimize(text, "live-vars", **X86) == text


@pytest.mark.parametrize("seed", range(20))
def test_flags_agree_with_a_search_of_all_paths(seed):
    rng, names = random.Random(seed), ["$eax", "$ecx", "$edx", "$esi"]
    moves = [[(rng.choice(names), rng.choice(names)) for _ in range(3)] for _ in range(5)]
    edges = [sorted(rng.sample(range(1, 5), rng.randrange(3))) for _ in moves]

    def is_read(name, block, position, seen=()):
        for written, read in moves[block][position:]:
            if name in (read, written):
                return name == read
        return any(is_read(name, target, 0, (*seen, target)) for target in edges[block] if target not in seen)

    lines, expected = [], []
    for block, pairs in enumerate(moves):
        lines += [f"bb.{block}:", "  successors: " + ", ".join(f"%bb.{target}" for target in edges[block])]
        for position, (written, read) in enumerate(pairs, 1):
            lines.append(f"  {rng.choice(['', 'dead '])}{written} = MOV32rr {rng.choice(['', 'killed '])}{read}")
            dead, killed = not is_read(written, block, position), read == written or not is_read(read, block, position)
            expected.append(f"{'dead ' * dead}{written} = MOV32rr {'killed ' * killed}{read}")
    assert body(optimize(function_text(lines), "live-vars", **X86)) == expected
