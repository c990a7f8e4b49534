import pickle
import random

import pytest

from mirtool.errors import MirError
from mirtool.llvm_ir import EmbeddedModule, body_reader
from mirtool.llvm_ir.bodies import VOID, InlineAssembly, Local, MetadataOperand
from mirtool.llvm_ir.nodes import Constant, IntegerType, PointerType, Reference, StructType, VectorType

I1, I8, I32, I64, PTR = IntegerType(1), IntegerType(8), IntegerType(32), IntegerType(64), PointerType()
PRELUDE = """%struct.S = type { i32, [2 x i64] }
%pair = type { i8, i8 }
@g = global i32 0
declare i32 @printf(ptr, ...)
attributes #1 = { nounwind "key"="value" }
define void @f(i32 %a, ptr %p, <2 x i32> %v, %struct.S %s, float %x) {
"""
FIRST_LINE = PRELUDE.count("\n") + 1


def read(code):
    return EmbeddedModule(f"{PRELUDE}{code}\n  ret void\n}}\n").body("f")


def first(code):
    return read(code).blocks[0].instructions[0]


CASES = {
    "%r = add nuw nsw i32 %a, -1": {"flags": {"nuw", "nsw"}, "operands": (Local(I32, "a"), Constant(I32, 2**32 - 1))},
    "%r = icmp samesign ult <2 x i32> %v, splat (i32 3)": {"predicate": "ult", "type": VectorType(2, I1)},
    "%r = fcmp fast true float %x, 1.0": {"predicate": "true", "flags": {"fast"}, "type": I1},
    "%r = zext nneg i32 %a to i64": {"type": I64, "flags": {"nneg"}},
    "%r = select i1 true, ptr @g, ptr null": {"type": PTR},
    "%r = extractvalue %struct.S %s, 1, 0": {"type": I64, "indices": (1, 0)},
    "%r = insertvalue %struct.S %s, i32 7, 0": {"type": Reference("%", "struct.S"), "indices": (0,)},
    "%r = shufflevector <2 x i32> %v, <2 x i32> poison, <1 x i32> <i32 1>": {"type": VectorType(1, I32)},
    "%r = alloca %pair, i32 %a, align 16": {"source": Reference("%", "pair"), "alignment": 16, "type": PTR},
    "%r = alloca <vscale x 2 x i32>": {"source": VectorType(2, I32, True), "operands": ()},
    "%r = getelementptr inbounds i8, ptr %p, <2 x i32> %v": {"type": VectorType(2, PTR), "source": I8},
    "%r = load i32, i32* %p, !tbaa !4, !dbg !5": {
        "metadata": {"!tbaa": Reference("!", "4"), "!dbg": Reference("!", "5")}
    },
    'store atomic volatile i32 1, ptr @g syncscope("singlethread") release, align 4': {
        "flags": {"atomic", "volatile"},
        "scope": "singlethread",
        "orderings": ("release",),
        "type": VOID,
    },
    "%r = cmpxchg weak ptr %p, i32 0, i32 %a acq_rel acquire": {
        "type": StructType((I32, I1)),
        "orderings": ("acq_rel", "acquire"),
    },
    "%r = atomicrmw volatile nand ptr %p, i8 1 monotonic": {"predicate": "nand", "type": I8},
    "%r = va_arg ptr %p, i64": {"type": I64},
    '%"a; \\22b" = freeze i32 %a ; %c, 5': {"name": 'a; "b'},
    "%r = landingpad { ptr, i32 }\n  cleanup\n  catch ptr null": {"opcode": "landingpad"},
    "switch i32 %a, label %x1 [\n  i32 -2, label %x1 ; ]\n]\nx1:": {
        "labels": ("x1", "x1"),
        "operands": (Local(I32, "a"), Constant(I32, 2**32 - 2)),
    },
}


@pytest.mark.parametrize("code", CASES)
def test_instruction(code):
    inst = first(code)
    assert {field: getattr(inst, field) for field in CASES[code]} == CASES[code]
    assert inst.line == FIRST_LINE


def test_call():
    inst = first("%r = tail call fastcc signext i32 (ptr, ...) @printf(ptr byval(%pair) align 2 %p, i8 zeroext 3) #1")
    call = inst.call
    assert (call.name, call.tail, call.convention, call.type.parameters) == ("printf", "tail", "fastcc", (PTR,))
    assert call.argument_attributes == ({"byval": Reference("%", "pair"), "align": "2"}, {"zeroext": ""})
    assert (call.result_attributes, call.attributes) == ({"signext": ""}, {"nounwind": "", "key": "value"})
    assert inst.operands == (Local(PTR, "p"), Constant(I8, 3))


def test_names_and_numbers_in_strings_and_constants_stay():
    assert first('call void asm "mv %a, 1, @g", ""()').call.callee == InlineAssembly("mv %a, 1, @g", "", frozenset())
    call = first("call void %p(i64 noundef ptrtoint (ptr getelementptr (i8, ptr @g, i64 3) to i64))")
    assert call.operands[0].value.operands[0].value.operands == (Constant(PTR, Reference("@", "g")), Constant(I64, 3))
    assert call.call.name == ""


@pytest.mark.parametrize(
    "code",
    [
        "#dbg_value(i32 %a, !7, !DIExpression(DW_OP_plus_uconst, 4), !8)",
        "call void @llvm.dbg.value(metadata i32 %a, metadata !7, metadata !DIExpression(DW_OP_plus_uconst, 4))",
    ],
)
def test_debug_values(code):
    value, variable, expression = first("  " + code).operands[:3]
    assert (value, variable) == (MetadataOperand(Local(I32, "a")), MetadataOperand(Reference("!", "7")))
    assert expression.content.elements == ("DW_OP_plus_uconst", "4")


def test_what_has_no_name_is_numbered():
    body = EmbeddedModule("define i8 @f(i8, i8 %n) { add i8 %0, 1\n br label %3\n ret i8 %2 }").body("f")
    assert [parameter.name for parameter in body.parameters] == ["0", "n"]
    assert [(block.name, block.instructions[0].name) for block in body.blocks] == [("1", "2"), ("3", "")]


def test_lines_survive_the_way_to_a_worker():
    module = pickle.loads(pickle.dumps(EmbeddedModule("define void @f() {\n\n  ret void\n}", 10)))
    assert module.body("f").blocks[0].instructions[0].line == 12
    assert module.body("missing") is None


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("%r = frobnicate i32 %a", "unknown instruction 'frobnicate'"),
        ("%r = add i32 %a", "unexpected end of line"),
        ("%r = add i32 %a, 1 2", "unexpected '2'"),
        ("%r = add nws i32 %a, 1", "'nws' is neither"),
        ("%r = add i32 %b, 1", "'%b' is not defined"),
        ("%r = add i64 %a, 1", "another type"),
        ("%r = add i64 %q, 1\n%q = add i32 1, 1", "another type"),
        ("%r = fadd float %x, 1", "no constant"),
        ("%r = icmp lt i32 %a, 1", "predicate"),
        ("%r = trunc i32 %a to i64", "cannot cast"),
        ("%a = add i32 1, 1", "defined twice"),
        ("%r = store i32 1, ptr %p", "no result"),
        ("%r = load i32, ptr @h", "'@h' is not declared"),
        ("%r = load i32, ptr %p, align 3", "power of two"),
        ("%r = load atomic i32, ptr %p", "ordering"),
        ("%r = extractvalue %struct.S %s, 2", "no member 2"),
        ("call i32 (ptr, ...) @printf(i32 1)", "do not fit"),
        ("br label %nowhere", "'%nowhere' is not defined"),
        ("ret i32 1", "returns"),
        ("switch i32 %a, label %l [i32 1, label %l i32 1, label %l]\nl:", "twice"),
        ("br label %l\nl: %r = phi i32 [ 1, %l ]", "predecessor"),
    ],
)
def test_error(code, message):
    with pytest.raises(MirError, match=message) as caught:
        read(code)
    assert caught.value.line == FIRST_LINE + ("phi" in code)


def described(code):
    try:
        blocks = read(code).blocks
    except MirError as error:
        return error.line
    return [[getattr(inst, field) for field in inst.__slots__] for block in blocks for inst in block.instructions]


def test_shapes_read_as_whole_lines_do_even_when_damaged(monkeypatch):
    chance, codes = random.Random(1), list(CASES)
    for code in list(CASES) * 10:
        cut = chance.randrange(len(code))
        codes.append(code[:cut] + chance.choice(["", " ", '"', "%", "1", ",", "!", "("]) + code[cut + 1 :])
    by_shape = list(map(described, codes))
    monkeypatch.setattr(body_reader, "_CUTS", ())
    assert list(map(described, codes)) == by_shape
