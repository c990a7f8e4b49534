import pytest
from support import function_text, parse_function

from mirtool.analysis.domains import DomainRules, find_crossings


class Overlapping(DomainRules):
    def domain_of(self, inst):
        return {"ADD": 1, "MUL": 2}[inst.opcode]


RULES = Overlapping({1: "integer", 2: "float"}, {"$d0": (0,), "$d1": (1,), "$d2": (2,), "$q0": (0, 1)})


@pytest.mark.parametrize(
    ("lines", "crossing"),
    [
        (["$d1 = ADD", "MUL $q0"], ["$q0"]),
        (["$q0 = ADD", "MUL $q0"], ["$q0"]),
        (["$q0 = ADD", "$d0 = MUL", "MUL $d0, $d1"], ["$d1"]),
        (["$d2 = ADD", "MUL $q0"], []),
        (["$d1 = ADD", "$q0 = MUL", "MUL $d1"], []),
    ],
)
def test_a_register_crosses_if_any_place_that_it_covers_does(lines, crossing):
    function = parse_function(function_text(lines), triple="sparc")
    assert [found.register for found in find_crossings(function, RULES)] == crossing
