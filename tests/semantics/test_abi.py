"""Each target's calling conventions, against its tables."""

import pytest

from mirtool.semantics.abi import abi_of, preserved_mask
from tests.support import AMDGPU, function_text, parse_function

HARD_FLOAT = '--- |\n  !llvm.module.flags = !{!0}\n  !0 = !{i32 1, !"target-abi", !"lp64d"}\n...\n'


@pytest.mark.parametrize("triple", ["x86_64", "x86_64-windows", "aarch64", "riscv64", "hexagon", AMDGPU])
def test_a_convention_names_registers_that_exist_and_that_a_callee_may_write(triple):
    module, features = (HARD_FLOAT, "+d") if triple == "riscv64" else ("", "")
    function = parse_function(module + function_text(""), triple=triple, features=features)
    table, convention = function.machine.registers, abi_of(function).convention(function, "", False)
    integers = convention.arguments + convention.results
    assert {table.size(name) for name in integers} == {convention.word}
    for name in integers + convention.float_arguments + convention.float_results:
        assert table.has(name)
        assert not table.mask_preserves(preserved_mask(function), name)


def test_nothing_is_known_of_a_back_end_without_tables():
    function = parse_function(function_text(""), triple="sparc")
    assert abi_of(function).convention(function, "", False) is None
    assert preserved_mask(function) is None
