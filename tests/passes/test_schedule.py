import random
import re

import pytest

from tests.support import body, cli, function_text, llc, needs_llc, optimize

FLOAT = "implicit $mode, implicit $exec"
LOAD = "$vgpr4 = GLOBAL_LOAD_DWORD $vgpr2_vgpr3, 0, 0, implicit $exec :: (load (s32), addrspace 1)"


def arithmetic(opcode, result, first, second):
    return f"$vgpr{result} = nofpexcept V_{opcode}_F32_e32 $vgpr{first}, $vgpr{second}, {FLOAT}"


def xor(result, source):
    return f"$vgpr{result} = V_XOR_B32_e32 1, $vgpr{source}, implicit $exec"


def program(lines, inputs=range(4), results=(0, 1), **more):
    liveins = "liveins: " + ", ".join(f"$vgpr{number}" for number in inputs) + ", $sgpr30_sgpr31"
    end = "S_SETPC_B64_return $sgpr30_sgpr31" + "".join(f", implicit $vgpr{number}" for number in results)
    return function_text([liveins, *lines, end], **more)


def scheduled(text, cpu="gfx1100", passes="schedule", **target):
    return optimize(text, passes, cpu=cpu, **target)


def finished_length(text, cpu):
    return len(re.findall(r"^\t[sv]_", llc(text, "-start-after=postmisched", cpu=cpu), re.M))


CHAINS = [arithmetic("MUL", 0, 0, 0), arithmetic("ADD", 0, 0, 0), xor(1, 1), arithmetic("ADD", 1, 1, 1)]
SELECT = [
    xor(1, 1),
    xor(2, 2),
    "V_CMP_EQ_U32_e32 0, $vgpr0, implicit-def $vcc, implicit $exec",
    "$vgpr0 = V_CNDMASK_B32_e32 $vgpr1, $vgpr2, implicit $vcc, implicit $exec",
]


def clash(spare=5, use="$vgpr0 = V_XOR_B32_e32 $vgpr4, $vgpr6, implicit $exec"):
    """Both results are even. `spare` is written later, and so may be borrowed."""
    return [arithmetic("MUL", 4, 0, 0), arithmetic("ADD", 6, 1, 1), use, xor(spare, 0), xor(0, spare)]


def renames(text):
    return scheduled(text, passes="schedule<no-reorder>") != text


@pytest.mark.parametrize("cpu", ["gfx1100", "gfx1201"])
def test_two_that_can_pair_become_neighbours(cpu):
    assert body(scheduled(program(CHAINS), cpu))[2:4] in ([CHAINS[1], CHAINS[3]], [CHAINS[3], CHAINS[1]])


def test_useful_work_fills_a_hazard():
    assert body(scheduled(program(SELECT), "gfx942"))[0] == SELECT[2]


@pytest.mark.parametrize("cpu", ["gfx900", "gfx90a", "gfx1030"])
def test_a_gpu_with_nothing_to_gain_keeps_its_order(cpu):
    assert scheduled(program(CHAINS), cpu) == program(CHAINS)


@pytest.mark.parametrize(
    "wall",
    [
        LOAD,
        "SCHED_BARRIER 0",
        "$exec = S_MOV_B64 1",
        "$m0 = S_MOV_B32 0",
        "S_BARRIER",
        'INLINEASM &"", 1',
        "S_WAITCNT 0",
        "$vgpr3 = V_WRITELANE_B32 $sgpr30, 0, $vgpr3",
    ],
)
def test_nothing_passes(wall):
    text = program([*SELECT[:2], wall, *SELECT[2:]])
    assert scheduled(text, "gfx942") == text


@pytest.mark.parametrize("line", ["IGLP_OPT 0", "SCHED_GROUP_BARRIER 2, 1, 0", "S_NOP 0", "%0:sreg_32 = S_MOV_B32 0"])
def test_arranged_finished_and_unallocated_code_stays(line):
    text = program([line, *SELECT])
    assert scheduled(text, "gfx942") == text


def test_the_first_use_of_a_load_comes_no_earlier():
    text = program([LOAD, *SELECT[:2], SELECT[2].replace("$vgpr0", "$vgpr4"), SELECT[3]])
    assert scheduled(text, "gfx942") == text


def test_a_kill_that_is_no_longer_last_goes():
    lines = [xor(1, 0), xor(2, 0), SELECT[2].replace("$vgpr0", "killed $vgpr0"), SELECT[3]]
    assert body(scheduled(program(lines), "gfx942"))[0] == SELECT[2]


def test_comments_and_debug_values_move_with_their_instruction():
    debug = "DBG_VALUE $vgpr1, $noreg"
    lines = [SELECT[0] + " ; first", debug, *SELECT[1:]]
    assert body(scheduled(program(lines), "gfx942"))[:3] == [SELECT[2], lines[0], debug]


def test_a_value_moves_to_another_bank_and_its_debug_value_follows():
    lines = clash()
    lines.insert(2, "DBG_VALUE $vgpr6, $noreg")
    after = body(scheduled(program(lines), passes="schedule<no-reorder>"))
    assert after[1:3] == [arithmetic("ADD", 5, 1, 1), "DBG_VALUE $vgpr5, $noreg"]


@pytest.mark.parametrize(
    "text",
    [
        program(clash(spare=8)),
        program(clash(spare=41)),
        program(clash(), results=(0, 1, 4, 6)),
        program(clash(), header=""),
        program(["$sgpr4 = S_OR_SAVEEXEC_B32 -1, implicit-def $exec, implicit-def $scc, implicit $exec", *clash()]),
        program(clash(use="$vgpr0 = V_XOR_B32_e32 $vgpr4, $vgpr6, implicit $exec, implicit $vgpr4, implicit $vgpr6")),
        program(clash(use="$vgpr0 = V_XOR3_B32_e64 $vgpr4, $vgpr6, $vgpr5, implicit $exec"), inputs=(0, 1, 5)),
    ],
    ids=["unwritten", "preserved", "live-out", "no-liveness", "whole-wave", "implicit", "occupied"],
)
def test_no_value_moves(text):
    assert not renames(text)


def test_a_short_16_bit_form_gets_no_high_register():
    use = f"$vgpr0 = nofpexcept V_ADD_F16_fake16_e32 $vgpr4, $vgpr6, {FLOAT}"
    assert renames(program(clash(use=use)))
    assert renames(program(clash(spare=129)))
    assert not renames(program(clash(spare=129, use=use)))


def random_program(seed):
    rng = random.Random(seed)
    lines = []
    for _ in range(24):
        result, first, second = (rng.randrange(10) for _ in range(3))
        lines += rng.choice(
            [
                *([arithmetic(opcode, result, first, second)] for opcode in ("MUL", "ADD", "SUB")),
                [xor(result, first)],
                [f"$vgpr{result} = nofpexcept V_FMAC_F32_e32 $vgpr{first}, $vgpr{second}, $vgpr{result}, {FLOAT}"],
                [f"$vgpr{result} = nofpexcept V_RCP_F32_e32 $vgpr{first}, {FLOAT}"],
                ["$sgpr4 = S_MOV_B32 99", f"$vgpr{result} = V_AND_B32_e32 $sgpr4, $vgpr{first}, implicit $exec"],
                [
                    f"V_CMP_LT_U32_e32 $vgpr{result}, $vgpr{first}, implicit-def $vcc, implicit $exec",
                    f"$vgpr{result} = V_CNDMASK_B32_e32 $vgpr{first}, $vgpr{second}, implicit $vcc, implicit $exec",
                ],
            ]
        )
    return program(lines, inputs=range(10), results=range(5), name=f"f{seed}")


@pytest.mark.parametrize("cpu", ["gfx942", "gfx1100", "gfx1201"])
def test_random_code_means_the_same(cpu):
    text = "".join(random_program(seed) for seed in range(4))
    flags = ("--mtriple=amdgcn-amd-amdhsa", f"--mcpu={cpu}", "--passes=schedule", "--verify-each", "--equiv", "-j1")
    result = cli("opt", "-", *flags, input=text)
    assert result.exit_code == 0, result.stderr
    assert body(result.stdout) != body(text)


@needs_llc
@pytest.mark.parametrize("cpu", ["gfx942", "gfx1100", "gfx1201"])
def test_llc_finishes_it_shorter(cpu):
    for seed in range(3):
        text = random_program(seed)
        assert finished_length(scheduled(text, cpu), cpu) < finished_length(text, cpu)
