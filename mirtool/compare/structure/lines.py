"""The unit of comparison: a line with the names of its virtual registers and blocks cut out."""

from __future__ import annotations

from typing import NamedTuple

HOLE = "\0"  # no MIR file holds this character


class Line(NamedTuple):
    template: str
    names: tuple[str, ...] = ()  # one for each hole: `%5` or `bb.3`
    defines: tuple[int, ...] = ()  # the positions in `names` of what the line defines
    number: int = 0  # in the file; 0 where it is not known

    @property
    def text(self) -> str:
        pieces = self.template.split(HOLE)
        return "".join(piece + name for piece, name in zip(pieces, (*self.names, ""), strict=True))
