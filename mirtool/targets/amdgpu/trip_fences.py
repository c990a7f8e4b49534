"""Fences across a trip through MIR text.

A fence names its scope by a number, which LLVM hands out as it first meets the names. The IR of a stop may meet them in
another order than llc's input did, so each number's name is found from the IR's fences, and is numbered anew.

llc cannot read `mmra`, which narrows a fence to some address spaces. Such a fence is spelt in another way that
gives the same code.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mirtool.llvm_ir.module import EmbeddedModule
from mirtool.syntax.stopped import Stopped

_FENCE = re.compile(r"(?m)^( +(?:[a-z-]+ )*)((?:ATOMIC|G)_FENCE) (\d+), (\d+)(.*)$")
_IR_FENCE = re.compile(r'(?m)^( +fence )(?:syncscope\("([^"]*)"\) )?(\w+)(.*)$')
_MMRA = re.compile(r",? !?mmra !(\d+)")
_ORDERINGS = {"acquire": "4", "release": "5", "acq_rel": "6", "seq_cst": "7"}
_BUILT_IN = ("singlethread", "")
_WIDER_THAN_A_WAVE = ("workgroup", "cluster", "agent", "")
_ONE_SPACE = "one-as"
_LOCAL_WAITS = {
    r"gfx[678]\w\w": "S_WAITCNT_soft 127",
    r"gfx(9|10)\w\w": "S_WAITCNT_soft 49279",
    r"gfx11\w\w": "S_WAITCNT_soft 64519",
    r"gfx12\w\w": "S_WAIT_DSCNT_soft 0",
}
UNKNOWN_SCOPE = "the scope of a fence"
UNKNOWN_SPACES = "the address spaces that its fences order"


def with_readable_fences(head: str, functions: Sequence[Stopped]) -> tuple[str, list[Stopped]]:
    """A function with a fence that cannot be spelt is marked as lost."""
    fenced = [function for function in functions if "_FENCE " in function.text]
    if not fenced:
        return head, list(functions)
    module, names = fenced[0].module, _scope_names(fenced)

    def in_ir(fence: re.Match[str]) -> str:
        if _spaces(module, fence[4]) != {"global"}:
            return fence[0]
        return f'{fence[1]}syncscope("{_in_one_space(fence[2] or "")}") {fence[3]}{fence[4]}'

    head = _IR_FENCE.sub(in_ir, head)
    numbers = list(dict.fromkeys([*_BUILT_IN, *re.findall(r'syncscope\("([^"]*)"\)', head)]))
    return head, [_respelt(function, names, numbers) for function in functions]


def _respelt(function: Stopped, names: Mapping[int, str], numbers: Sequence[str]) -> Stopped:
    lost = []

    def respelt(fence: re.Match[str]) -> str:
        start, opcode, ordering, number, rest = fence.groups()
        scope, spaces, lines = names.get(int(number)), _spaces(function.module, rest), []
        if scope is None:
            lost.append(UNKNOWN_SCOPE)
            return fence[0]
        rest = _MMRA.sub("", rest)
        if spaces == {"global"}:
            scope = _in_one_space(scope)
        elif spaces == {"local"}:
            waits = _local_waits(function, scope, ordering)
            if waits is None or opcode == "G_FENCE":
                lost.append(UNKNOWN_SPACES)
                return fence[0]
            # The fence stays as a barrier to the passes, in a scope that needs no code.
            place = re.search(r"debug-location !.*", rest)
            lines = [f"{start}{wait}{(', ' if ' ' in wait else ' ') + place[0] if place else ''}" for wait in waits]
            scope = "singlethread"
        if scope not in numbers:
            lost.append(UNKNOWN_SPACES)
            return fence[0]
        return "\n".join([*lines, f"{start}{opcode} {ordering}, {numbers.index(scope)}{rest}"])

    text = _FENCE.sub(respelt, function.text) if "_FENCE " in function.text else function.text
    return replace(function, lost=lost[0]) if lost else replace(function, text=text)


def _local_waits(function: Stopped, scope: str, ordering: str) -> list[str] | None:
    """What llc makes of a fence that orders only the LDS."""
    attributes = function.attributes
    flags = [flag.partition("=")[2] for flag in function.flags if flag.lstrip("-").startswith("mcpu=")]
    cpu = attributes.get("target-cpu") or "".join(flags[-1:])
    wait = next((wait for cpus, wait in _LOCAL_WAITS.items() if re.fullmatch(cpus, cpu)), None)
    if wait is None or "+tgsplit" in " ".join([*function.flags, attributes.get("target-features", "")]):
        return None
    waits = [wait] if scope in _WIDER_THAN_A_WAVE else []
    if scope.startswith("workgroup") and ordering != _ORDERINGS["acquire"] and cpu.startswith(("gfx9", "gfx10")):
        waits.append("S_WAITCNT_lds_direct")
    return waits


def _in_one_space(scope: str) -> str:
    """A scope that does not order the LDS against global memory."""
    return scope if scope.endswith(_ONE_SPACE) else f"{scope}-{_ONE_SPACE}".lstrip("-")


def _spaces(module: EmbeddedModule, attachments: str) -> set[str]:
    """The node is one tag or a list of tags."""
    found = _MMRA.search(attachments)
    node = (module.source("!", found[1]) or "").partition("=")[2] if found else ""
    tags = " ".join([node, *(module.source("!", name) or "" for name in re.findall(r"!(\d+)", node))])
    return set(re.findall(r'"amdgpu-synchronize-as", !"(global|local)"', tags))


def _scope_names(functions: Sequence[Stopped]) -> dict[int, str]:
    """The numbers that only one name fits. All of a module's functions share them."""
    fitting: dict[int, set[str]] = {}
    for function in functions:
        for number, names in _candidates(function):
            fitting[number] = fitting.get(number, names) & names
    known = dict(enumerate(_BUILT_IN))
    for _ in fitting:
        for number, names in fitting.items():
            if number not in known and len(left := names - set(known.values())) == 1:
                known[number] = left.pop()
    return known


def _candidates(function: Stopped) -> list[tuple[int, set[str]]]:
    """Machine passes make no fences, and keep their order within a block. They may copy or merge blocks."""
    written = {}
    pieces = re.split(r'(?m)^  ("[^"]*"|[\w.$-]+):', function.source)
    for label, block in zip(["", *pieces[1::2]], pieces[::2], strict=True):
        if fences := [(_ORDERINGS[fence[3]], fence[2] or "") for fence in _IR_FENCE.finditer(block)]:
            written[label] = fences
    labels, blocks = set(pieces[1::2]), []
    for block in re.split(r"(?m)^  bb\.\d+", function.text)[1:]:
        if selected := [(fence[3], int(fence[4])) for fence in _FENCE.finditer(block)]:
            named = re.match(r'(?:\.|.*%ir-block\.)("[^"]*"|[\w.$-]+)', block)
            blocks.append((named[1] if named and named[1] in labels else "", selected))
    shape = sorted((label, [ordering for ordering, _ in fences]) for label, fences in written.items())
    if shape == sorted((label, [ordering for ordering, _ in selected]) for label, selected in blocks):
        pairs = (pair for label, selected in blocks for pair in zip(selected, written[label], strict=True))
        return [(number, {name}) for (_, number), (_, name) in pairs]
    anywhere = {fence for fences in written.values() for fence in fences}
    return [
        (number, {name for other, name in anywhere if other == ordering})
        for _, selected in blocks
        for ordering, number in selected
    ]
