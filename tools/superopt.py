"""Finds cheaper forms of the commonest short sequences in AMDGPU MIR, and prints them by how much they would save.

Give it finished code, as `llc -stop-after=postmisched` writes it, or a Triton dump. Every line that it prints is proved
for all inputs. Whether the inputs are still in their registers, and the constant bus, are left to the rule.
"""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from time import process_time

from superopt_harvest import Sequence, harvest
from superopt_search import Finding, Search, spell

import mirtool
from mirtool.ir import Function
from mirtool.semantics.state import UnsupportedError


def commonest(functions: Iterable[Function], pattern: str = "") -> list[list[Sequence]]:
    """The places of each sequence whose opcodes all match. Short ones come first among the equally common."""
    places: dict[tuple[str, str], list[Sequence]] = {}
    for function in functions:
        for sequence in harvest(function):
            if all(re.search(pattern, step.inst.opcode) for step in sequence.steps):
                places.setdefault((function.machine.cpu, sequence.text), []).append(sequence)
    return sorted(places.values(), key=lambda same: (-len(same), len(same[0].steps)))


def findings(groups: Iterable[list[Sequence]], seconds: float) -> Iterator[tuple[int, Sequence, Finding]]:
    """Each with its count. A sequence is left out where a part of it is known to save as much."""
    deadline, saved_at = process_time() + seconds, Counter()
    for searched, places in enumerate(groups):
        if process_time() > deadline:
            print(f"out of time after the {searched:,} commonest sequences", file=sys.stderr)
            return
        known = [max(saved_at[step] for step in place.steps) for place in places]
        if min(known) >= max(len(places[0].steps) - len(places[0].shared) - 2, 1):
            continue
        try:
            found = Search(places[0]).best()
        except UnsupportedError:
            continue
        if found and (better := [place for place, saved in zip(places, known, strict=True) if found.saved > saved]):
            for place in better:
                saved_at[place.steps[-1]] = found.saved
            yield len(better), places[0], found


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--mcpu", default="", help="the GPU, if the files do not name it")
    parser.add_argument("--opcodes", default="", type=re.compile, help="a pattern that every opcode must contain")
    parser.add_argument("--seconds", type=float, default=60, help="CPU time for the search (default: 60)")
    options = parser.parse_args(arguments)
    functions = []
    for path in options.files:
        try:
            functions += mirtool.parse(path.read_bytes(), cpu=options.mcpu).functions
        except (OSError, mirtool.MirError) as error:
            parser.exit(2, f"{path}: {error}\n")
        if any(function.machine.arch != "amdgpu" for function in functions):
            parser.exit(2, f"{path}: this is not AMDGPU code\n")
    rows = findings(commonest(functions, options.opcodes), options.seconds)
    print("saves  places  sequence => replacement")
    for count, sequence, found in sorted(rows, key=lambda row: -row[0] * row[2].saved):
        moves = f"  [literals to move: {found.moves}]" if found.moves else ""
        print(f"{count * found.saved:5}  {count:6}  {sequence.text} => {spell(found.formula)}{moves}")


if __name__ == "__main__":
    main()
