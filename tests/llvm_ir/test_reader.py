import pickle
import random
import struct
import subprocess
import sys

import pytest

from mirtool.errors import MirError
from mirtool.ir import IrFunction
from mirtool.llvm_ir import EmbeddedModule, nodes, parse
from mirtool.llvm_ir.layout import DataLayout
from mirtool.llvm_ir.spelling import float_pattern

MODULE = r"""
  ; define void @commented() #9
  target datalayout = "E-p:32:32-i64:64"
  %pair = type { i8,
                 i64 }
  %self = type { %self }
  @a = internal addrspace(3) global %pair undef, align 16, !absolute_symbol !1
  @"b c" = extern_weak hidden global i8
  @new = global something { we do not know } @a
  declare !dbg !0 noundef zeroext i8 @callee(ptr byval(%pair) align 8, i32 range(i32 -1, 5), ...) #1
  define amdgpu_kernel { i32, i32 } @f({ i8 } %x, ; a comment (
      ptr addrspace(1) %p) unnamed_addr minsize "own"="}" #0 section "text" !dbg !0 { ret void }
  attributes #0 = { alignstack=16 memory(read, argmem: none)
                    "target-cpu"="gfx90a" }
  attributes #1 = { nounwind }
  !0 = distinct !DISubprogram(name: "f", flags: DIFlagA | DIFlagB, unit: null, line: -1)
  !1 = !{i32 64, i32 65}
"""


def test_a_function_has_the_same_attributes_with_and_without_the_parser():
    module = EmbeddedModule(MODULE)
    quick, parsed = IrFunction.of(module, "f"), module.signature("f")
    expected = {"minsize": "", "own": "}", "alignstack": "16", "memory": "read, argmem: none", "target-cpu": "gfx90a"}
    assert quick.attributes == expected
    assert expected.items() <= parsed.attributes.items()
    assert quick.calling_convention == parsed.convention == "amdgpu_kernel"
    assert quick.data_layout == "E-p:32:32-i64:64"


def test_a_declaration_keeps_the_attributes_of_each_part():
    callee = EmbeddedModule(MODULE).signature("callee")
    assert callee.result.attributes == {"noundef": "", "zeroext": ""}
    assert [each.attributes for each in callee.parameters] == [
        {"byval": nodes.Reference("%", "pair"), "align": "8"},
        {"range": "i32 -1, 5"},
    ]
    assert callee.is_variadic and "nounwind" in callee.attributes


def test_what_is_not_known_stays_text():
    module = EmbeddedModule(MODULE)
    assert module.names("@") == ["a", "b c", "new", "callee", "f"]
    assert module.entity("@", "new").words[-2:] == ("}", nodes.Reference("@", "a"))


def test_symbols():
    function = IrFunction.of(EmbeddedModule(MODULE), "f")
    assert (function.symbol("a").is_local, function.symbol("a").address) == (True, 64)
    assert not function.symbol('"b c"').is_local and not function.symbol("missing").is_local


def test_newer_denormal_modes_are_also_given_by_their_older_names():
    module = EmbeddedModule("define void @f() denormal_fpenv(ieee, float: preservesign|ieee) {\n}")
    assert IrFunction.of(module, "f").attributes["denormal-fp-math-f32"] == "preserve-sign,ieee"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("i8 -1", "i8 255"),
        ("i32 u0x10", "i32 16"),
        ("i1 true", "i1 1"),
        ('[2 x i8] c"a\\00"', "[2 x i8] [i8 97, i8 0]"),
        ("<2 x i32> splat (i32 7)", "<2 x i32> <i32 7, i32 7>"),
        ("<{ i8, ptr }> <{ i8 0, ptr null }>", "<{ i8, ptr }> zeroinitializer"),
        ("i8* bitcast (i32 (i8)* @f to i8*)", "ptr @f"),
        ("float 1.5", "float 0x3FF8000000000000"),
        ("float f0x3FC00000", "float 0x1.8p0"),
        ("half -inf", "half 0xHFC00"),
        ("double +qnan", "double 0x7FF8000000000000"),
        ("float +snan(0x1)", "float 0x7FF0000020000000"),
        ("bfloat 1.0", "bfloat 0xR3F80"),
        ("x86_fp80 -1.5", "x86_fp80 0xKBFFFC000000000000000"),
        ("fp128 1.0", "fp128 0xL00000000000000003FFF000000000000"),
    ],
)
def test_two_spellings_of_a_constant_are_equal(first, second):
    assert isinstance(parse(first, "constant"), nodes.Constant)
    assert parse(first, "constant") == parse(second, "constant")


def test_the_two_zeros_differ():
    assert parse("float -0.0", "constant") != parse("float 0.0", "constant")


def test_floats_round_as_the_host_does():
    chance = random.Random(1)
    for _ in range(500):
        text = f"{chance.uniform(-9, 9):.17f}e{chance.randint(-325, 307)}"
        assert float_pattern("double", text).to_bytes(8) == struct.pack(">d", float(text))
        double = chance.uniform(-3, 3) * 10.0 ** chance.randint(-46, 38)
        assert float_pattern("float", "0x" + struct.pack(">d", double).hex()).to_bytes(4) == struct.pack(">f", double)


def test_layout():
    module, pair = EmbeddedModule(MODULE), nodes.Reference("%", "pair")
    layout = DataLayout(module.data_layout, module)
    assert (layout.size(pair), layout.offsets(layout.resolved(pair)), layout.is_big_endian) == (16, [0, 8, 16], True)
    assert (layout.size(nodes.PointerType(5)), DataLayout("", module).size(pair)) == (4, 12)
    with pytest.raises(MirError, match="nested"):
        layout.size(nodes.Reference("%", "self"))


def test_functions_that_reach_a_worker_share_their_module():
    module = EmbeddedModule(MODULE)
    first, second = (pickle.loads(pickle.dumps(IrFunction.of(module, name))) for name in ("f", "callee"))
    assert first.module is second.module and first.module.text == MODULE


def test_conventions_and_attributes_need_no_parser():
    code = (
        "import sys; from mirtool.ir import IrFunction; from mirtool.llvm_ir import EmbeddedModule;"
        "IrFunction.of(EmbeddedModule(sys.argv[1]), 'f'); sys.exit('mirtool.llvm_ir.parser' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, MODULE]).returncode == 0
