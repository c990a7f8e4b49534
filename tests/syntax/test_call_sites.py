"""However `callSites:` is spelt, each entry follows its call."""

import pytest
from support import function_text, llc, needs_llc, parse_function

from mirtool.ir import Builder
from mirtool.syntax import print_function
from mirtool.syntax.call_sites import copy_call_sites

CALLS = ["CALL64r undef $rax, csr_64", "CALL64r undef $rcx, csr_64", "CALL64r undef $rdx, csr_64"]
ARGUMENTS = "fwdArgRegs: [ {{ arg: {0}, reg: '$edi' }} ]"
# The list's opening, an entry, what stands between two, and the list's end.
SPELLINGS = {
    "llc": ("\n", "  - {{ bb: 0, offset: {0}, fwdArgRegs:\n      - {{ arg: {0}, reg: '$edi' }} }}", "\n", ""),
    "reversed": ("\n", f"  - {{{{ offset: {{0}}, {ARGUMENTS}, bb: 0 }}}} # note {{0}}", "\n", ""),
    "block": (" # bb: 0, offset: 1\n", f"- {ARGUMENTS}\n  bb: 0 # note {{0}}\n  offset: {{0}}", "\n\n", ""),
    "nested": ("\n", "  - bb: 0\n    fwdArgRegs:\n    - arg: {0}\n      reg: '$edi'\n    offset: {0}", "\n", ""),
    "quoted": ("\n", f"  - {{{{ \"bb\" : '0', {ARGUMENTS}, 'offset': \"{{0}}\" }}}}", "\n", ""),
    "flow": (" [ ", f"{{{{ bb: 0, offset: {{0}}, {ARGUMENTS} }}}}", ", ", " ]"),
    "tall flow": (" [\n", f"  {{{{ offset: {{0}}, # note {{0}}\n    bb: 0, {ARGUMENTS} }}}}", ", # }, {\n", "\n  ]"),
}
spellings = pytest.mark.parametrize("spelling", SPELLINGS)
line_ends = pytest.mark.parametrize("line_end", ["\n", "\r\n"])


def edited(spelling, erased=(), copied=(), line_end="\n"):
    """A NOOP is put first, some calls are copied to the end, and some are erased."""
    opening, entry, between, end = SPELLINGS[spelling]
    header = f"callSites:{opening}{between.join(map(entry.format, range(3)))}{end}"
    function = parse_function(function_text([*CALLS, "RET64"], header=header).replace("\n", line_end), triple="x86_64")
    *calls, ret = function.instructions()
    Builder.before(calls[0]).emit("NOOP")
    twins = {Builder.before(ret).emit(calls[at].opcode, *calls[at].operands): calls[at] for at in copied}
    copy_call_sites(function, twins)
    for at in erased:
        calls[at].erase()
    return print_function(function)


def arguments_by_offset(text):
    entries = parse_function(text).header.entries("callSites")
    return sorted((int(entry["offset"]), int(entry["fwdArgRegs"][0]["arg"])) for entry in entries)


@spellings
@line_ends
@pytest.mark.parametrize("erased", [(), (0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)])
def test_an_entry_moves_with_its_call_and_goes_with_it(spelling, line_end, erased):
    text = edited(spelling, erased, line_end=line_end)
    assert arguments_by_offset(text) == list(enumerate((at for at in range(3) if at not in erased), 1))
    assert text.count("#") == edited(spelling).count("#")
    assert text.count("\r") == text.count("\r\n") == text.count("\n") * (line_end == "\r\n")


@spellings
@line_ends
def test_a_copy_gets_the_entry_of_its_original(spelling, line_end):
    assert arguments_by_offset(edited(spelling, [0], [0, 2], line_end)) == [(1, 1), (2, 2), (3, 0), (4, 2)]


def test_a_comment_is_no_entry():
    assert "# bb: 0, offset: 1\n" in edited("block")


@pytest.mark.parametrize("sites", ["[ , { bb: 00, offset: 0 } ]", "\n  ,\n  - { bb: 0, offset: 0 }"])
def test_a_list_whose_calls_stay_is_not_touched(sites):
    text = function_text(CALLS, header=f"callSites: {sites}")
    assert sites in print_function(parse_function(text), afresh=True)


@needs_llc
@spellings
def test_llc_reads_the_result(spelling):
    printed = llc(edited(spelling, [0, 2], [0]), "-run-pass=none", "-emit-call-site-info", triple="x86_64")
    assert arguments_by_offset(printed) == [(1, 1), (2, 0)]
