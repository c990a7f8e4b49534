"""The driver, and what `select` does around single patterns: control flow, extensions, addresses and errors."""

import re

import pytest
from support import body, function_text, llc, needs, optimize, parse_function

from mirtool.checks.proof import prove
from mirtool.checks.verifier import verify
from mirtool.errors import MirError

TARGET = {"triple": "riscv64", "features": "+m,+f,+d"}
READY = "tracksRegLiveness: true\nlegalized: true\nregBankSelected: true"
ENTRY = "bb.0:; liveins: $x10, $x11, $x12; %a = COPY $x10; %b = COPY $x11; %p:p0 = COPY $x12"
RETURN = "$x10 = COPY %r; PseudoRET implicit $x10"
CALL = (
    "ADJCALLSTACKDOWN 0, 0, implicit-def $x2, implicit $x2;"
    "PseudoCALL target-flags(riscv-call) &h, csr_ilp32d_lp64d, implicit-def $x1;"
    "ADJCALLSTACKUP 0, 0, implicit-def $x2, implicit $x2"
)
GLOBALS = """@g = global [9 x i64] zeroinitializer
  @local = dso_local global i64 0
  @weak = extern_weak global i64
  @thread = thread_local global i64 0"""


def program(code, module="", header=READY):
    """Lines are joined by `;`. A result is an s64 in gprb, unless a type follows its name."""
    lines = [line.strip() for line in f"{ENTRY}; {code}".split(";")]
    lines = [re.sub(r"^(%\w+)(?::(\w+))? =", lambda found: f"{found[1]}:gprb({found[2] or 's64'}) =", x) for x in lines]
    text = function_text([line if line.startswith("bb.") else f"  {line}" for line in lines], header=header)
    return f"--- |\n  {module}\n  define void @f() {{ ret void }}\n...\n{text}" if module else text


def select(code, passes="select", module="", compared=True):
    before = program(code, module)
    after = optimize(before, passes, **TARGET)
    old, new = (parse_function(text, **TARGET) for text in (before, after))
    assert not verify(new), after
    if compared:
        proof = prove(old, new, 60)
        assert proof.proved, f"{proof.reason}\n{after}"
    return after


def opcodes(text):
    found = (re.search(r"\b[A-Z]\w+", line)[0] for line in body(text))
    return [opcode for opcode in found if opcode not in ("COPY", "PseudoRET")]


WORD_SUM = "%s = G_ADD %a, %b; %e = G_SEXT_INREG %s, 32"
LOW_WORD = "%w:s32 = G_LOAD %p :: (load (s32))"
EXTENSIONS = [
    (f"{WORD_SUM}; %r = COPY %e", "ADDW"),
    (f"{WORD_SUM}; %r = G_XOR %e, %s", "ADD ADDIW XOR"),
    (f"{WORD_SUM}; G_STORE %e, %p :: (store (s32)); %r = COPY %a", "ADD SW"),
    (f"{WORD_SUM}; G_STORE %e, %p :: (store (s64)); %r = COPY %s", "ADD ADDIW SD"),
    (f"{LOW_WORD}; %r = G_SEXT %w", "LW"),
    (f"{LOW_WORD}; %r = G_ZEXT %w", "LWU"),
    (f"{LOW_WORD}; %z = G_ZEXT %w; %s = G_SEXT %w; %r = G_ADD %z, %s", "LW SLLI SRLI ADD"),
    ("%l = G_ZEXTLOAD %p :: (load (s8)); %k = G_CONSTANT i64 255; %r = G_AND %l, %k", "LBU"),
    ("%l = G_ZEXTLOAD %p :: (load (s16)); %k = G_CONSTANT i64 255; %r = G_AND %l, %k", "LHU ANDI"),
    ("%k = G_CONSTANT i64 63; %m = G_AND %b, %k; %r = G_SHL %a, %m", "SLL"),
    ("%k = G_CONSTANT i64 31; %m = G_AND %b, %k; %r = G_SHL %a, %m", "ANDI SLL"),
]


@pytest.mark.parametrize(("code", "expected"), EXTENSIONS)
def test_an_extension_stays_only_where_it_matters(code, expected):
    assert opcodes(select(f"{code}; {RETURN}")) == expected.split()


@pytest.mark.parametrize(("promise", "expected"), [("SEXT %a, 32", []), ("ZEXT %a, 32", ["ADDIW"])])
def test_the_abi_may_promise_an_extension(promise, expected):
    assert opcodes(select(f"%s = G_ASSERT_{promise}; %r = G_SEXT_INREG %s, 32; {RETURN}", compared=False)) == expected


@pytest.mark.parametrize(("start", "extensions"), [("G_CONSTANT i64 0", 0), ("G_XOR %a, %b", 1)])
def test_extensions_are_followed_round_a_loop(start, extensions):
    after = select(
        f"%z = {start}; %one = G_CONSTANT i64 1; %seven = G_CONSTANT i64 7; bb.1:; %i = G_PHI %z, %bb.0, %n, %bb.1;"
        "%r = G_SEXT_INREG %i, 32; %n = G_ADD %i, %one; %c = G_ICMP intpred(ult), %r, %seven; G_BRCOND %c, %bb.1; G_BR %bb.2;"
        f"bb.2:; {RETURN}",
        compared=False,  # the loop's registers differ in their upper bits
    )
    assert len(re.findall(r"ADDIW %\w+, 0", after)) == extensions


@pytest.mark.parametrize(
    ("first", "second", "expected"), [(2, 1, "BLT"), (1, 2, "BGE"), (2, 3, "BLT PseudoBR")], ids=str
)
def test_a_branch_falls_into_the_next_block(first, second, expected):
    after = select(
        f"%c = G_ICMP intpred(slt), %a, %b; G_BRCOND %c, %bb.{first}; G_BR %bb.{second};"
        "bb.1:; $x10 = COPY %a; PseudoRET implicit $x10; bb.2:; $x10 = COPY %b; PseudoRET implicit $x10;"
        "bb.3:; $x10 = COPY %p; PseudoRET implicit $x10"
    )
    assert opcodes(after) == expected.split()


@pytest.mark.parametrize(
    ("second", "branches"),
    [
        ("%t = G_SELECT %c, %b, %x", 1),
        ("%t = G_SELECT %c, %s, %b", 1),
        ("%u = G_XOR %s, %a; %t = G_SELECT %c, %u, %b", 2),
        ("%d = G_ICMP intpred(slt), %b, %x; %t = G_SELECT %d, %a, %b", 2),
    ],
)
def test_selects_on_one_condition_share_a_branch(second, branches):
    start = "%x = G_PTRTOINT %p; %c = G_ICMP intpred(slt), %a, %b; %s = G_SELECT %c, %x, %a"
    assert opcodes(select(f"{start}; {second}; %r = G_SUB %s, %t; {RETURN}")).count("BLT") == branches


def test_a_physical_register_lives_across_an_expanded_select():
    after = select(
        "$x11 = COPY %a; %c = G_ICMP intpred(eq), %a, %b; %r = G_SELECT %c, %a, %b;"
        "$x10 = COPY %r; PseudoRET implicit $x10, implicit $x11"
    )
    assert after.count("liveins: $x11\n") == 2


@pytest.mark.parametrize(("value", "calls", "built"), [(5, 3, 4), (4096, 1, 2), (4096, 3, 1)])
def test_a_constant_is_made_again_after_calls_unless_a_reload_is_shorter(value, calls, built):
    stores = f"; {CALL};".join(["G_STORE %k, %p :: (store (s64))"] * (calls + 1))
    after = select(f"%k = G_CONSTANT i64 {value}; {stores}; PseudoRET", compared=False)
    assert sum(opcode in ("ADDI", "LUI") for opcode in opcodes(after)) == built
    assert re.search("adjustsStack: +true", after)


PIC = '\n  !llvm.module.flags = !{!0}\n  !0 = !{i32 8, !"PIC Level", i32 2}'
MEDIUM = '\n  !llvm.module.flags = !{!0}\n  !0 = !{i32 1, !"Code Model", i32 3}'
ADDRESSES = [
    ("g", "", "select", "LUI LD"),
    ("g", MEDIUM, "select", "AUIPC ADDI LD"),
    ("weak", MEDIUM, "select", "AUIPC LD LD"),
    ("g", PIC, "select", "AUIPC LD LD"),
    ("local", PIC, "select", "AUIPC ADDI LD"),
    ("g", "", "select<addresses=pic>", "AUIPC LD LD"),
    ("g", PIC, "select<addresses=medlow>", "LUI LD"),
]


def load_from(symbol):
    address = f"%g:p0 = G_GLOBAL_VALUE @{symbol}; %k = G_CONSTANT i64 8; %q:p0 = G_PTR_ADD %g, %k"
    return f"{address}; %r = G_LOAD %q :: (load (s64)); {RETURN}"


@pytest.mark.parametrize(("symbol", "flags", "passes", "expected"), ADDRESSES)
def test_addresses_follow_the_model(symbol, flags, passes, expected):
    assert opcodes(select(load_from(symbol), passes, GLOBALS + flags, compared=False)) == expected.split()


@needs("llc-22")
def test_llc_resumes_position_independent_code_after_allocation():
    after = optimize(program(load_from("g"), GLOBALS + PIC), "select,phi-elim,two-address,regalloc-fast", **TARGET)
    assembly = llc(after, "-start-before=prologepilog", "-relocation-model=pic", **TARGET)
    assert re.search(r"(\.L\S+):\s+auipc\s+\w+, %got_pcrel_hi\(g\)\s+ld\s+\w+, %pcrel_lo\(\1\)", assembly)


def test_debug_values_change_no_code():
    notes = "DBG_VALUE %k, $noreg, !1, !DIExpression(); DBG_VALUE %q, $noreg, !1, !DIExpression()"
    code = f"%k = G_CONSTANT i64 8; %q:p0 = G_PTR_ADD %p, %k; {notes}; %r = G_LOAD %q :: (load (s64)); {RETURN}"
    after = optimize(program(code), "select", **TARGET)
    assert opcodes(after) == ["DBG_VALUE", "DBG_VALUE", "LD"]
    assert "DBG_VALUE 8, $noreg" in after and "DBG_VALUE $noreg, $noreg" in after


def test_only_named_stack_objects_keep_their_lifetimes():
    header = f"{READY}\nstack: [{{ id: 0, size: 8 }}, {{ id: 1, name: kept, size: 8 }}]"
    code = "LIFETIME_START %stack.0; LIFETIME_START %stack.1.kept; LIFETIME_END %stack.0; PseudoRET"
    after = optimize(program(code, header=header), "select", **TARGET)
    assert body(after) == ["LIFETIME_START %stack.1.kept", "PseudoRET"]


def test_selected_code_stays_as_it_is():
    once = select(f"%r = G_ADD %a, %b; {RETURN}")
    assert optimize(once, "instruction-select", **TARGET) == once


@pytest.mark.parametrize(
    ("text", "culprit", "message"),
    [
        (program(f"%r = G_CTPOP %a; {RETURN}"), "G_CTPOP", "no pattern for this CPU"),
        (program(f"%t:s32 = G_TRUNC %a; %d:s32 = G_UDIV %t, %t; %r = G_ZEXT %d; {RETURN}"), "G_UDIV", "64-bit"),
        (program(f"%w:s128 = G_ZEXT %a; %r = G_TRUNC %w; {RETURN}"), "G_TRUNC", "no pattern"),
        (program(load_from("thread"), GLOBALS), "G_LOAD", "@thread is a thread-local variable"),
        (program(load_from("g"), GLOBALS + MEDIUM.replace("i32 3", "i32 4")), "G_LOAD", "code model"),
        (program("PseudoRET", header="legalized: true"), "name:", "run regbank-select first"),
    ],
    ids=["extension", "narrow", "wide", "thread-local", "large", "banks"],
)
def test_what_cannot_be_selected_is_a_located_error(text, culprit, message):
    with pytest.raises(MirError, match=message) as caught:
        optimize(text, "select", **TARGET)
    assert culprit in text.splitlines()[caught.value.line - 1]
