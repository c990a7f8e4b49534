"""What a proof takes a conversion or a rounding to be is what a run computes."""

from random import Random

import pytest

from mirtool.semantics import floats
from mirtool.semantics.concrete import Concrete
from mirtool.semantics.float_spellings import SPELLINGS, arithmetic
from mirtool.targets.amdgpu.semantics.vector.floating import ROUNDINGS, converter


def patterns(format):
    random, unit = Random(0), 1 << format.fraction_bits
    near_one = range(max(format.one - 3 * unit, 0), min(format.one + 66 * unit, format.infinity), unit)
    fractions = {0, unit - 1, *(each << at for at in range(format.fraction_bits) for each in (1, 3))}
    fractions |= {random.randrange(unit) for _ in range(4)}
    sizes = [start + fraction % unit for start in (0, unit, *near_one, format.infinity) for fraction in fractions]
    return [size | format.sign_bit * random.getrandbits(1) for size in sizes] + [format.sign_bit | format.infinity]


@pytest.mark.parametrize("operation", [floats.add, floats.multiply])
def test_what_is_known_of_arithmetic_holds(operation):
    format, function = floats.HALF, operation(floats.HALF)
    first = Concrete(16, patterns(format))
    for pattern in (0, format.sign_bit, format.one, format.infinity, format.infinity + 1):
        second = Concrete.of(pattern, 16)
        result = first.call(function, 16, second)
        assert all(arithmetic(function, result, first, second).eq(result).lanes)


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_a_spelling_gives_the_bits_of_its_function(bits):
    format = floats.format_of(bits)
    functions = [floats.to_integral(format, rounding) for rounding in ROUNDINGS.values()]
    functions += [floats.to_integer(format, width, is_signed) for width in (16, 32) for is_signed in (False, True)]
    functions += [converter(format, floats.SINGLE)] * (bits == 16)
    inputs = patterns(format)
    for function in functions:
        found = SPELLINGS[function](Concrete(bits, inputs))
        assert list(found.lanes) == [function(each) % (1 << found.bits) for each in inputs]
