"""Callers and callees at a stop after register allocation, where callers rely on what their callees leave alone.

llc notes a callee's registers near the end of its pipeline. A run that stops earlier never does, and compiles the
callers for the bare calling convention. So their code is taken from a dump in a run that goes far enough, and their
headers and register masks from the MIR at that run's end.

That MIR also shows which registers the callers were told of. A callee that our passes make write another one keeps
llc's code. The callees are checked once more after llc's last passes.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from mirtool.llvm_ir.module import EmbeddedModule
from mirtool.llvm_ir.spelling import unquoted
from mirtool.machine import select_machine
from mirtool.syntax.wave32 import widen_implicit_vcc

from .alone import StoppedFile
from .dumps import Dump, Lender, Masks, pass_runs, printed_functions, without_dumps
from .outputs import Run

Key = TypeVar("Key")

COLLECTOR = "RegUsageInfoCollector"
MOST_CALLS = 400  # llc holds over a megabyte of text for each call's mask

_CHANGE_NOTHING = ("machineverifier", "machinedomtree", "machine-loops")
_WATCHED = 4  # passes before the stop; nearly every caller is changed by one of them
_REPLACEABLE = frozenset(("weak", "weak_odr", "linkonce", "linkonce_odr"))
_BODY = "\nbody:"
_NAME = r'"[^"]*"|[\w.$-]+'
_CUSTOM_MASK = re.compile(r"CustomRegMask\(([^)]*)\)")
_CALL = re.compile(
    rf"(?:@({_NAME})|\b0), (?:-?\d+, )?(<regmask[^>]*>|CustomRegMask\([^)]*\)|[a-z]\w*_\w+(?=,|$))", re.M
)
_REGISTER = re.compile(r"\$\w+")
_RESULTS = re.compile(r"(?m)^ +((?:[a-z -]*\$\w+,? )+)= |\bdef [a-z -]*(\$\w+)")
_COMMENT = re.compile(r'("[^"\n]*")| *;.*?(?=(?: \{)?$)', re.M)
_VARIABLE = re.compile(r'(?m)^( +DBG_VALUE\w* [^!\n]*)!(\d+|"[^"\n]*")(.* debug-location (!.*))$')


def direct_calls(stopped: StoppedFile) -> dict[str, list[str]]:
    """The callees that each caller may rely on, once for each call. The linker may replace a weak one."""
    exact = {name for name in stopped.functions if _REPLACEABLE.isdisjoint(stopped.module.leading_words(name))}
    calls = {
        name: [callee for found in _CALL.finditer(text) if (callee := unquoted(found[1] or "")) in exact]
        for name, text in stopped.functions.items()
        if "@" in text
    }
    return {name: callees for name, callees in calls.items() if callees}


def spoils_dumps(flags: Sequence[str]) -> bool:
    return any(flag.lstrip("-").startswith(("print-", "filter-")) for flag in flags)


def watched_passes(done: Sequence[str], remaining: Sequence[str]) -> list[str]:
    """The last passes before a stop, or none if their dumps cannot be told from those of other runs of them."""
    done = [name for name in done if name not in _CHANGE_NOTHING]
    watched = done[-_WATCHED:]
    while watched and done.count(watched[0]) > 1:
        del watched[0]
    is_clear = watched and done.count(watched[-1]) == 1 and set(watched).isdisjoint(remaining)
    return watched if is_clear else []


@dataclass(frozen=True)
class Linked:
    """A stopped file whose callers know their callees."""

    stopped: StoppedFile
    finished: StoppedFile  # as llc noted the callees' registers
    run: Run

    def overreach(self, name: str, text: str) -> str | None:
        """Why a function may not have this new text."""
        if name not in self._callees:
            return None
        units = select_machine(self.stopped.module.triple).registers.units
        finished = self.finished.functions[name]
        if widen_implicit_vcc(finished) != finished:  # llc narrows it again as it reads
            text = re.sub(r"(implicit-def [a-z ]*\$vcc)\b", r"\1_lo", text)
        known = {unit for register in _written(finished) for unit in units(register)}
        extra = sorted(register for register in _written(text) if not units(register) <= known)
        return f"the passes would write {extra[0]}, which its callers rely on" if extra else None

    def overreaching(self, finished: str) -> dict[str, str]:
        """Why, by callee, in a file that llc has taken on from our text. Its last passes add and remove writes too."""
        reasons = {name: self.overreach(name, text) for name, text in StoppedFile.of(finished).functions.items()}
        return {name: reason for name, reason in reasons.items() if reason}

    @cached_property
    def _callees(self) -> set[str]:
        return {callee for callees in direct_calls(self.stopped).values() for callee in callees}


def link(
    stopped: StoppedFile, watched: Sequence[str], implied: re.Pattern[str], run_llc: Callable[[Sequence[str]], Run]
) -> Linked | None:
    """`run_llc` takes further flags. None if a caller's dump does not say all that MIR would."""
    callers = list(direct_calls(stopped))
    if any("," in name for name in callers):
        return None

    def dumping(names: Sequence[str], *flags: str) -> tuple[Run, str]:
        chosen = (f"-filter-print-funcs={name}" for name in names)
        run = run_llc([f"-stop-after={COLLECTOR}", "-filetype=asm", "-print-regmask-num-regs=0", *flags, *chosen])
        return run, run.messages.decode(errors="surrogateescape")

    # `-print-changed` writes a dump at once, and `-print-after` letter by letter.
    run, log = dumping(callers, "-print-changed=quiet", f"-filter-passes={','.join(watched)}")
    dumps: dict[str, Dump] = {}
    for each in pass_runs(log, Counter()):
        if each.dump and (each.function in dumps or each.name in (watched[0], watched[-1])):
            dumps[each.function] = each.dump
    if unchanged := [name for name in callers if name not in dumps]:
        dumps |= printed_functions(dumping(unchanged, f"-print-after={watched[-1]}")[1])
    finished = StoppedFile.of(_with_short_masks(run.text, implied))
    if finished.head != stopped.head or not dumps.keys() >= set(callers):
        return None
    functions = dict(stopped.functions)
    for name in callers:
        text = _caller(dumps[name], finished.functions[name], stopped.functions[name], stopped.module)
        if text is None:
            return None
        functions[name] = text
    run = run._replace(data=b"", messages=without_dumps(log).encode(errors="surrogateescape"))
    return Linked(StoppedFile(stopped.head, functions), finished, run)


def _with_short_masks(text: str, implied: re.Pattern[str]) -> str:
    """A mask lists every tuple of registers that a call keeps. The others matter only if the code names them."""
    pieces = _CUSTOM_MASK.split(text)
    named = set(_REGISTER.findall("".join(pieces[::2])))
    short = {
        mask: ",".join(name for name in mask.split(",") if name in named or not implied.match(name))
        for mask in set(pieces[1::2])
    }
    pieces[1::2] = [f"CustomRegMask({short[mask]})" for mask in pieces[1::2]]
    return "".join(pieces)


def _caller(dump: Dump, finished: str, unlinked: str, module: EmbeddedModule) -> str | None:
    """The document of a function, from its dump and from its two texts in MIR."""
    masks = _unambiguous((found[1], found[2]) for found in _CALL.finditer(finished))
    variables = _unambiguous(
        ((_variable_name(module, found[2]), found[4]), found[2]) for found in _VARIABLE.finditer(finished + unlinked)
    )

    def call(found: re.Match[str]) -> str:
        return found[0].removesuffix(found[2]) + masks[found[1]] if found[2].startswith("<") else found[0]

    code = _COMMENT.sub(r"\1", dump.text[len(dump.preamble) + 1 : dump.text.rindex("\n# End machine code")])
    code = re.sub(r", ![\w.]+ <0x\w+>", "", code)  # alias scopes, which a resumed llc does not read
    try:
        code = _VARIABLE.sub(lambda found: f"{found[1]}!{variables[found[2], found[4]]}{found[3]}", code)
        body = _CALL.sub(call, Lender(unlinked, dump, Masks()).body(code))
    except KeyError:
        return None
    if re.search(r"<regmask|<0x|DBG_(?:LABEL|INSTR_REF|PHI)|:\[", body):
        return None
    return f"{finished.partition(_BODY)[0]}{_BODY} |\n{body}...\n"


def _variable_name(module: EmbeddedModule, number: str) -> str:
    """As a dump shows it."""
    found = re.search(r'\bname: ("[^"]*")', module.source("!", number) or "")
    return found[1] if found else number


def _unambiguous(pairs: Iterable[tuple[Key, str]]) -> dict[Key, str]:
    values: dict[Key, set[str]] = {}
    for key, value in pairs:
        values.setdefault(key, set()).add(value)
    return {key: found.pop() for key, found in values.items() if len(found) == 1}


def _written(text: str) -> set[str]:
    body = _CUSTOM_MASK.sub("", text.partition(_BODY)[2])
    return set(_REGISTER.findall(" ".join(results + other for results, other in _RESULTS.findall(body))))
