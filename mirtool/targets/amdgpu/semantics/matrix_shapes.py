"""The shapes and layouts of MFMA and WMMA, which both compute D = A B + C for one or more independent blocks.

A register operand is a table of lanes and items. A layout says which lane and item hold an element of a block's
matrix. B lies as A does, transposed, and C as D does. The formulas take numbers or whole arrays of them.
"""

from __future__ import annotations

import re
from typing import Any, Literal, NamedTuple

Index = Any  # a number, or a NumPy array of numbers
Family = Literal["mfma", "wmma11", "wmma12"]

ELEMENT_BITS = {"F64": 64, "F32": 32, "XF32": 32, "I32": 32, "F16": 16, "BF16": 16}
ELEMENT_BITS |= {"FP8": 8, "BF8": 8, "I8": 8, "IU8": 8, "IU4": 4}
BY_OPERAND = "F8F6F4_f8_f8"  # cbsz and blgp say which 8-bit floats A and B hold

# The fewest factors that an MFMA keeps in a lane. A shape too small to fill the wave with those has several blocks.
_FEWEST_IN_A_LANE = {"BF16": 2, "BF16_1K": 4, "F16": 4, "I8": 4}
_NAME = re.compile(
    r"V_(?P<unit>MFMA|WMMA)_(?P<result>[A-Z]+\d+)_(?P<size>\d+)X(?P=size)X(?P<depth>\d+)_?"
    rf"(?P<factors>X?F32|F64|F16|BF16(_1K)?|IU?8|IU4|(FP8|BF8)_(FP8|BF8)|{BY_OPERAND})"
    r"(?P<gfx11>_t\w+addr)?(_w(?P<lanes>32|64))?"
)


class Shape(NamedTuple):
    family: Family
    size: int  # the rows and the columns of D
    depth: int  # the columns of A and the rows of B
    blocks: int
    lanes: int
    left: str  # the elements of A
    right: str
    result: str

    @property
    def is_exact(self) -> bool:
        return self.result == "I32"

    @property
    def copies(self) -> int:
        """gfx11 wants the whole of A and B in every sixteen lanes."""
        return self.lanes // self.size if self.family == "wmma11" else 1

    @property
    def factor_items(self) -> int:
        return self.blocks * self.size * self.depth * self.copies // self.lanes

    @property
    def result_items(self) -> int:
        return self.blocks * self.size * self.size // self.lanes

    @property
    def result_stride(self) -> int:
        """The bits from one item of D to the next. gfx11 gives a half a whole register."""
        return 32 if self.family == "wmma11" else ELEMENT_BITS[self.result]

    def factor_place(self, block: Index, row: Index, step: Index) -> tuple[Index, Index]:
        """The lane and the item. Steps may be numbered in any order, so long as A and B agree on it."""
        return row + self.size * (block + self.blocks * (step // self.factor_items)), step % self.factor_items

    def result_place(self, block: Index, row: Index, column: Index) -> tuple[Index, Index]:
        """Runs of rows, block after block, are dealt out to the groups of `size` lanes."""
        run = 1 if self.family == "wmma11" or self.result == "F64" else 8 if self.family == "wmma12" else 4
        dealt, groups = (block * self.size + row) // run, self.lanes // self.size
        if self.result == "F64":  # row after row instead
            dealt = row * self.blocks + block
        return column + self.size * (dealt % groups), row % run + run * (dealt // groups)


def shape_named(name: str) -> Shape | None:
    """Of an opcode without the suffixes of its encoding. None where the layout is not known."""
    parts = _NAME.fullmatch(name)
    if parts is None or parts["result"] not in ELEMENT_BITS:
        return None
    size, depth, factors, lanes = int(parts["size"]), int(parts["depth"]), parts["factors"], int(parts["lanes"] or 64)
    family: Family = "mfma" if parts["unit"] == "MFMA" else "wmma11" if parts["gfx11"] else "wmma12"
    blocks = max(1, _FEWEST_IN_A_LANE.get(factors, 1) * lanes // (size * depth)) if family == "mfma" else 1
    if family == "wmma12" and (lanes == 64 or (depth != 16 and factors != "IU4")):
        return None
    types = [factors] if factors == BY_OPERAND else factors.removesuffix("_1K").split("_")
    return Shape(family, size, depth, blocks, lanes, types[0], types[-1], parts["result"])
