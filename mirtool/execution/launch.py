"""Launches a kernel: checks the sizes and the arguments against it, and runs its workgroups one after another."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from math import prod
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from mirtool.ir import Function

from .buffers import GlobalMemory, Region
from .interpreter import DEFAULT_STEP_LIMIT
from .kernel import (
    GLOBAL,
    LOCAL,
    Dispatch,
    Launch,
    LaunchFault,
    LaunchUsageError,
    Parameter,
    Triple,
    launching,
    parameters,
    signature,
    usage_error,
)
from .layout import round_up
from .workgroup import Access, Device, Observer, Wave, Workgroup

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .kernel import Argument

__all__ = [
    "GLOBAL",
    "LOCAL",
    "Access",
    "Launch",
    "LaunchFault",
    "LaunchUsageError",
    "Observer",
    "Outcome",
    "Parameter",
    "Wave",
    "Workgroup",
    "launch",
    "parameters",
    "signature",
]

MAX_ITEMS = 1 << 24  # of a whole launch; more would take days
_LOCAL_ALIGNMENT = 16


@dataclass(frozen=True)
class Outcome:
    buffers: dict[int, NDArray[Any]]  # the final contents, by the number of the argument, with its type and shape
    steps: int  # of all waves
    variables: dict[str, bytes]  # the module's writable ones that the kernel took the address of


def launch(
    function: Function,
    given: Launch,
    observers: Sequence[Observer] = (),
    *,
    steps: int = DEFAULT_STEP_LIMIT,
    seed: int = 0,
    choice: int = 2,
    find: Callable[[str], Function | None] = lambda name: None,
    groups: Iterable[Triple] | None = None,
) -> Outcome:
    """Raises `LaunchFault` for a finding, and `MirError` if the kernel cannot be run. The given arrays do not change.

    `steps` limits each wave. `seed` decides what registers and LDS hold at first, and `choice` the undefined values.
    `find` gives the file's other functions. `groups` runs only those workgroups.
    """
    import numpy as np

    rules, memory = launching(function), GlobalMemory()
    grid, block = _sizes(function, "grid", given.grid), _sizes(function, "block", given.block)
    if refusal := rules.block_refusal(function, block):
        raise usage_error(function, refusal)
    if groups is None and prod(grid) * prod(block) > MAX_ITEMS:
        raise usage_error(function, f"a launch may have {MAX_ITEMS:,} work-items, not {prod(grid) * prod(block):,}")
    arguments = _Arguments(function, given.arguments, memory)
    limit = rules.lds_limit(function)
    lds = limit if given.lds is None else given.lds
    if not isinstance(lds, Integral) or not arguments.lds <= lds <= limit:
        problem = f"{lds} bytes of LDS will not do: the kernel needs {arguments.lds:,}, and the GPU has {limit:,}"
        raise usage_error(function, problem)
    dispatch = Dispatch(grid, block, int(lds), bytes(arguments.content), lds - rules.static_lds(function))
    segments = {
        name: memory.allocate(name, bytearray(content), is_writable=False).start
        for name, content in rules.segments(function, dispatch).items()
    }
    device = Device(function, rules, dispatch, memory, segments, observers, cache(find), seed, choice)
    taken = 0
    for id in ((x, y, z) for z, y, x in product(*map(range, grid[::-1]))) if groups is None else groups:
        group = Workgroup(device, id)
        group.run(steps)
        taken += sum(wave.steps for wave in group.waves)
    buffers = {
        number: np.frombuffer(region.content, array.dtype.newbyteorder("<")).reshape(array.shape).astype(array.dtype)
        for number, (region, array) in arguments.buffers.items()
    }
    variables = {each.name: bytes(each.content) for each in memory.variables.values() if each.is_writable}
    return Outcome(buffers, taken, variables)


def _sizes(function: Function, what: str, sizes: Sequence[int]) -> Triple:
    if not 1 <= len(sizes) <= 3 or not all(isinstance(size, Integral) and size > 0 for size in sizes):
        raise usage_error(function, f"the {what} must be one to three positive whole numbers")
    x, y, z = [*map(int, sizes), 1, 1][:3]
    return x, y, z


class _Arguments:
    """Lays them out, and makes a buffer of each array. One array that is given twice is one buffer."""

    def __init__(self, function: Function, given: Sequence[Argument], memory: GlobalMemory) -> None:
        self._memory = memory
        self.buffers: dict[int, tuple[Region, NDArray[Any]]] = {}
        self.lds = launching(function).static_lds(function)  # with what the arguments ask for
        wanted = function.analysis(parameters)
        least = max((number + 1 for number, each in enumerate(wanted) if each.kind != "pointer"), default=0)
        if not least <= len(given) <= len(wanted):
            count = f"{least} to {len(wanted)}" if least < len(wanted) else least
            raise usage_error(function, f"the number of arguments must be {count}, not {len(given)}")
        self.content = bytearray()
        for number, parameter in enumerate(wanted):
            try:
                packed = self._packed(number, parameter, given[number] if number < len(given) else None)
            except (ValueError, OverflowError):
                problem = f"argument {number} must be {_expected(parameter)}, not {_described(given[number])}"
                raise usage_error(function, problem) from None
            self.content += bytes(parameter.offset - len(self.content)) + packed

    def _packed(self, number: int, parameter: Parameter, argument: object) -> bytes:
        import numpy as np

        if isinstance(argument, np.ndarray):
            if argument.dtype.hasobject or not argument.dtype.itemsize:
                raise ValueError(argument.dtype)
            content = argument.astype(argument.dtype.newbyteorder("<"), copy=False).tobytes()
            if parameter.kind == "aggregate" and len(content) == parameter.size:
                return content
            if parameter.kind != "pointer":
                raise ValueError(parameter)
            shared = next((region for region, array in self.buffers.values() if array is argument), None)
            region = shared or self._memory.allocate(f"argument {number}", bytearray(content), argument=number)
            self.buffers[number] = region, argument
            return parameter.packed(region.start)
        if isinstance(argument, np.generic):
            argument = argument.item()
        if parameter.kind == "pointer" and (argument is None or (isinstance(argument, int) and argument == 0)):
            return bytes(parameter.size)
        if parameter.kind == "local" and isinstance(argument, int) and argument >= 0:
            start = round_up(self.lds, _LOCAL_ALIGNMENT)
            self.lds = start + argument
            return parameter.packed(start)
        if parameter.kind in ("integer", "float") and isinstance(argument, int | float):
            return parameter.packed(argument)
        raise ValueError(parameter)


def _expected(parameter: Parameter) -> str:
    return {
        "pointer": "an array, or 0 for a null pointer",
        "local": "a number of bytes of LDS",
        "integer": f"a whole number that fits {parameter.type}",
        "float": f"a number that fits {parameter.type}",
        "aggregate": f"an array of {parameter.size} bytes",
    }[parameter.kind]


def _described(argument: object) -> str:
    import numpy as np

    if isinstance(argument, np.ndarray):
        return f"an array of {argument.size:,} {argument.dtype}"
    return str(argument) if argument is None or isinstance(argument, Real) else f"a {type(argument).__name__}"
