"""Every kind of line is read into typed objects and printed again in LLVM's spelling."""

import random
from functools import partial

import pytest
from support import body, function_text, parse_function

from mirtool import ir
from mirtool.errors import MirError
from mirtool.ir import Instruction
from mirtool.machine import generic_machine
from mirtool.syntax import format_instruction, print_function
from mirtool.syntax.parser import line_parser
from mirtool.syntax.shapes import ShapeCache, cut_values

OPERANDS = {
    "$eax": ir.Reg("$eax"),
    "implicit-def dead $scc": ir.Reg("$scc", is_def=True, implicit=True, dead=True),
    "internal killed renamable $r0": ir.Reg("$r0", internal=True, kill=True, renamable=True),
    "def early-clobber $r1": ir.Reg("$r1", is_def=True, early_clobber=True),
    "$r2(tied-def 0)": ir.Reg("$r2", tied_def=0),
    "-9223372036854775808": ir.Imm(-(2**63)),
    "i128 340282366920938463463374607431768211455": ir.TypedInt(128, 2**128 - 1),
    "i1 true": ir.TypedInt(1, 1),
    "half 0xH3C00": ir.TypedFloat("half", "0xH3C00"),
    "double -1.500000e+00": ir.TypedFloat("double", "-1.500000e+00"),
    ".id0_VALU_DEP_1": ir.Mnemonic("id0_VALU_DEP_1"),
    "%bb.0": ir.BlockRef(0),
    "%stack.1.a.addr": ir.StackRef(1, "a.addr"),
    "%fixed-stack.0": ir.StackRef(0, fixed=True),
    "%const.2 + 8": ir.ConstantRef(2, 8),
    "%jump-table.3": ir.JumpTableRef(3),
    "%subreg.sub0_sub1": ir.SubRegisterIndex("sub0_sub1"),
    '@"a b, 5" - 4': ir.Global('"a b, 5"', -4),
    '&"mov %0, 1; nop"': ir.ExternalSymbol('"mov %0, 1; nop"'),
    "<mcsymbol .Ltmp0>": ir.McSymbol(".Ltmp0"),
    "blockaddress(@f, %ir-block.next) + 2": ir.BlockAddress("f", "next", 2),
    "target-index(amdgpu-constdata-start)": ir.TargetIndex("amdgpu-constdata-start"),
    "intrinsic(@llvm.trap)": ir.Intrinsic("llvm.trap"),
    "floatpred(oeq)": ir.Predicate("oeq", is_float=True),
    "shufflemask(0, undef, 3)": ir.ShuffleMask((0, None, 3)),
    "lanemask(0x000000000000000C)": ir.LaneMask(12),
    "csr_64": ir.RegisterMask("csr_64"),
    "CustomRegMask($rax,$rbx)": ir.RegisterMask(None, ("$rax", "$rbx")),
    "liveout($esp, $rsp)": ir.LiveOut(("$esp", "$rsp")),
    "!12": ir.MetadataRef("!12"),
    "!DIExpression(DW_OP_plus_uconst, 8)": ir.MetadataNode("DIExpression", (("", "DW_OP_plus_uconst"), ("", 8))),
    "dbg-instr-ref(1, 0)": ir.DebugInstructionRef(1, 0),
    "offset $rbp, -16": ir.Cfi("offset", ("$rbp", -16)),
    "escape 0x0f, 0x09": ir.Cfi("escape", (15, 9)),
    "window_save": ir.Cfi("window_save"),
    "target-flags(x86-plt) @f": ir.TargetFlagged(("x86-plt",), ir.Global("f")),
}

CANONICAL = [
    "%0:_(s32), %1:gpr(<vscale x 2 x p1>) = nuw nsw THING 1, 2",
    "undef %0.sub0:vreg_64 = COPY undef %1.sub1:vreg_64",
    "%0:doubleregs = IMPLICIT_DEF",
    "%0:_(f32) = G_FCONSTANT float 1.0",
    "ATOMIC_FENCE 7, 2, mmra !9",
    'INLINEASM &"", 1 /* sideeffect */, 12 /* clobber */, implicit-def $df ; why',
    "CALL pre-instr-symbol <mcsymbol a>, debug-instr-number 1, debug-location !DILocation(line: 1, scope: !3)",
    'X :: (volatile "target-flag" load store syncscope("agent") acq_rel acquire (s32) on %ir.p + 4, align 8, basealign 16, !tbaa !1, addrspace 1)',
    "X :: (load unknown-size from `ptr addrspace(1) poison`), (store (<2 x s64>) into %stack.0), (load (p0) from got)",
    'X :: (load (s64) from call-entry &memcpy), (load (s32) from custom "GWSResource"), (store (s8) into @g + 1)',
]


def only_instruction(line):
    return next(parse_function(function_text(line)).instructions())


@pytest.mark.parametrize(("text", "operand"), OPERANDS.items())
def test_operands_are_typed(text, operand):
    inst = only_instruction(f"THING 0, {text}")
    assert inst.operands == (ir.Imm(0), operand)
    assert format_instruction(inst) == f"THING 0, {text}"


@pytest.mark.parametrize("line", CANONICAL)
def test_llvm_spelling_is_kept(line):
    assert body(print_function(parse_function(function_text(line)), afresh=True) + "...") == [line]


@pytest.mark.parametrize(
    ("given", "printed"),
    [
        ("%007:gpr=COPY   _ ,", "%7:gpr = COPY $noreg"),
        ("X renamable killed $a,implicit $b", "X killed renamable $a, implicit $b"),
        ("X :: (load 4 from %ir.p)", "X :: (load (s32) from %ir.p)"),
        ("B %bb.0.entry", "B %bb.0"),
        ("%0:_(s32) = G_ADD %0:_(s32), %0(s32)", "%0:_(s32) = G_ADD %0, %0"),
    ],
)
def test_other_spellings_become_llvms(given, printed):
    assert format_instruction(only_instruction(given)) == printed


@pytest.mark.parametrize(
    ("line", "column", "message"),
    [
        ("%0:gpr = ", 13, "end of line"),
        ("X 1 2", 9, "unexpected '2'"),
        ('X @"open', 7, "unexpected character"),
        ("X 0x10", 7, "decimal"),
        ("X killed killed $a", 7, "twice"),
        ("%0:_(q32) = X", 10, "expected a type"),
        ("X $a.sub0", 7, "only a virtual register"),
        ("B %bb.7", 7, "no block bb.7"),
        ("X 1, %9", 10, "never defined"),
        ("X " + "9" * 5000, 7, "usable integer"),
        ("}", 1, "closes no bundle"),
        ("X {", 5, "no closing"),
    ],
)
def test_errors_are_located(line, column, message):
    with pytest.raises(MirError, match=message) as raised:
        only_instruction(line)
    assert (raised.value.line, raised.value.column) == (6, column)


def test_a_cached_shape_gives_what_lark_gives():
    shapes = [
        "%{}:gpr = ADD killed %{}:gpr, {}, debug-location !{}",
        "X i32 {}, shufflemask({}, {}, 1) :: (load (s32) from %ir.{} + 4, align 4, addrspace 1)",
        'X &"%{}, {}, x", {} /* %{} */',
        "CFI_INSTRUCTION def_cfa $sp, {}",
        "X debug-location !{} :: (load (s32) from %ir.p{}, align 8, !tbaa !{}), (store (s8), !tbaa !{})",
    ]
    rng = random.Random(1)
    lines = [rng.choice(shapes).format(*(rng.randrange(20) for _ in range(4))) for _ in range(300)]
    for line, inst in zip(lines, parse_function(function_text(lines)).instructions(), strict=True):
        [direct] = line_parser().parse(line, 1).statements
        assert (*inst.operands, *(value for _, value in inst.attributes), *inst.memory) == direct.items
        assert inst.operand_comments == direct.operand_comments


def _outcome(read):
    try:
        return read()
    except MirError as error:
        return error.message, error.column


def test_a_line_read_in_pieces_gives_what_lark_gives_for_the_whole():
    heads = ["", "", "nsw ", "nsw other ", "$a = ", "dead %{}:gpr, %{}:_(s32) = exact ", "%{}, = ", "5 = "]
    arguments = [*(text for text in OPERANDS if "%bb" not in text), "{}", "-{}", "killed %{}", "%0{}.sub:gpr"]
    arguments += ["@g{}", "target-flags(a-b) @.s.{}", "@"]
    arguments += ["%{}" + "1" * 20, "i32 {}", "@g + {}", "debug-location !{}", "1,2", "1,", "", "0x1", "::(load 4)"]
    tails = ["", "", ",", " ", "\r", " :: (load (s32) from %ir.p{}, align {}, addrspace 1)", " ::", " ; {}, 2"]
    tails += [" :: ", " :: (load 4) ; {}", " :: (load 4) /* c */", " :: (load 4) {{", " :: (load 4) :: (load 4)"]
    tails += [" :: (load 4 from %ir.p{}, !tbaa !{}), (store 4, !tbaa !{})", " :: (load 4, !tbaa !{}, !tbaa !{})"]
    opcodes = ["THING", "THING", "PseudoThing", "CustomRegMask"]
    rng, cache = random.Random(2), ShapeCache(generic_machine())

    def summary(statement, items):
        return {**vars(statement), "items": tuple(items)}

    def by_shape(line):
        [key], values = cut_values(line)
        _, [template] = cache.templates(key, line, 1, values, 0)
        items = template.items.copy()
        for position, index, fill, *_ in template.slots + template.mentions:
            if fill:
                items[position] = fill(values[index])
        inst = Instruction("THING", (), template.info)
        template.fill_tail(inst, values, 0)
        return summary(template.statement, [*items, *(value for _, value in inst.attributes), *inst.memory])

    def whole(line):
        [statement] = line_parser().parse(line, 1).statements
        return summary(statement, statement.items)

    for _ in range(1500):
        listed = ", ".join(rng.choices(arguments if rng.random() < 0.5 else arguments[-16:], k=rng.randrange(4)))
        form = f"  {rng.choice(heads)}{rng.choice(opcodes)}{' ' * bool(listed)}{listed}{rng.choice(tails)}"
        for _ in range(2):
            line = form.format(*(rng.choice((0, 1, 8, 100)) for _ in range(8)))
            assert _outcome(partial(by_shape, line)) == _outcome(partial(whole, line)), line


@pytest.mark.parametrize("line", ["$tmm4_tmm5 = IMPLICIT_DEF", "KILL $eax, $tmm4_tmm5", "liveins: $tmm4_tmm5"])
def test_a_register_that_the_tables_lack_is_named_where_it_stands(line):
    with pytest.raises(MirError, match="tmm4_tmm5") as raised:
        parse_function(function_text(line), triple="x86_64")
    assert (raised.value.line, raised.value.column) == (6, 5 + line.index("$tmm4"))


@pytest.mark.parametrize("name", ["DIExpression", "a"])
def test_metadata_may_be_wide_but_not_deep(name):
    for allowed in (f"!{name}(" * 64 + ")" * 64, f"!{name}({', '.join([f'!{name}()'] * 200)})"):
        assert format_instruction(only_instruction(f"X {allowed}")) == f"X {allowed}"
    with pytest.raises(MirError, match="nested more than 64") as raised:
        only_instruction("X " + f"!{name}(" * 3000 + ")" * 3000)
    assert raised.value.line == 6


@pytest.mark.parametrize("digits", [30, 2990, 3999, 5000])
@pytest.mark.parametrize(
    "line",
    [
        *("THING {}", "THING -{}", "%{}:gpr = THING", "THING i{} 1", "THING i32 {}", "THING @g + {}", "THING %bb.{}"),
        *("THING %stack.{}", "THING offset 0x{}", "THING $a(tied-def {})", "THING !a({})", "%0:_(p{}) = THING"),
        *("THING :: (load {})", "THING :: (load (s8), align {})", "THING lanemask(0x{})", "bb.{}:"),
    ],
)
def test_a_long_number_gives_a_result_or_a_located_error(line, digits):
    try:
        printed = print_function(parse_function(function_text(line.format("9" * digits))), afresh=True)
    except MirError as error:
        assert error.line in (5, 6)
    else:
        assert print_function(parse_function(printed), afresh=True) == printed
