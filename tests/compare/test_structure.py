"""The structural diff: what is no difference, what always is one, and how short the result is."""

import random
import re

import pytest
from cli_support import foldable, write
from support import ROOT, cli, function_text

from mirtool.cli.diff import highlighted_diff
from mirtool.compare.alignment import align_equal
from mirtool.compare.structure.modules import structural_diff
from mirtool.syntax import read_module

SWITCH = """\
--- |
  target triple = "x86_64"
  @text = constant [4 x i8] c"a; b"
  define void @f() {
    ret void
  }
...
---
name: f
tracksRegLiveness: true
registers:
  - { id: 0, class: gr32, preferred-register: '%1' }
  - { id: 9, class: gr32 }
liveins:
  - { reg: '$edi', virtual-reg: '%0' }
  - { reg: '$esi', virtual-reg: '%9' }
frameInfo:
  savePoint: '%bb.1'
stack:
  - { id: 0, size: 4, alignment: 4 }
callSites:
  - { bb: 1, offset: 0, fwdArgRegs: [ { arg: 0, reg: '$edi' } ] }
jumpTable:
  kind: block-address
  entries:
    - { id: 0, blocks: [ '%bb.1', '%bb.2' ] }
body: |
  bb.0:
    successors: %bb.1(0x60000000), %bb.2(0x20000000)
    liveins: $edi
    %0:gr32 = COPY $edi
    %1:gr32 = MOV32ri 7
    %2:_(s32) = G_IMPLICIT_DEF
    %3:gr32 = nsw SUB32rr %0, killed %1, implicit-def $eflags
    JMP64m $noreg, 8, undef %4:gr64_nosp, %jump-table.0, $noreg :: (load (s64) from jump-table)
  bb.1:
    CALL64pcrel32 &g, csr_64
    INLINEASM &"mov %0, %1", 1
  bb.2:
    BUNDLE {
      NOOP
    }
    KILL %3
    RET 0
...
"""
EXAMPLES = [SWITCH, *((ROOT / "examples" / f"{name}-gfx90a.mir").read_text() for name in ("collatz", "brighten"))]
REGISTER = re.compile(r'"[^"\n]*"|(%|id: (?=\d+, class))(\d+)\b')


def diff(old, new, **options):
    return structural_diff(read_module(old), read_module(new), "a", "b", **options)


def changes(old, new, **options):
    lines = diff(old, new, **options).splitlines()[2:]
    return [line[0] + line[1:].strip() for line in lines if line[0] in "+-"]


def renamed(text, seed):
    rng = random.Random(seed)
    start = text.index("\nname:")
    size = max(int(number) for number in re.findall(r"(?:%|bb\.|id: )(\d+)", text[start:])) + 3
    registers, blocks = rng.sample(range(size), size), rng.sample(range(size), size)
    code = REGISTER.sub(lambda found: f"{found[1]}{registers[int(found[2])]}" if found[1] else found[0], text[start:])
    return text[:start] + re.sub(r"\bbb\.(\d+)", lambda found: f"bb.{blocks[int(found[1])]}", code)


def edited(text, seed):
    """One edit of an instruction that no renaming can undo."""
    rng = random.Random(seed)
    lines = text.split("\n")
    start = next(at for at, line in enumerate(lines) if line.startswith("body:"))
    code = [at for at in range(start, len(lines)) if re.match(r" +%\d+:\w+ = ", lines[at])]
    while True:
        at = rng.choice(code)
        result, _, rest = lines[at].partition(" = ")
        other = re.search(r"%\d+", lines[rng.choice(code)])[0]
        changed = rng.choice(
            [
                f"{lines[at]}\n{lines[at]}",
                f"{result} = frame-setup {rest}",
                f"{result} = " + re.sub(r"(?<= )\d+\b", lambda found: str(int(found[0]) + 1), rest, count=1),
                f"{result} = " + re.sub(r"%\d+", other, rest, count=1),
                f"{result} = " + re.sub(r"[A-Z]\w+", "OTHER", rest, count=1),
            ]
        )
        if changed != lines[at]:
            return "\n".join([*lines[:at], changed, *lines[at + 1 :]])


@pytest.mark.parametrize("text", EXAMPLES, ids=["switch", "collatz", "brighten"])
def test_random_renamings_are_never_reported_and_random_edits_always_are(text):
    for seed in range(40):
        assert diff(text, renamed(text, seed)) == ""
        assert 1 <= len(changes(text, renamed(edited(text, seed), seed))) <= 2, seed


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("%3", "%difference"),
        ("bb.2:", "bb.2.exit:"),
        ("\n", "\r\n"),
        ("MOV32ri 7", "MOV32ri   7 /* seven */ ; a comment\n"),
        ("ret void", "ret  void ; a comment\n"),
        ("tracksRegLiveness: true", "'tracksRegLiveness': true # c\nlegalized: false\nisSSA: true\nhasFakeUses: false"),
        ("size: 4, alignment: 4", "alignment: 4, size: 4, offset: 0, name: ''"),
        ("registers:", "registers:\n  - { id: 3, class: gr32, flags: [  ] }\n  - { id: 20, class: gr8 }"),
        ("%0:gr32 = COPY", "%0 = COPY"),
        ("  bb.1:", "  bb.1:\n    successors: %bb.2(0x80000000)"),
    ],
)
def test_spelling_is_no_difference(old, new):
    assert old in SWITCH
    assert diff(SWITCH, SWITCH.replace(old, new)) == ""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("%3:gr32", "%3:gr32_abcd"),
        ("%4:gr64_nosp", "%4:gr64"),
        ("id: 9, class: gr32", "id: 9, class: gr32_abcd"),
        ("(s32)", "(s16)"),
        ("nsw ", ""),
        ("killed ", ""),
        ("%0, killed %1", "%1, killed %0"),
        ("%1", "%0"),
        ("KILL %3", "KILL %1"),
        ("load (s64)", "volatile load (s64)"),
        ("mov %0, %1", "mov %1, %0"),
        ("size: 4", "size: 8"),
        ("'%bb.1', '%bb.2'", "'%bb.2', '%bb.1'"),
        ("savePoint: '%bb.1'", "savePoint: '%bb.2'"),
        ("virtual-reg: '%0'", "virtual-reg: '%1'"),
        ("preferred-register: '%1'", "preferred-register: '%3'"),
        ("arg: 0", "arg: 1"),
        ("offset: 0", "offset: 1"),
        ("0x60000000", "0x50000000"),
        ("  bb.1:", "  bb.1:\n    successors:"),
        ("  bb.1:", "  bb.1 (align 16):"),
        ("liveins: $edi", "liveins: $esi"),
        ("    }\n    KILL %3", "      KILL %3\n    }"),
        ("name: f", "name: f\nisSSA: false"),
        ("name: f", "name: f\n'legalized': true"),
        ("name: f", "name: f\nkeyOfANewerLlvm: 0"),
        ("name: f", "name: g"),
        ("a; b", "a; c"),
        ("ret void", "unreachable"),
    ],
)
def test_a_different_program_is_reported(old, new):
    other = SWITCH.replace(old, new)
    assert changes(SWITCH, renamed(other, 1)) and changes(other, SWITCH)


def test_the_layout_counts():
    blocks = ["bb.0:\n  JCC %bb.2", "bb.1:\n  A", "bb.2:\n  B"]
    assert diff(function_text(blocks), function_text([blocks[0], blocks[2], blocks[1]]))


def test_without_tables_a_fall_through_is_not_guessed():
    omitted = "bb.0:\n  LEAVE\nbb.1:\n  RET"
    for successors in ("", "%bb.1"):
        listed = omitted.replace("bb.0:", f"bb.0:\n  successors: {successors}")
        assert diff(function_text(omitted), function_text(listed))


def test_registers_are_matched_one_to_one():
    code = "%0:r = A\n%{0}:r = A\nUSE %{0}\nUSE undef %5:r, undef %{1}:r"
    two = function_text(code.format(1, 6))
    for one in (function_text(code.format(0, 6)), function_text(code.format(1, 5))):
        assert diff(one, two) and diff(two, one)


def test_functions_are_paired_by_name():
    assert diff(foldable("f") + foldable("g", 1), foldable("g", 1) + foldable("f")) == ""
    assert {line[0] for line in changes(foldable("f"), foldable("g") + foldable("f"))} == {"+"}


@pytest.mark.parametrize("text", EXAMPLES[1:], ids=["collatz", "brighten"])
def test_an_inserted_twin_is_one_added_line(text):
    for seed, found in enumerate(list(re.finditer(r"(?m)^ +%\d+(:\w+ = .*\n)", text))[:25]):
        place = found.span()[seed % 2]
        longer = renamed(f"{text[:place]}    %900{found[1]}{text[place:]}", seed)
        assert [line[0] for line in changes(text, longer)] == ["+"], found[0]


def test_an_insertion_moves_no_call_site():
    longer = SWITCH.replace("offset: 0", "offset: 1").replace("    CALL64", "    NOOP\n    CALL64")
    assert changes(SWITCH, longer) == ["+NOOP"]


def test_a_new_register_is_told_from_its_old_namesake():
    old, new = function_text("%0:r = A\nUSE %0"), function_text("%0:r = B\n%1:r = A\nUSE %1")
    assert changes(old, new) == ["+%0':r = B"]


def test_alignment_pairs_only_equal_items_in_order():
    rng = random.Random(0)
    for size in (0, 1, 5, 40, 600):
        old, new = ([rng.randrange(4) for _ in range(rng.randint(size, 2 * size))] for _ in range(2))
        pairs = align_equal(old, new)
        assert all(old[left] == new[right] for left, right in pairs)
        assert all(list(side) == sorted(set(side)) for side in zip(*pairs, strict=True))
        assert len(pairs) >= size // 3


def test_exit_codes_and_exact(tmp_path):
    old = write(tmp_path / "a.mir", foldable())
    same = write(tmp_path / "b.mir", renamed(foldable(), 1))
    assert (cli("diff", old, same).exit_code, cli("diff", old, same).stdout) == (0, "")
    assert cli("diff", old, same, "--exact").exit_code == 1
    assert cli("diff", old, "-", "--exact", input="# comment\n" + foldable()).exit_code == 0
    result = cli("diff", old, "-", input=renamed(foldable(constant=62), 1))
    assert result.exit_code == 1
    assert "@@ -8 +8 @@ f\n" in result.stdout and "+    %1:sreg_32 = S_MOV_B32 62\n" in result.stdout


def test_dev_null_is_an_empty_side(tmp_path):
    result = cli("diff", "/dev/null", write(tmp_path / "a.mir", foldable()))
    assert result.exit_code == 1 and "+name: f\n" in result.stdout


@pytest.mark.parametrize("jobs", ["1", "2"])
@pytest.mark.parametrize(
    ("old", "new", "line"),
    [("MOV32ri 7", "MOV32ri 7 7", 32), ("size: 4,", "size: ]4,", 20), ("id: 9, class: gr32 }", "id: ] }", 13)],
)
def test_an_error_names_its_file_and_line(tmp_path, jobs, old, new, line):
    good = write(tmp_path / "good.mir", SWITCH + foldable("g"))
    bad = write(tmp_path / "bad.mir", SWITCH.replace(old, new))
    for sides in (good, bad), (bad, good):
        result = cli("diff", *sides, "-j", jobs)
        assert result.exit_code == 2 and result.stderr.startswith(f"{bad}:{line}:")


def test_only_changed_operands_are_highlighted():
    shown = highlighted_diff(diff(foldable(), renamed(foldable(constant=62), 1)))
    assert re.findall(r"\x1b\[7m(.*?)\x1b", shown) == ["63", "62"]
