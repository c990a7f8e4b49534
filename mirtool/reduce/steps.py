"""The order of the cuts. What makes every later test faster comes first: functions, the IR, the header's bulk."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from mirtool.ir import Function
from mirtool.syntax import print_function
from mirtool.syntax.renumber import renumber

from . import blocks, embedded, header, instructions
from .draft import Cut, Draft, cut_of
from .repair import PLACEHOLDERS, faulty_reads, repair


class Step(NamedTuple):
    name: str
    cut: Callable[[Draft], Cut]
    function: str = ""


class _CodeCut(NamedTuple):
    name: str
    parts: Callable[[Function], Sequence[Any]]
    remove: Callable[[Function, Sequence[Any]], None] = instructions.apply_edits


_BULK = (
    Step("scheduling DAG", embedded.dag),
    Step("functions", embedded.functions),
    Step("IR bodies", embedded.bodies),
    Step("other IR bodies", embedded.spare_bodies),
    Step("IR module", embedded.whole_module),
    Step("IR settings", embedded.settings),
    Step("unused IR", embedded.unused_entities),
)
_CODE = (
    _CodeCut("header defaults", lambda function: [function], header.drop_defaults),
    _CodeCut("blocks", blocks.later_blocks, blocks.bypass_blocks),
    _CodeCut("unused instructions", instructions.unused_instructions, instructions.erase),
    _CodeCut("branches", blocks.branching_blocks, blocks.straighten),
    _CodeCut("first edges", blocks.forks, blocks.take_last_edges),
    _CodeCut("last edges", blocks.forks, blocks.take_first_edges),
    _CodeCut("block boundaries", blocks.sole_successors, blocks.merge_blocks),
    _CodeCut("instructions", instructions.plain_instructions, instructions.erase),
    _CodeCut("first sources", partial(instructions.forwardings, which=0)),
    _CodeCut("last sources", partial(instructions.forwardings, which=-1)),
    _CodeCut("values", instructions.reuses),
    _CodeCut("operands", instructions.extra_operands),
    _CodeCut("undefined values", instructions.undefined_values, instructions.mark_undefined),
    _CodeCut("live-ins", instructions.liveins),
    _CodeCut("annotations", instructions.descriptions),
    _CodeCut("header keys", partial(header.paths, depth=1), header.drop),
    _CodeCut("header entries", partial(header.paths, depth=2), header.drop),
    _CodeCut("header fields", partial(header.paths, depth=3), header.drop),
)
_DETAIL = (
    Step("references to IR", embedded.ties),
    Step("IR statements", embedded.statements),
    Step("IR initializers", embedded.initializers),
    Step("IR signatures", embedded.signatures),
    Step("IR decorations", embedded.decorations),
    Step("IR attributes", embedded.attributes),
    Step("comments", embedded.comments),
)


def steps(best: Callable[[], Draft]) -> Iterator[Step]:
    """One round. `best` gives the draft as it is by then."""
    yield from _BULK
    for name in best().tasks:
        yield from (Step(code.name, partial(_code_cut, code, name), name) for code in _CODE)
        yield Step("unreadable lines", partial(_unreadable_lines, name), name)
    yield from _DETAIL


def last_steps(draft: Draft) -> list[Step]:
    return [Step("numbers", partial(_renumbering, name), name) for name in draft.tasks]


def _renumbering(name: str, draft: Draft) -> Cut:
    document = draft.tasks[name].document
    return Cut(1, lambda _: draft.edited({name: renumber(document, document.text)}))


def _unreadable_lines(name: str, draft: Draft) -> Cut:
    """A function that cannot be parsed loses lines as they stand, which may be what makes it readable."""
    text = draft.tasks[name].document.text
    lines = text.split("\n")
    sections = draft.tasks[name].document.sections()
    first = sections.body_line - draft.tasks[name].document.line
    body = [] if draft.is_readable(name) else range(first, first + sections.body.count("\n"))

    def without(chosen: Sequence[int]) -> Draft:
        gone = set(chosen)
        return draft.edited({name: "\n".join(line for number, line in enumerate(lines) if number not in gone)})

    return cut_of([number for number in body if not lines[number].lstrip().startswith("bb.")], without)


def _code_cut(code: _CodeCut, name: str, draft: Draft) -> Cut:
    original = blocks.with_known_ends(draft.read(name))
    weight = _weight(original, print_function(original))

    def without(chosen: slice) -> Draft | None:
        function = blocks.with_known_ends(draft.read(name))
        spared, edges = faulty_reads(function, is_verified=not draft.complaints(name)), function.cfg_version
        code.remove(function, code.parts(function)[chosen])
        repair(function, spared, edges_changed=function.cfg_version != edges)
        text = print_function(function)
        return draft.edited({name: text}) if _weight(function, text) < weight else None

    return Cut(len(code.parts(original)) if original.blocks else 0, without)


def _weight(function: Function, text: str) -> tuple[int, ...]:
    """Every cut must lower it, so the search ends although repairs add code."""
    opcodes = [inst.opcode for inst in function.instructions()]
    edges = sum(len(block.successors) for block in function.blocks)
    return len(function.blocks), sum(opcode not in PLACEHOLDERS for opcode in opcodes), edges, len(opcodes), len(text)
