"""The operations of Hexagon whose two sources `cse` may exchange."""

from mirtool.passes.cse import Sharing

CSE = Sharing(symmetric=r"A2_(sv)?(add|and|or|xor).*|F2_sf(add|mpy)")
