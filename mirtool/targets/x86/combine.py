"""What is cheap on x86. A product's high half is left out, because llc-22 selects invalid code for it."""

from mirtool.transform.combiner import Combining, Costs

COMBINE = Combining(lambda machine: Costs(allows_misaligned=True, swaps_bytes=True))
