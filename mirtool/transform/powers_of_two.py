"""Powers of two, as widths, alignments and divisors."""


def is_power_of_two(number: int) -> bool:
    return number > 0 and number.bit_count() == 1


def next_power_of_two(number: int) -> int:
    """The number itself, if it is one."""
    return 1 << (number - 1).bit_length()


def trailing_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1
