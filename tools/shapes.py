"""Valid MIR or LLVM IR of any size, in the shapes that make an algorithm superlinear or a recursion deep.

A shape says how blocks and values connect, and a dialect spells the instructions. `generate` joins the two.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import count, cycle, starmap

from dialects import DIALECTS, Dialect


class Body:
    """A function being written. A value is a register number: 0 and 1 are the arguments."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.numbers = count(10)  # the entry block has those below
        self.steps = cycle(dialect.steps)
        self.labels = count(1)
        self.block = 0
        self.lines: dict[int, list[str]] = {0: []}  # in layout order
        self.successors: dict[int, list[int]] = defaultdict(list)
        self.tables: list[list[int]] = []
        self.emit(dialect.entry)

    def emit(self, template: str, **fields: object) -> int:
        """Fills in a template of the dialect. A field that is not given is a new register; `d` is the result."""
        filled: dict[str, object] = defaultdict(lambda: next(self.numbers), fields)
        self.lines[self.block] += filter(None, map(str.strip, template.format_map(filled).split(";")))
        return int(str(filled["d"]))

    def new_blocks(self, amount: int) -> list[int]:
        return [next(self.labels) for _ in range(amount)]

    def enter(self, block: int) -> None:
        self.block = block
        self.lines.setdefault(block, [])

    def step(self, value: int, other: int = 1) -> int:
        return self.emit(next(self.steps), a=value, b=other)

    def jump(self, block: int) -> None:
        self.successors[self.block].append(block)
        self.emit(self.dialect.jump, to=block)

    def branch(self, template: str, taken: int, otherwise: int, **fields: object) -> int:
        self.successors[self.block].append(taken)
        result = self.emit(template, to=taken, otherwise=otherwise, **fields)
        if not self.dialect.is_ir:
            self.jump(otherwise)
        return result

    def switch(self, value: int, blocks: list[int]) -> None:
        self.successors[self.block] += blocks
        cases = " ".join(f"i32 {number}, label %bb.{block}" for number, block in enumerate(blocks))
        self.emit(self.dialect.switch, a=value, n=len(self.tables), width=len(blocks), to=blocks[-1], cases=cases)
        self.tables.append(blocks)

    def phi(self, template: str, inputs: dict[int, int], **fields: object) -> int:
        pair = "[ %v{1}, %bb.{0} ]" if self.dialect.is_ir else "%{1}, %bb.{0}"
        return self.emit(template, inputs=", ".join(starmap(pair.format, inputs.items())), **fields)

    def text(self, name: str, result: int) -> str:
        self.emit(self.dialect.exit, a=result)
        listing = "".join(self._listing())
        if self.dialect.is_ir:
            return f"define i32 @{name}(i32 %v0, i32 %v1, ptr %p) {{\n{listing}}}\n"
        return f"---\nname: {name}\ntracksRegLiveness: true\n{''.join(self._jump_tables())}body: |\n{listing}...\n"

    def _jump_tables(self) -> Iterator[str]:
        if self.tables:
            yield "jumpTable:\n  kind: block-address\n  entries:\n"
        for number, blocks in enumerate(self.tables):
            yield f"    - id: {number}\n      blocks: {[f'%bb.{block}' for block in blocks]}\n"

    def _listing(self) -> Iterator[str]:
        for block, lines in self.lines.items():
            yield f"  bb.{block}:\n"
            if self.successors[block] and not self.dialect.is_ir:
                yield f"    successors: {', '.join(f'%bb.{to}' for to in self.successors[block])}\n"
            if self.dialect.live_ins and (block == 0 or not self.dialect.phi):
                yield f"    liveins: {self.dialect.live_ins}\n"
            yield from (f"    {line}\n" for line in lines)


def long_block(body: Body, size: int) -> int:
    """One dependency chain."""
    value = 0
    for _ in range(size):
        value = body.step(value)
    return value


def copies(body: Body, size: int) -> int:
    """A chain of copies, with a reader of each."""
    value = total = 0
    for _ in range(size):
        value = body.emit(body.dialect.copy, a=value)
        total = body.emit(body.dialect.add, a=total, b=value)
    return total


def many_uses(body: Body, size: int) -> int:
    """One register that every step reads, and as many results that are all live at once."""
    shared = body.step(0)
    values = [body.step(shared, shared)]
    for _ in range(size):
        values.append(body.step(values[-1], shared))
    total = shared
    for value in values:
        total = body.emit(body.dialect.add, a=total, b=value)
    return total


def block_chain(body: Body, size: int) -> int:
    """Blocks that each jump to the next, which is never their neighbour in the layout."""
    blocks = body.new_blocks(size)
    for block in blocks[1::2] + blocks[::2]:
        body.lines[block] = []
    value = 0
    for block in blocks:
        body.jump(block)
        body.enter(block)
        value = body.step(value)
    return value


def diamonds(body: Body, size: int) -> int:
    """Branches that meet again, in a row. Every second one has a single arm, and is divergent on a GPU."""
    dialect, value = body.dialect, 0
    for index in range(size // 2):
        left, right, join = body.new_blocks(3)
        inputs, mask = {}, None
        if index % 2:
            inputs[body.block] = value
            mask = body.branch(dialect.begin_if or dialect.branch, join, left, a=value, n=index)
        else:
            body.branch(dialect.branch, right, left, a=value, n=index)
        for arm in [left] if inputs else [left, right]:
            body.enter(arm)
            inputs[arm] = body.step(value)
            body.jump(join)
        body.enter(join)
        value = body.phi(dialect.phi, inputs)
        if mask is not None:
            body.emit(dialect.end_if, a=mask)
    return value


def loop_nest(body: Body, size: int) -> int:
    """Loops inside each other, which carry a value. Each runs once, for almost any argument."""
    dialect, value = body.dialect, 0
    loops = []
    for _ in range(size // 2):
        header, latch = body.new_blocks(2)
        carried, mask, before = next(body.numbers), next(body.numbers), body.block
        body.jump(header)
        body.enter(header)
        value = body.phi(dialect.phi, {before: value, latch: carried})
        loops.append((header, latch, carried, mask, body.phi(dialect.mask_phi, {before: 3, latch: mask})))
        value = body.step(value)
    body.jump(loops[-1][1])
    exits = [latch for _, latch, *_ in loops[:-1]][::-1] + body.new_blocks(1)
    for (header, latch, carried, mask, old_mask), after in zip(reversed(loops), exits, strict=True):
        body.enter(latch)
        value = body.emit(dialect.add, d=carried, a=value, b=1)
        body.branch(dialect.repeat or dialect.branch, header, after, a=value, b=old_mask, d=mask, n=123456789)
        body.enter(after)
        body.emit(dialect.end_if, a=mask)
    return value


def wide_phi(body: Body, size: int) -> int:
    """A switch, whose cases meet in one PHI. A case only jumps, has two blocks, or repeats a value."""
    join, leave = body.new_blocks(2)
    inputs, value = {}, 0
    for index in range(size // 2):
        case, next_test = body.new_blocks(2)
        before, value = value, body.emit(body.dialect.add, a=value, b=1)
        body.branch(body.dialect.branch, case, next_test, a=value, n=index)
        body.enter(case)
        if index % 4 == 0:
            inputs[case] = value
        elif index % 4 == 1:
            body.jump(tail := next(body.labels))
            body.enter(tail)
            inputs[tail] = body.step(value)
        elif index % 4 == 2:
            inputs[case] = body.emit(body.dialect.copy, a=value)
        else:
            inputs[case] = body.emit(body.dialect.add, a=before, b=1)
        body.jump(join)
        body.enter(next_test)
    inputs[body.block] = 0
    body.jump(join)
    body.enter(leave)
    body.enter(join)
    value = body.emit(body.dialect.add, a=body.phi(body.dialect.phi, inputs), b=1)
    body.jump(leave)
    body.enter(leave)
    return value


def _switch(body: Body, value: int, width: int) -> int:
    """Of four cases, one only jumps, one falls into the next, and one chooses between two values if it can."""
    *cases, join = body.new_blocks(width + 1)
    body.switch(value, [*cases, join])
    head = body.block
    inputs, entries = {head: value}, {head: value}
    for index, case in enumerate(cases):
        body.enter(case)
        result = body.phi(body.dialect.phi, entries) if len(entries) > 1 else value
        entries = {head: value}
        if index % 4:
            result = body.emit((index % 4 == 3 and body.dialect.select) or body.dialect.add, a=result, b=1)
        falls = index % 4 == 1
        (entries if falls else inputs)[case] = result
        body.jump(case + 1 if falls else join)
    body.enter(join)
    return body.phi(body.dialect.phi, inputs)


def wide_table(body: Body, size: int) -> int:
    """One block with a successor for each case."""
    return _switch(body, 0, size // 4 * 4)


def many_tables(body: Body, size: int) -> int:
    """Small switches in a row."""
    value = 0
    for _ in range(size // 8):
        value = _switch(body, value, 8)
    return value


def selects(body: Body, size: int) -> int:
    """One block of choices, each of which needs a branch."""
    value = 0
    for _ in range(size // 2):
        value = body.emit(body.dialect.select, a=body.step(value))
    return value


def long_lives(body: Body, size: int) -> int:
    """Branches in a row. Each has a register that it writes in two blocks, and that lives until the last block."""
    values = [0]
    for index in range(size // 2):
        arm, join = body.new_blocks(2)
        values.append(body.step(values[-1]))
        body.branch(body.dialect.branch, join, arm, a=values[-1], n=index)
        body.enter(arm)
        body.emit(body.dialect.add, d=values[-1], a=values[-1], b=1)
        body.jump(join)
        body.enter(join)
    total = 1
    for value in values:
        total = body.emit(body.dialect.add, a=total, b=value)
    return total


def divergent_switch(body: Body, size: int) -> int:
    """A switch on a value that differs between the lanes."""
    body.dialect = body.dialect._replace(branch=DIALECTS["generic-riscv"].branch)
    return wide_phi(body, size)


def falling_cases(body: Body, size: int) -> int:
    """A divergent switch, each of whose cases falls into the next."""
    (*cases, end), entries = body.new_blocks(size // 2 + 1), {}
    for index, case in enumerate(cases):
        entries[case] = body.block
        body.branch(DIALECTS["generic-riscv"].branch, case, next_test := next(body.labels), a=0, n=index)
        body.enter(next_test)
    body.jump(cases[0])
    value = 0
    for case in cases:
        inputs = {entries[case]: 1, body.block: value}
        body.enter(case)
        value = body.step(body.phi(body.dialect.phi, inputs))
        body.jump(case + 1)
    body.enter(end)
    return value


def region_ends(body: Body, size: int) -> int:
    """Nested divergent branches that all end in one block, with code between the ends, so that each splits it."""
    masks, (join,) = [], body.new_blocks(1)
    for _ in range(size // 2):
        (inner,) = body.new_blocks(1)
        masks.append(body.branch(body.dialect.begin_if, join, inner, a=0))
        body.enter(inner)
    body.jump(join)
    body.enter(join)
    value = 0
    for mask in reversed(masks):
        value = body.step(value)
        body.emit(body.dialect.end_if, a=body.emit("%{d}:sreg_64 = COPY %{a}", a=mask))
    return value


def indexed_reads(body: Body, size: int) -> int:
    """One block of reads at a divergent index, each of which needs a loop."""
    pair = body.emit("%{d}:vreg_64_align2 = REG_SEQUENCE %0, %subreg.sub0, %1, %subreg.sub1")
    effects = "implicit-def $m0, implicit-def $exec, implicit-def $scc, implicit $exec"
    value = 0
    for _ in range(size // 2):
        value = body.emit("%{d}:vgpr_32 = SI_INDIRECT_SRC_V2 %{a}, %{b}, 0, " + effects, a=pair, b=body.step(value))
    return value


def waterfalls(body: Body, size: int) -> int:
    """One block of loads at a divergent offset that must be scalar, each of which needs a loop."""
    buffer = body.emit("%{d}:_(<4 x s32>) = G_BUILD_VECTOR %2, %2, %2, %2")
    load = "%{d}:_(s32) = G_AMDGPU_BUFFER_LOAD %{a}, %1, %1, %{b}, 0, 0, 0 :: (load (s32), addrspace 8)"
    value = 0
    for _ in range(size // 2):
        value = body.emit(load, a=buffer, b=body.step(value))
    return value


_BODIES: dict[str, Callable[[Body, int], int]] = {
    "block": long_block,
    "copies": copies,
    "uses": many_uses,
    "chain": block_chain,
    "diamonds": diamonds,
    "loops": loop_nest,
    "phi": wide_phi,
}
SHAPES = ["functions", *_BODIES]
TABLE_SHAPES = ["table", "tables"]  # for each dialect that has a switch

# These are for the jobs that name them, and most can be spelt in only one dialect.
SPECIAL_SHAPES: dict[str, Callable[[Body, int], int]] = {
    "table": wide_table,
    "tables": many_tables,
    "selects": selects,
    "lives": long_lives,
    "switch": divergent_switch,
    "falls": falling_cases,
    "ends": region_ends,
    "indexed": indexed_reads,
    "waterfalls": waterfalls,
}


def generate(shape: str, dialect: str, size: int) -> str:
    """A file of about `size` steps of a few instructions each; below 10, of none. Its first function is `f0`."""
    if size < 10:
        return _function("f0", long_block, dialect, 0)
    if shape == "functions":
        return "".join(_function(f"f{index}", diamonds, dialect, 10) for index in range(size // 10))
    return _function("f0", (_BODIES | SPECIAL_SHAPES)[shape], dialect, size)


def _function(name: str, shape: Callable[[Body, int], int], dialect: str, size: int) -> str:
    body = Body(DIALECTS[dialect])
    return body.text(name, shape(body, size))
