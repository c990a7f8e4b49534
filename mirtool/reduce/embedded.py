"""Cuts in the file as a whole: functions, and the embedded IR module, which is edited as text."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence

from mirtool.llvm_ir import EmbeddedModule, unquoted
from mirtool.llvm_ir.module import CONVENTION

from .draft import Cut, Draft, cut_of

Entity = tuple[str, str]  # a sigil and a name
Span = tuple[int, int]

_STUB = "{ unreachable }"
_STRING = r'"[^"\n]*+"'
_NAME = rf"(?:{_STRING}|[\w.$-]++)"
_REFERENCE = re.compile(rf"([@%$]){_NAME}|([#!])\d++|{_STRING}|;.*")
_PARENTHESES = r"\((?:[^()\n]++|\((?:[^()\n]++|\([^()\n]*+\))*+\))*+\)"
_ATTACHMENT = r",? ![a-zA-Z][\w.]*+ !\d++"
_LINKAGE = r"private|internal|available_externally|linkonce(?:_odr)?|weak(?:_odr)?"
_ONLY_IN_DEFINITIONS = re.compile(
    rf" (?:{_LINKAGE})(?= )| comdat(?:\([^)]*\))?(?= )| (?:personality|prefix|prologue) .*|{_ATTACHMENT}|({_STRING})"
)
_DECORATION = re.compile(
    rf"{_STRING}|;.*|(?P<cut>{_ATTACHMENT}| #\d++| (?:dso_local|hidden|protected|internal|private"
    rf"|(?:local_)?unnamed_addr|noundef|nonnull|noalias|nocapture|readonly|writeonly|readnone|returned|nofree|immarg)(?![\w.:])"
    rf"| (?:captures|range|initializes|dereferenceable(?:_or_null)?|nofpclass){_PARENTHESES})"
)
_ATTRIBUTE = re.compile(rf" (?:{_STRING}(?:={_STRING})?|\w++(?:{_PARENTHESES}|=\d++)?)")
_SETTING = re.compile(
    r"^[ \t]*+(?:source_filename|target datalayout|module asm|![a-zA-Z][\w.]*+ =|uselistorder).*\n", re.M
)
_STATEMENT = re.compile(rf"(?m)^[ \t]++(?:%({_NAME}) = (?!invoke|callbr|landingpad)|store |(?:tail )?call |#dbg_).*\n")
_IR_NAME = rf"(?:{_NAME}|`[^`\n]*+`)"
# What a function says of its IR body, and what stands for that once the body is gone.
_TIES_TO_BODY = (
    (r"(?m)^(\s*+bb\.\d++)\.[^\s:(]*+", r"\1"),
    (r"(%bb\.\d++|%stack\.\d++)\.[\w.$-]++", r"\1"),
    (rf"ir-block-address-taken %ir-block\.{_NAME}", "machine-block-address-taken"),
    (rf" \(%ir-block\.{_NAME}\)(?=:)|(?<=\()%ir-block\.{_NAME}, ", ""),
    (rf" (?:from|into|on) %ir\.{_IR_NAME}(?: [+-] \d++)?", ""),
    (r"(\{ id: \d++,) name: [^,\n]*+,", r"\1"),
)


def dag(draft: Draft) -> Cut:
    """The scheduling DAG that ends a Triton dump."""
    text = "".join(piece if isinstance(piece, str) else piece.text for piece in draft.module.without_dag())
    return Cut(bool(draft.module.dag_pieces), lambda _: Draft(text, draft.flags))


def functions(draft: Draft) -> Cut:
    def without(names: Sequence[str]) -> Draft | None:
        if len(names) == len(draft.tasks):
            return None
        return draft.edited(dict.fromkeys(names), _declared(draft.module.embedded, names) or None)

    return cut_of(list(draft.tasks), without)


def _declared(module: EmbeddedModule, names: Iterable[str]) -> str:
    """The module, where these functions have no bodies. The target of an alias must keep one."""
    aliases = re.findall(rf"(?m)^\s*+@.* (?:alias|ifunc) .*@({_NAME})|blockaddress\(@({_NAME})", module.text)
    pinned = {unquoted(alias or address) for alias, address in aliases}
    edits = {}
    for name in names:
        if (definition := module.definition(name)) and name not in pinned:
            heading = _ONLY_IN_DEFINITIONS.sub(lambda found: found[1] or "", definition[0])
            edits["@", name] = "declare" + heading.removeprefix("define").rstrip()
    return _with_entities(module, edits)


def _with_entities(module: EmbeddedModule, edits: dict[Entity, str]) -> str:
    """Each entity is replaced along with the comments that follow it."""
    lines = module.text.split("\n")
    for entity in sorted(edits, key=lambda entity: -module.line_of(*entity)):
        start = module.line_of(*entity) - module.line
        indent = lines[start].removesuffix(lines[start].lstrip())
        line_end = "\r" * lines[start].endswith("\r")
        count = (module.source(*entity) or "").count("\n") + 1
        lines[start : start + count] = [indent + edits[entity] + line_end] if edits[entity] else []
    return "\n".join(lines)


def bodies(draft: Draft) -> Cut:
    """A function that has machine code needs a definition, but any will do."""
    module = draft.module.embedded

    def without(names: Sequence[str]) -> Draft:
        stubs = {("@", name): headings[name] + _STUB for name in names}
        untied = {name: _untied(draft.tasks[name].document.text) for name in names}
        return draft.edited(untied, _with_entities(module, stubs))

    definitions = {name: module.definition(name) for name in draft.tasks}
    headings = {name: found[0] for name, found in definitions.items() if found and not found[1].startswith(_STUB)}
    return cut_of(list(headings), without)


def _untied(text: str) -> str:
    for pattern, replacement in _TIES_TO_BODY:
        text = re.sub(pattern, replacement, text)
    return text


def ties(draft: Draft) -> Cut:
    """Where a body must stay, each line that names a part of it."""
    lines = re.finditer(r"(?m)^.*%ir(?:-block)?\..*", draft.text)
    return cut_of(list(lines), lambda chosen: _spliced(draft, [(line.span(), _untied(line[0])) for line in chosen]))


def spare_bodies(draft: Draft) -> Cut:
    """Those of functions that have no machine code."""
    module = draft.module.embedded
    names = [name for name in module.names("@") if name not in draft.tasks and module.definition(name)]
    return cut_of(names, lambda chosen: draft.edited({}, _declared(module, chosen)))


def initializers(draft: Draft) -> Cut:
    """A variable becomes a declaration, which frees all that its value names."""
    module = draft.module.embedded
    edits = {}
    for name in module.names("@"):
        start = rf"(@{_NAME}) = (?!extern)(?:\w++ )*?((?:thread_local\S*+ )?)(?:\w++ )*?((?:addrspace\(\d++\) )?)"
        if found := re.match(rf"{start}(global|constant) (.*)", module.source("@", name) or ""):
            edits["@", name] = f"{found[1]} = external {found[2]}{found[3]}{found[4]} {_leading_type(found[5])}"
    return _replacements(draft, edits)


def _leading_type(text: str) -> str:
    depth = 0
    for token in re.finditer(rf"{_STRING}|[\[{{<(]|[\]}}>)]| (?!addrspace)", text):
        depth += (token[0] in "[{<(") - (token[0] in "]}>)")
        if token[0] == " " and not depth:
            return text[: token.start()]
    return text


def _references(text: str) -> set[Entity]:
    found = {(each[0][0], unquoted(each[0][1:])) for each in _REFERENCE.finditer(text) if each[1] or each[2]}
    if re.search(r" comdat(?![(\w])", text):  # it has the name of its owner
        found |= {("$", name) for sigil, name in found if sigil == "@"}
    return found


def unused_entities(draft: Draft) -> Cut:
    """Globals, types, attribute groups and metadata that the machine code does not lead to."""
    module = draft.module.embedded
    entities = [(sigil, name) for sigil in "$%@#!" for name in module.names(sigil)]
    named = {entity: _references(module.source(*entity) or "") - {entity} for entity in entities}
    roots = {("@", name) for name in draft.tasks} | {
        each for each in entities if each[0] == "!" and not each[1].isdecimal()
    }
    roots.update(*(_references(document.text) for document in draft.module.documents))
    needed = _reached(roots, named)
    users: dict[Entity, set[Entity]] = {}
    for entity, others in named.items():
        for other in others:
            users.setdefault(other, set()).add(entity)

    def without(chosen: Sequence[Entity]) -> Draft:
        ir = _with_entities(module, dict.fromkeys(_reached(chosen, users), ""))
        return draft.edited({}, ir)

    return cut_of([entity for entity in entities if entity not in needed], without)


def _reached(start: Collection[Entity], edges: dict[Entity, set[Entity]]) -> set[Entity]:
    reached, queue = set(start), list(start)
    for entity in queue:
        fresh = edges.get(entity, set()) - reached
        reached |= fresh
        queue += fresh
    return reached


def whole_module(draft: Draft) -> Cut:
    untied = {name: _untied(task.document.text) for name, task in draft.tasks.items()}
    names_ir = any(sigil in "@!" for text in untied.values() for sigil, _ in _references(text))
    return Cut(bool(draft.module.embedded.text) and not names_ir, lambda _: draft.edited(untied, ""))


def settings(draft: Draft) -> Cut:
    """The module's own lines, such as its named metadata. The triple stays."""
    return _deletions(draft, [found.span() for found in _SETTING.finditer(draft.module.embedded.text)])


def decorations(draft: Draft) -> Cut:
    """Attached metadata, attribute groups, linkage and what is promised of parameters."""
    text = draft.module.embedded.text
    found = (each for each in _DECORATION.finditer(text) if each["cut"])
    return _deletions(draft, [each.span() for each in found if not text.endswith("attributes", 0, each.start())])


def attributes(draft: Draft) -> Cut:
    text = draft.module.embedded.text
    groups = re.finditer(r"(?m)^\s*+attributes #\d++ = \{(.*)\}", text)
    cut = _deletions(draft, [each.span() for group in groups for each in _ATTRIBUTE.finditer(text, *group.span(1))])

    def without(chosen: slice) -> Draft | None:
        """LLVM refuses an empty group."""
        result = cut.without(chosen)
        return None if result is None or re.search(r"attributes #\d++ = \{\s*+\}", result.text) else result

    return Cut(cut.parts, without)


def signatures(draft: Draft) -> Cut:
    """Once a function has no body, its parameters and its result rarely matter."""
    module = draft.module.embedded
    edits = {}
    for name in module.names("@"):
        source = module.source("@", name) or ""
        found = re.match(rf"(define|declare)( [^@]*+)(@{_NAME}){_PARENTHESES}(.*)", source)
        if found and not name.startswith("llvm.") and (found[1] == "declare" or _STUB in found[4]):
            convention = "".join(re.findall(rf" (?:{CONVENTION})(?= )", found[2]))
            if len(plain := f"{found[1]}{convention} void {found[3]}(){found[4].rstrip()}") < len(found[0].rstrip()):
                edits["@", name] = plain
    return _replacements(draft, edits)


def _replacements(draft: Draft, edits: dict[Entity, str]) -> Cut:
    module = draft.module.embedded
    return cut_of(list(edits.items()), lambda chosen: draft.edited({}, _with_entities(module, dict(chosen))))


def statements(draft: Draft) -> Cut:
    """The lines of the IR bodies that had to stay. The users of a result get `poison`."""
    module = draft.module.embedded
    sources = {name: module.source("@", name) or "" for name in draft.tasks if module.definition(name)}
    parts = []
    for name, source in sources.items():
        code = draft.tasks[name].document.text
        named = set(re.findall(rf"(?:%ir\.|\bname: ++)({_NAME})", code))
        counts_values = re.search(r"%ir(?:-block)?\.\d", code)  # LLVM would number the rest anew
        for line in _STATEMENT.finditer(source):
            if line[1] not in named and not (counts_values and (line[1] or "").isdecimal()):
                parts.append((name, line))

    def without(chosen: Sequence[tuple[str, re.Match[str]]]) -> Draft:
        edits = {}
        for name in dict.fromkeys(name for name, _ in chosen):
            edits["@", name] = _without_statements(sources[name], [line for owner, line in chosen if owner == name])
        return draft.edited({}, _with_entities(module, edits))

    return cut_of(parts, without)


def _without_statements(source: str, lines: list[re.Match[str]]) -> str:
    results = {line[1] for line in lines}
    rest = _replaced(source, [(line.span(), "") for line in lines])
    return re.sub(rf"%({_NAME})", lambda found: "poison" if found[1] in results else found[0], rest)


def comments(draft: Draft) -> Cut:
    """Comments and blank lines, but for the RUN lines, which say how to use the file."""
    lines = re.finditer(r"(?m)^[ \t]*+(?:;(?!.*RUN:).*|#(?!.*RUN:|dbg_).*|\r)?\n", draft.text)
    return cut_of(list(lines), lambda chosen: _spliced(draft, [(line.span(), "") for line in chosen]))


def _deletions(draft: Draft, spans: list[Span]) -> Cut:
    """The spans are in the IR module."""
    offset = draft.text.find(draft.module.embedded.text)
    edits = [((start + offset, end + offset), "") for start, end in spans]
    return cut_of(edits, lambda chosen: _spliced(draft, chosen))


def _spliced(draft: Draft, edits: Sequence[tuple[Span, str]]) -> Draft | None:
    result = _replaced(draft.text, edits)
    return Draft(result, draft.flags) if len(result) < len(draft.text) else None


def _replaced(text: str, edits: Sequence[tuple[Span, str]]) -> str:
    pieces: list[str] = []
    copied = 0
    for (start, end), replacement in edits:
        pieces += text[copied:start], replacement
        copied = end
    return "".join(pieces) + text[copied:]
