"""What is known about each bit of each virtual register, found by running the opcodes' semantics on partial values.

A fact holds wherever the bit is not poison, and on a GPU in each lane that wrote the register. None rests on a flag
such as `nsw`. So two registers with the same bits may still differ in when they are poison.
"""

from .domain import Bit, Ref
from .queries import BitQueries, Known, ToldBitQueries
from .tracker import BitTracker

__all__ = ["Bit", "BitQueries", "BitTracker", "Known", "Ref", "ToldBitQueries"]
