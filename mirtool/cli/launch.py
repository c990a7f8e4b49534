"""The options that describe a launch, which `run` and `equiv` share, and the files of its buffers."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from io import BytesIO
from itertools import product
from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING, Any

import click

from mirtool.errors import MirError

from .streams import replace_file

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from mirtool.execution.kernel import Argument, Launch

_OPTIONS = (
    click.option("--grid", metavar="X[,Y[,Z]]", help="Launch the kernel with so many workgroups."),
    click.option("--block", metavar="X[,Y[,Z]]", help="The work-items of a workgroup."),
    click.option("--lds", type=int, metavar="BYTES", help="A workgroup's LDS, if less than the GPU has."),
    click.option("--arg", "arguments", multiple=True, metavar="A", help="The next argument: a .npy file or a number."),
)


def launch_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command gets `launch`: a `Launch`, or None if none of the options is given."""

    @wraps(command)
    def with_launch(
        *others: Any, grid: str | None, block: str | None, lds: int | None, arguments: tuple[str, ...], **named: Any
    ) -> Any:
        return command(*others, launch=_launch(grid, block, lds, arguments), **named)

    decorated: Callable[..., Any] = with_launch
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def _launch(grid: str | None, block: str | None, lds: int | None, arguments: tuple[str, ...]) -> Launch | None:
    if grid is None and block is None and lds is None and not arguments:
        return None
    from mirtool.execution.kernel import Launch

    return Launch(_sizes(grid), _sizes(block), lds, [_argument(each) for each in arguments])


def _sizes(text: str | None) -> list[int]:
    """Empty if they are missing or misspelt: the launch says so, since it knows the kernel's signature."""
    try:
        return [int(size) for size in (text or "").split(",")]
    except ValueError:
        return []


def _argument(text: str) -> Argument:
    for number in (int, lambda text: int(text, 0), float):
        try:
            return number(text)
        except ValueError:
            continue
    from numpy.lib.format import read_array

    try:
        with open(text, "rb") as file:
            return read_array(file)
    except OSError as error:
        raise MirError(f"--arg {text}: it is no number, and no file that can be read: {error.strerror}") from None
    except (ValueError, MemoryError, SyntaxError, TokenError) as error:
        raise MirError(f"--arg {text}: it is no .npy file of numbers: {error}") from None


def write_buffers(folder: str, buffers: Mapping[int, NDArray[Any]], inputs: Iterable[str]) -> None:
    """Each file is replaced in one step, and none if one of them is among the inputs."""
    import numpy as np

    paths = {number: Path(folder, f"arg{number}.npy") for number in buffers}
    try:
        for path, source in product(filter(Path.exists, paths.values()), filter(os.path.exists, inputs)):
            if path.samefile(source):
                raise MirError(f"--out {folder}: it would overwrite the input {source}; choose another folder")
        os.makedirs(folder, exist_ok=True)
        for number, path in paths.items():
            np.save(content := BytesIO(), buffers[number])
            replace_file(os.path.realpath(path), [content.getvalue()])
    except OSError as error:
        raise MirError(f"--out {folder}: cannot write there: {error.strerror}") from None
