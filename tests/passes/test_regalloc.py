"""regalloc-fast, one demand on the allocator at a time."""

import re

import pytest
from support import body, function_text, llc, needs_llc, optimize, parse_function

from mirtool.errors import MirError
from mirtool.passes.regalloc import allocate
from mirtool.transform.base import Log

X86, AARCH64, RISCV = "x86_64-linux-gnu", "aarch64-linux-gnu", "riscv64-linux-gnu"
CALL = "CALL64pcrel32 &g, csr_64, implicit $rsp, implicit $ssp"
CLOBBER_ALL = "CALL64pcrel32 &g, csr_noregs, implicit $rsp, implicit $ssp"
RETURN = "$eax = COPY %0\nRET64 implicit $eax"
ARGUMENT = "liveins: $edi\n%0:gr32 = COPY $edi"


def blocks(*codes):
    """Blocks from (label, lines...) tuples."""
    return "\n".join(f"{label}:\n" + re.sub(r"(?m)^", "  ", "\n".join(lines)) for label, *lines in codes)


CASES = {
    "chain": f"{ARGUMENT}\n%1:gr32 = COPY %0\n$edi = COPY %1\nRET64 implicit $edi",
    "bound": "%1:gr32 = MOV32ri 7\n%2:gr32 = COPY %1\n$esi = COPY %2\nRET64 implicit $esi",
    "call": f"{ARGUMENT}\n{CALL}\n{RETURN}",
    "spill": f"{ARGUMENT}\n{CLOBBER_ALL}\n{RETURN}",
    "constant": f"%0:gr32 = MOV32ri 7\n{CLOBBER_ALL}\n{RETURN}",
    "flags": f"%0:gr32 = MOV32r0 implicit-def dead $eflags\n{CLOBBER_ALL}\n{RETURN}",
    "part": "liveins: $edi\nundef %0.sub_32bit:gr64 = COPY $edi\n%0.sub_8bit = MOV8ri 1\n$rdi = COPY %0\nRET64 implicit $rdi",
    "early": f'{ARGUMENT}\nINLINEASM &"", 0, 11, def early-clobber %1:gr32, 9, %0\n$edi = COPY %1\nRET64 implicit $edi',
    "late": f'{ARGUMENT}\nINLINEASM &"", 0, 10, def %1:gr32, 9, %0\n$edi = COPY %1\nRET64 implicit $edi',
    "undef-tie": "%0:gr32 = NOT32r undef %1:gr32\n" + RETURN,
    "bundle": f"{ARGUMENT}\nBUNDLE implicit-def %1:gr32, implicit %0 {{\n%1 = MOV32ri 1\nNOOP implicit internal %1, implicit %0\n}}\nRET64",
    "clobbered-loop": blocks(
        ("bb.0", ARGUMENT),
        ("bb.1", "NOOP implicit %0", CLOBBER_ALL, "JCC_1 %bb.1, 4, implicit undef $eflags"),
        ("bb.2", RETURN),
    ),
    "crowded": blocks(
        ("bb.0", *(f"%{n}:gr32 = MOV32r0 implicit-def dead $eflags" for n in range(20))),
        (
            "bb.1",
            *(f"%{n}:gr32_abcd = MOV32r0 implicit-def dead $eflags" for n in range(20, 24)),
            "NOOP " + ", ".join(f"implicit %{n}" for n in range(20, 24)),
            *(f"NOOP implicit %{n}" for n in range(20)),
            "JCC_1 %bb.1, 4, implicit undef $eflags",
        ),
        ("bb.2", "RET64"),
    ),
    "narrow": "\n".join(
        [
            *(f"%{n}:gr32 = MOV32r0 implicit-def dead $eflags" for n in range(4)),
            *(f"%{n}:gr32_abcd = MOV32r0 implicit-def dead $eflags" for n in range(4, 8)),
            "NOOP " + ", ".join(f"implicit %{n}" for n in range(8)),
            "RET64",
        ]
    ),
    "carry": blocks(("bb.0", ARGUMENT), ("bb.1", "NOOP"), ("bb.2", "NOOP implicit %0", "RET64")),
    "loop": blocks(("bb.0", ARGUMENT), ("bb.1", "NOOP implicit %0", "JMP_1 %bb.1")),
    "pad": blocks(
        ("bb.0", "successors: %bb.1, %bb.2", ARGUMENT, CALL, "%0 = MOV32ri 1", "JMP_1 %bb.1"),
        ("bb.1", "RET64"),
        ("bb.2 (landing-pad)", RETURN),
    ),
    "goto": blocks(
        ("bb.0", "successors: %bb.1, %bb.2", 'INLINEASM_BR &"", 0, 10, def %0:gr32, 13, %bb.2', "JMP_1 %bb.1"),
        ("bb.1", "RET64"),
        ("bb.2 (inlineasm-br-indirect-target)", CLOBBER_ALL, RETURN),
    ),
}


def allocated(code, passes="regalloc-fast", triple=X86):
    return optimize(function_text(CASES.get(code, code)), passes, triple=triple)


def lines(code, passes="regalloc-fast", triple=X86):
    return [re.sub(r"renamable |killed ", "", line) for line in body(allocated(code, passes, triple))]


def opcodes(code, passes="regalloc-fast"):
    return [line.split(" = ")[-1].split()[0] for line in lines(code, passes)]


@needs_llc
def test_llc_accepts_every_case():
    text = "".join(function_text(code, f"f{number}") for number, code in enumerate(CASES.values()))
    llc(optimize(text, "regallocfast", triple=X86), triple=X86)


def test_hints_follow_copies_both_ways():
    assert opcodes("chain") == ["RET64"]
    assert lines("bound")[0] == "$esi = MOV32ri 7"
    assert "COPY" in opcodes("bound", "regalloc-fast<no-hint>")
    assert opcodes("chain", "regalloc-fast<no-identity-copy>").count("COPY") == 3


def test_a_value_crosses_a_call_in_a_preserved_register_or_a_slot():
    assert lines("call")[0] == "$ebx = COPY $edi"
    store, _, load, _ = lines("spill")
    assert re.fullmatch(r"MOV32mr %stack.0, .*\$edi :: \(store \(s32\) into %stack.0\)", store)
    assert re.fullmatch(r"\$eax = MOV32rm %stack.0, .* :: \(load \(s32\) from %stack.0\)", load)


def test_only_a_pure_constant_is_made_anew():
    assert lines("constant")[:2] == [CLOBBER_ALL, "$eax = MOV32ri 7"]
    assert "MOV32rm" in opcodes("flags")
    assert "MOV32rm" in opcodes("constant", "regalloc-fast<no-rematerialize>")


def test_parts_of_a_register():
    assert lines("part")[:2] == ["$edi = KILL $edi, implicit-def $rdi", "$dil = MOV8ri 1"]


def test_only_an_early_clobber_keeps_apart_from_the_inputs():
    assert "COPY" in opcodes("early")
    assert "COPY" not in opcodes("late")


def test_an_undefined_input_follows_its_tie():
    assert lines("undef-tie")[0] == "$eax = NOT32r undef $eax"


def test_a_bundle_keeps_its_results_apart_from_its_inputs():
    assert "NOOP implicit internal $eax, implicit $edi" in lines("bundle")


def test_values_make_way_for_a_narrower_class():
    assert len(set(re.findall(r"\$\w+", lines("narrow")[-2]))) == 8


@pytest.mark.parametrize("passes", ["regalloc-fast<no-pin>", "regalloc-fast<no-carry>"])
def test_values_stay_in_registers_between_blocks(passes):
    assert opcodes("carry", passes) == ["NOOP", "NOOP", "RET64"]
    assert allocated("carry", passes).count("liveins: $edi") == 3
    assert "MOV32rm" in opcodes("carry", "regalloc-fast<no-pin;no-carry>")


def test_only_a_pinned_value_stays_in_its_register_around_a_loop():
    assert "MOV32rm" not in opcodes("loop")
    assert "MOV32rm" in opcodes("loop", "regalloc-fast<no-pin>")


def test_a_value_is_not_pinned_across_a_call_that_keeps_no_register():
    assert "MOV32rm" in opcodes("clobbered-loop")


def test_pins_leave_an_instruction_the_registers_that_it_needs():
    assert len(set(re.findall(r"\$\w+", next(line for line in lines("crowded") if line.count("implicit") == 4)))) == 4


def test_a_landing_pad_gets_the_value_from_before_the_call():
    found = opcodes("pad")
    assert found[:2] == ["MOV32mr", "CALL64pcrel32"]
    assert found[-2] == "MOV32rm"


def test_an_output_of_asm_goto_is_stored_at_the_target():
    assert re.search(r"target\):\s+liveins: \$eax\s+MOV32mr %stack.0", allocated("goto"))


@pytest.mark.parametrize(
    ("code", "location"),
    [
        (f"{ARGUMENT}\nDEBUG\n{RETURN}", "$edi, $noreg"),
        (f"{ARGUMENT}\n{CLOBBER_ALL}\nDEBUG\n{RETURN}", "%stack.0, 0"),
        (f"{ARGUMENT}\n{CLOBBER_ALL}\nDEBUG\nRET64", "$noreg, $noreg"),
        (f"%0:gr32 = MOV32ri 7\nDEBUG\n{CLOBBER_ALL}\n{RETURN}", "$noreg, $noreg"),
    ],
)
def test_debug_values_follow_and_change_nothing(code, location):
    found = lines(code.replace("DEBUG", "DBG_VALUE %0, $noreg, !1, !DIExpression()"))
    found.remove(f"DBG_VALUE {location}, !1, !DIExpression()")
    assert found == lines(code.replace("DEBUG\n", ""))


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("declared", ["\n  - { id: 0, class: gr32 } # kept", " [ { id: 0, class: gr32 } ] # kept"])
def test_the_header_forgets_virtual_registers(declared, line_end):
    header = f"tracksRegLiveness: true\nregisters:{declared}\nliveins:\n  - {{ reg: '$edi', virtual-reg: '%0' }}"
    text = optimize(function_text(CASES["spill"], header=header).replace("\n", line_end), "regalloc-fast", triple=X86)
    header = parse_function(text, triple=X86).header
    assert (header.get("registers"), header.flag("noVRegs"), header.flag("isSSA")) == (None, True, False)
    assert header.get("liveins") == [{"reg": "$edi", "virtual-reg": ""}]
    assert "# kept" in text


def test_the_map_of_places():
    place = allocate(parse_function(function_text(CASES["spill"]), triple=X86), Log())["%0"]
    assert (place.registers, str(place.slot)) == (("$edi", "$eax"), "%stack.0")


@needs_llc
@pytest.mark.parametrize(
    ("triple", "load", "store"),
    [
        (X86, "%{}:gr64 = MOV64rm $rdi, 1, $noreg, 0, $noreg", "MOV64mr $rdi, 1, $noreg, 0, $noreg, %{}"),
        (AARCH64, "%{}:gpr64 = LDRXui $x0, 0", "STRXui %{}, $x0, 0"),
        (RISCV, "%{}:gpr = LD $x10, 0", "SD %{}, $x10, 0"),
    ],
)
def test_more_values_than_registers(triple, load, store):
    base = re.search(r"\$\w+", load)[0]
    text = allocated(
        "\n".join([f"liveins: {base}", *(form.format(n) for form in (load, store) for n in range(40))]), triple=triple
    )
    assert 10 <= text.count("spill-slot") <= 27
    llc(text, triple=triple)


def test_running_out_of_registers_is_located():
    outputs = ", ".join(f"10, def %{n}:gr32_abcd" for n in range(5))
    with pytest.raises(MirError, match=r"ran out of registers: inline assembly .* gr32_abcd") as caught:
        allocated(f'NOOP\nINLINEASM &"", 0, {outputs}')
    assert caught.value.line == 7


def test_refusals():
    with pytest.raises(MirError, match="not on 'hexagon'"):
        allocated("%0:intregs = A2_tfrsi 1", triple="hexagon")
    with pytest.raises(MirError, match="%0 has no register class"):
        allocated("%0:_(s32) = G_CONSTANT i32 1")


@needs_llc
def test_32_bit_x86_gets_only_its_own_registers():
    values = [f"%{n}:gr32 = MOV32r0 implicit-def dead $eflags" for n in range(12)]
    text = allocated("\n".join([*values, *(f"NOOP implicit %{n}" for n in range(12))]), triple="i386-linux-gnu")
    assert set(re.findall(r"\$(\w+) =", text)) == {"eax", "ebx", "ecx", "edx", "esi", "edi"}
    llc(text, triple="i386-linux-gnu")
