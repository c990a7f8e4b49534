import subprocess

import pytest
from support import function_text, needs, parse_function

from mirtool.semantics.data import global_image, global_variable, pool_image, resolve_alias
from mirtool.semantics.state import UnsupportedError

INITIALIZERS = [
    "i24 -2",
    "i1 true",
    "{ i8, i64, i16 } { i8 1, i64 2, i16 3 }",
    "<{ i8, i32 }> <{ i8 1, i32 2 }>",
    "{ i8, i128 } { i8 1, i128 -3 }",
    '[2 x { i16, [3 x i8] }] [{ i16, [3 x i8] } { i16 5, [3 x i8] c"a\\FF\\\\" }, { i16, [3 x i8] } undef]',
    "<3 x i16> <i16 1, i16 poison, i16 3>",
    "<4 x i4> <i4 1, i4 2, i4 3, i4 4>",
    "<2 x float> splat (float -2.5)",
    "{ half, double, bfloat } { half 1.5, double 0.1, bfloat 0xR4049 }",
    "fp128 0xL00000000000000014000800000000000",
    "ptr inttoptr (i32 77 to ptr)",
    "ptr getelementptr ({ i8, [4 x i32] }, ptr null, i32 2, i32 1, i32 -1)",
]


def with_module(module, triple="x86_64", header=""):
    text = f"--- |\n  {module}\n  define void @f() {{ ret void }}\n...\n".replace("\n@", "\n  @")
    return parse_function(text + function_text("", header=header), triple=triple)


@needs("llc-22", "llvm-objcopy-22")
@pytest.mark.parametrize("triple", ["x86_64", "aarch64", "aarch64_be", "riscv64", "hexagon", "amdgcn-amd-amdhsa"])
def test_the_bytes_are_those_that_llc_emits(triple, tmp_path):
    module = "\n".join(f'@g{n} = global {text}, section "s{n}"' for n, text in enumerate(INITIALIZERS))
    command = ["llc-22", f"-mtriple={triple}", "-filetype=obj", "-o", tmp_path / "o"]
    subprocess.run(command, input=module, text=True, check=True)
    dumps = [f"--dump-section=s{n}={tmp_path}/{n}" for n in range(len(INITIALIZERS))]
    subprocess.run(["llvm-objcopy-22", *dumps, tmp_path / "o"], check=True)
    layout = 'target datalayout = "E-i64:64-i128:128"\n' * triple.endswith("_be")
    function = with_module(layout + module, triple)
    for n, text in enumerate(INITIALIZERS):
        assert global_image(function, f"g{n}").content == (tmp_path / str(n)).read_bytes(), text


def test_padding_and_undef_are_marked():
    image = global_image(with_module("@g = global { i8, i16, i16 } { i8 1, i16 undef, i16 2 }"), "g")
    assert image == (b"\1\0\0\0\2\0", b"\0\xff\xff\xff\0\0")


def test_addresses_come_from_the_callback_with_aliases_resolved():
    function = with_module(
        "@t = global [4 x i32] zeroinitializer\n"
        "@a = alias i32, getelementptr (i32, ptr @t, i64 2)\n"
        "@weak = weak alias i32, ptr @t\n"
        "@g = global i32 trunc (i64 sub (i64 ptrtoint (ptr @a to i64), i64 ptrtoint (ptr @g to i64)) to i32)"
    )
    assert (resolve_alias(function, "a"), resolve_alias(function, "weak")) == (("t", 8), ("weak", 0))
    assert global_image(function, "g", {"t": 100, "g": 110}.get).content == b"\xfe\xff\xff\xff"


@pytest.mark.parametrize(
    ("definition", "is_final"),
    [
        ("constant i32 1", True),
        ("linkonce_odr constant i32 1", True),
        ("weak constant i32 1", False),
        ("external constant i32", False),
        ("externally_initialized constant i32 1", False),
    ],
)
def test_whether_a_definition_is_final(definition, is_final):
    assert global_variable(with_module(f"@g = {definition}"), "g")[:7] == ("g", 4, 4, 0, True, is_final, False)


@pytest.mark.parametrize(
    "module",
    [
        "@g = external global i32",
        "@g = global [4000000000 x i8] zeroinitializer",
        "@g = global [2 x i8] [i16 1, i16 2]",
        '@g = global [2 x i8] c"abc"',
        "@g = global ptr @a\n@a = alias i8, ptr @a",
    ],
)
def test_what_is_not_modelled_is_refused(module):
    with pytest.raises(UnsupportedError):
        global_image(with_module(module), "g", lambda name: 0)


def test_no_layout_is_guessed_for_an_unknown_target():
    function = with_module("@g = global { i8, i64 } { i8 1, i64 2 }", "sparc")
    assert global_variable(function, "g").size is None
    with pytest.raises(UnsupportedError, match="no data layout"):
        global_image(function, "g")


def test_a_pool_entry():
    function = with_module("", header="constants:\n  - { id: 3, value: '[2 x half] [half 1.0, half -2.0]' }")
    assert pool_image(function, 3).content == b"\0\x3c\0\xc0"
