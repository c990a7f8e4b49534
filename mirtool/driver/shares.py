"""Shares llc's run to the first stop among cores.

For each function that it prints, llc walks the whole module, so a library takes far longer to stop than to compile.
Several runs therefore read the same IR, and in each the functions of the other runs are marked `available_externally`:
llc's IR passes treat them as usual, and its machine passes skip them. Only functions that nothing refers to are marked,
for a reference is compiled by its target's linkage. The result counts only if all runs end with the same IR.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise

from .alone import StoppedFile

SMALLEST_SHARE = 150  # functions
_MOST_SHARES = 4  # each repeats the reading and the IR passes
_SKIPPED = "available_externally "
_DEFINITION = re.compile(
    r"(?m)^( *define )((?:(?:weak|linkonce)(?:_odr)? |available_externally )?)([^@\n]*@([\w.$-]+)\(.*)"
)
_UNFIT = re.compile(r"\b(?:internal|private|external|available_externally|comdat|dllexport)\b|[^{]$")


class Shares:
    def __init__(self, source: str, cores: int) -> None:
        self._source = source
        mentions = Counter(re.findall(r'@"?([\w.$-]+)', source))
        self._linkages = {
            found[4]: found[2]
            for found in _DEFINITION.finditer(source)
            if mentions[found[4]] == 1 and not (_UNFIT.search(found[0].rstrip()) or found[4].isdecimal())
        }
        names = list(self._linkages)
        count = min(cores, _MOST_SHARES, len(names) // SMALLEST_SHARE)
        cuts = _even_cuts(source, names, count) if count > 1 else []
        self._shares = [names[start:end] for start, end in pairwise(cuts) if start < end]

    def sources(self) -> list[str]:
        """The input of each run. Fewer than two mean that sharing does not pay."""
        return [
            _with_linkages(self._source, dict.fromkeys(self._linkages.keys() - share, _SKIPPED))
            for share in self._shares
        ]

    def joined(self, texts: Sequence[str]) -> str | None:
        """What one run would have written. llc comes to the shared functions in the order of the input."""
        files = [StoppedFile.of(text) for text in texts]
        heads = {_with_linkages(file.head, self._linkages) for file in files}
        functions: dict[str, str] = {}
        for file, share in zip(files, self._shares, strict=True):
            if [name for name in file.functions if name in self._linkages] != share or "" in file.functions:
                return None
            for name, text in file.functions.items():
                functions.setdefault(name, text)
                if name == share[-1] and file is not files[-1]:
                    break
        return StoppedFile(heads.pop(), functions).text if len(heads) == 1 else None


def _even_cuts(source: str, names: Sequence[str], count: int) -> list[int]:
    """Half of a function's cost is its printing, which is the same for all, and half grows with its text."""
    starts = {found[4]: found.start() for found in _DEFINITION.finditer(source)}
    first, span = starts[names[0]], starts[names[-1]] - starts[names[0]]
    done = [((starts[name] - first) / span + index / len(names)) / 2 for index, name in enumerate(names)]
    return [sum(part < share / count for part in done) for share in range(count + 1)]


def _with_linkages(text: str, linkages: Mapping[str, str]) -> str:
    return _DEFINITION.sub(lambda found: found[1] + linkages.get(found[4], found[2]) + found[3], text)
