"""What a trip through MIR text loses, and how it is put back.

llc does not print all that it knows of a function. A loss matters only while a pass that reads the lost state is still
to run. So each stopped file is either repaired, or the functions that llc could not finish as in one run are named.
All of this works on the text, for most functions are never parsed.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from mirtool.llvm_ir.module import EmbeddedModule
from mirtool.llvm_ir.spelling import unquoted
from mirtool.machine.triples import back_end
from mirtool.syntax.stopped import Stopped, TripRules
from mirtool.syntax.wave32 import widen_implicit_vcc
from mirtool.target import target_named

from .repairs import (
    alloca_names,
    has_allocas_in_order,
    in_compiling_order,
    in_reading_order,
    with_alloca_names,
    with_split_variables,
    without_definitions,
)

_DOCUMENT = re.compile(r"^(?=---\nname:)", re.M)
_PLAIN_CONVENTIONS = re.compile(r"|ccc|fastcc|coldcc|amdgpu_\w+|spir_\w+|arm_aapcs\w*cc|aarch64_vector_pcs")
_FRAME_INTRINSICS = re.compile(r"@llvm\.(eh\.(?:sjlj|return|unwind|dwarf)|localescape|call\.prealloc|swift\.async)")


@dataclass(frozen=True)
class Loss:
    function: str
    reason: str  # completes "MIR text loses ..."


@dataclass(frozen=True)
class Trip:
    text: str  # for our passes, and for llc to resume from
    losses: tuple[Loss, ...] = ()  # if there is any, llc must not resume from this stop
    rules: TripRules | None = None


def prepare(text: str, remaining: Sequence[str], flags: Sequence[str] = ()) -> Trip:
    """`text` is what llc wrote at a stop, and `remaining` its passes from there on, by llc's names.

    `flags` are llc's. After a loss, run llc past this stop from the previous one, or from its input.
    """
    head, *documents = _DOCUMENT.split(text)
    module = EmbeddedModule(head)
    rules = target_named(back_end(module.triple)).trip
    functions = [Stopped(_name(document), document, module, remaining, flags) for document in documents]
    names = [function.name for function in functions]
    head = in_compiling_order(without_definitions(head, _never_compiled(module, names)), names)
    if rules and rules.repaired_module:
        head, functions = rules.repaired_module(head, functions)
    if "stack-coloring" in remaining:
        head, functions = _with_tied_allocas(head, functions)
    texts, losses = [], []
    for function in functions:
        function = replace(function, text=_readable(function))
        if rules:
            function = replace(function, text=rules.repaired(function))
        reasons = [*_losses(function), *(rules.losses(function) if rules else ())]
        losses += [Loss(function.name, reason) for reason in reasons[:1]]
        texts.append(function.text)
    return Trip("".join([head, *texts]), tuple(losses), rules)


def _name(document: str) -> str:
    name = document.split("\n", 2)[1].removeprefix("name:").strip()
    if name.startswith("'"):
        return name[1:-1].replace("''", "'")
    return name[1:-1].encode().decode("unicode_escape") if name.startswith('"') else name


def _never_compiled(module: EmbeddedModule, compiled: Sequence[str]) -> set[str]:
    """Going callees first, llc never comes to a local function that nothing reaches. A resumed llc crashes on it."""
    others = set(module.names("@")).difference(compiled)
    return {name for name in others if re.match(r"define (internal|private) ", module.source("@", name) or "")}


def _with_tied_allocas(head: str, functions: list[Stopped]) -> tuple[str, list[Stopped]]:
    """Stack colouring needs each object's alloca, which MIR gives by name."""
    from mirtool.llvm_ir.naming import renaming_of, with_named_allocas

    module, tied, renamed = EmbeddedModule(head), [], []
    for function in functions:
        if "LIFETIME_" in function.text and re.search(r"%\d+ = alloca ", function.source):
            renaming = renaming_of(module, function.name)
            text = with_alloca_names(function.text, alloca_names(function.source), renaming)
            is_known = renaming and has_allocas_in_order(function.text, function.source)
            # Other functions may use a block's number.
            if text is None or not is_known or ("blockaddress(" in function.text and _shares_blocks(function)):
                function = replace(function, lost="the allocas of its stack objects")
            else:
                function = replace(function, text=text)
                renamed.append(function.name)
        tied.append(function)
    return (with_named_allocas(module, renamed) if renamed else head), tied


def _shares_blocks(function: Stopped) -> bool:
    return any(name.strip('"') != function.name for name in re.findall(r"blockaddress\(@([^,]+),", function.text))


def _readable(function: Stopped) -> str:
    text = widen_implicit_vcc(function.text)
    if "<mcsymbol >" in text:  # a directive's label, which the assembly printer makes anew
        text = re.sub(r"(CFI_INSTRUCTION \w+ )<mcsymbol >", r"\1", text)
    if " mmra !" in text and not function.lost:  # it only relaxes, and the target has respelt what depends on it
        text = re.sub(r", mmra !\d+(?=,| ::|$)| mmra !\d+(?:,|(?= ::|$))", "", text, flags=re.M)
    return with_split_variables(in_reading_order(text), function.lacks_frame)


def _losses(function: Stopped) -> Iterator[str]:
    module, text = function.module, function.text
    if function.lost:
        yield function.lost
    if "EH_LABEL" in text or "landing-pad" in text or "ehfunclet-entry" in text:
        yield "its exception tables"
    if "<mcsymbol >" in text or "<unserializable" in text or "<badref>" in text or "<0x" in text:
        yield "an operand that has no spelling"
    if "isTargetSpecific: true" in text:
        yield "its target's own constants"
    if re.search(r"windows|uefi|cygwin|mingw", module.triple):
        yield "its Windows unwind state"
    if ' gc "' in function.heading or "STATEPOINT" in text:
        yield "its garbage collector's state"
    convention = module.convention_and_attributes(function.name)[0]
    pops = convention == "fastcc" and any("tailcallopt" in flag for flag in function.flags)
    if pops or not _PLAIN_CONVENTIONS.fullmatch(convention):
        yield f"the state of the convention {convention}"
    if found := _FRAME_INTRINSICS.search(function.source):
        yield f"what llvm.{found[1]} asks of its frame"
    # Callers learn what a callee clobbers only if it went through the whole pipeline before them.
    # Even then, reading a call marks all that its convention clobbers as used.
    if "RegUsageInfoCollector" in function.remaining:
        names = re.findall(r'@("[^"]*"|[\w.$-]+)', text)
        if any(module.definition(unquoted(name)) for name in set(names)):
            yield "which registers its callees leave alone"
    if function.lacks_frame and function.has(r"\n  stackProtector: +'%"):
        yield "which stack objects belong next to the stack protector"
