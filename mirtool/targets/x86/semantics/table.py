"""The table that the other modules fill, and what generic code means on x86."""

from mirtool.semantics.registry import Semantics

SEMANTICS = Semantics(data_layout="i64:64-i128:128-f80:128", true_in_scalars=1, true_in_vectors=-1)
