"""The operations of x86 whose two sources `cse` may exchange."""

from mirtool.passes.cse import Sharing

CSE = Sharing(symmetric=r"(V|K|MMX_)?(P|PF|I|GF2P8)?(ADD|MADD|AND|OR|XOR|XNOR|MUL|MIN|MAX).*")
