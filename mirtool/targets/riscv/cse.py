"""The operations of RISC-V whose two sources `cse` may exchange."""

from mirtool.passes.cse import Sharing

CSE = Sharing(symmetric=r"P?[ASW]?(ADD|MUL|MIN|MAX).*|CLMUL.?|AND|OR|XOR|XNOR")
