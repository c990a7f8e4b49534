from mirtool.semantics.registry import Semantics

SEMANTICS = Semantics()
