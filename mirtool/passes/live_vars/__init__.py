"""`live-vars`: makes kill flags, dead flags and block live-ins tell the truth."""

from dataclasses import dataclass

from mirtool.ir import Function
from mirtool.transform.base import ALL_TABLES, Log, Pass

from .flags import write_flags
from .flow import Flow
from .lanes import lanes_at_starts
from .liveins import write_liveins
from .roles import Roles


@dataclass(frozen=True)
class LiveVars(Pass):
    """Recompute kill flags, dead flags and the live-ins of blocks."""

    name = "live-vars"
    targets = ALL_TABLES

    def run(self, function: Function, log: Log) -> None:
        if function.blocks:
            flow = Flow(function, Roles(function))
            lanes = lanes_at_starts(flow)
            write_liveins(flow, lanes, log)
            write_flags(flow, lanes, log)
