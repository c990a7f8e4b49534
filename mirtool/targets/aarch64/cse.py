"""The operations of AArch64 whose two sources `cse` may exchange."""

from mirtool.passes.cse import Sharing

CSE = Sharing(symmetric=r"[PSU](MUL|ADDL).*", unmarked=r"(ADDS?|ANDS?|ORR|EOR)[WX]rr")
