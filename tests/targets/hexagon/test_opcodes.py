"""Every Hexagon opcode that has a meaning, in a small function of its own, against qemu."""

import os
import re
from random import Random

from execution import needs_execution, printed_numbers, run_program
from support import function_text, target_flags

from mirtool.execution.interpreter import Interpreter
from mirtool.execution.memory import SHARED
from mirtool.machine import select_machine
from mirtool.pipeline.files import select_tasks
from mirtool.syntax import read_function, read_module
from mirtool.targets.hexagon.semantics import SEMANTICS

pytestmark = needs_execution("hexagon")

SEED = int(os.environ.get("MIRTOOL_TEST_SEED", "0"))
MACHINE = select_machine("hexagon")
RUNS, ROWS = 6, 97  # each function runs on a few consecutive rows of inputs
INPUTS, RESULTS, SCRATCH = 5, 3, 6  # the 64-bit words of @data, in this order
WORDS = INPUTS + RESULTS + SCRATCH
BASE = 8 * (INPUTS + RESULTS)  # where addresses point; a multiple of 64, as $gp must be
HASH_FACTOR = 0x9E3779B97F4A7C15
BOUNDARIES = [0, 1, 2, 31, 32, 33, 63, 64, 65, 0x7F, 0x80, 0xFF, 0x7FFF, 0x8000, 0xFFFF, 0x80008000, 0x7FFF7FFF]
BOUNDARIES += [0x7FFFFFFF, 0x80000000, 0xFFFFFFFF, 0xFFFFFFE0, 0xFFFFFFFE, 0x3F800000, 0x7F800000, 0x4F000000]

# The wrappers use these, or test_hexagon_programs.py runs them in their context.
IN_PROGRAMS = r"ADJCALL.*|BUNDLE|COPY|ENDLOOP.|J2_loop..|J2_jumpr|PS_fia?|(LD|ST)riw_pred|A2_tfr(crr|rcr)|.*frame"
MEMORY = r".*(?:loadru?|storei?r|memop)([bhfiwd]).*?(io|pi|pr|rr|ur|ap|abs|gp)"
ACCESS_BYTES = {"b": 1, "h": 2, "f": 2, "i": 4, "w": 4, "d": 8}
ADDRESS_ROLES = {
    "io": ["base", "offset"],
    "pi": ["base", "step"],
    "pr": ["base", "modifier"],
    "rr": ["base", "index", "scale"],
    "ur": ["index", "scale", "symbol"],
    "ap": ["symbol"],
    "abs": ["symbol"],
    "gp": ["offset"],  # lld lacks the relocations for a symbol
}
WORD = range(-(2**31), 2**31)
# What the encodings hold, for each immediate in turn; the first pattern that fits counts.
IMMEDIATES = {
    r"CONST64": [range(-(2**62), 2**62 - 1)],
    r"CONST32|.*storeir.*": [WORD],
    r"A2_tfri[lh]": [range(2**16)],
    r"A2_combineii|C2_muxii": [WORD, range(-128, 128)],
    r"A4_combineii": [range(-128, 128), WORD],
    r"A2_tfrpi|A4_cmpbgti": [range(-128, 128)],
    r"A4_cmpbeqi|M2_mpysin": [range(256)],
    r"M2_mpysmi": [range(-255, 256)],
    r"M4_mpyri_addi": [WORD, range(64)],
    r"M4_mpyri_addr_u2": [range(0, 256, 4)],
    r"S4_\w+i_(asl|lsr)_ri": [WORD, range(32)],
    r"S4_(lsli|clbp?addi)": [range(-32, 32)],
    r"S2_addasl_rrri": [range(8)],
    r"S2_..._i_vh": [range(16)],
    r".*_i_p.*|S._(extractu?|insert)p|.*bitsclri": [range(64), range(64)],
    r"J4_cmp..n1.*": [range(-1, 0)],
    r"J4_.*|.*memop.*": [range(32)],
}


def input_rows(rng):
    def word():
        return rng.choice([rng.choice(BOUNDARIES), rng.getrandbits(32), rng.getrandbits(32), rng.getrandbits(5)])

    def row():
        words = [word() << 32 | word() for _ in range(INPUTS)]
        if rng.random() < 0.25:
            words[:3] = [words[0]] * 3  # so that comparisons find equal operands
        return words + [0] * RESULTS + [rng.getrandbits(64) for _ in range(SCRATCH)]

    return [row() for _ in range(ROWS)]


def instruction(name, *operands):
    info = MACHINE.opcode(name)
    results, sources = operands[: info.def_count], list(operands[info.def_count :])
    sources += [f"implicit-def {register}" for register in info.implicit_defs]
    sources += [f"implicit {register}" for register in info.implicit_uses]
    return f"{', '.join(results)}{' = ' if results else ''}{name} {', '.join(sources)}"


class Wrapper:
    """The function around one opcode: it gets @data in $r0, loads every register operand and stores the results."""

    def __init__(self, info, rng, first_row):
        self.info, self.rng, self.first_row = info, rng, first_row
        self.before = []
        self.ranges = iter(next((r for key, r in IMMEDIATES.items() if re.fullmatch(key, info.name)), []))
        self.is_guarded = any(spec.register_class == "predregs" for spec in info.operands[info.def_count :][:1])
        self.roles = self.address_roles()
        self.operands = [self.operand(position, spec) for position, spec in enumerate(info.operands)]
        self.leave = instruction("PS_jmpret", "$r31")
        if info.name.startswith("L4_return"):
            self.operands[0], self.operands[-1] = "$d15", "$r30"
            self.before.append(instruction("S2_allocframe", "$r29", "$r29", "8"))
            self.leave = instruction("L4_return", "$d15", "$r30")
        elif info.is_return:
            self.operands[-1] = "$r31"
        self.line = instruction(info.name, *self.operands)

    def address_roles(self):
        first = self.info.def_count + self.is_guarded
        access = re.fullmatch(MEMORY, self.info.name)
        if not access:
            return {}
        self.size = ACCESS_BYTES[access[1]]
        return dict(enumerate(ADDRESS_ROLES[access[2]], first))

    def operand(self, position, spec):
        role = self.roles.get(position)
        if spec.register_class is None:
            return str(self.constant(position, role))
        register = self.register(position if spec.tied_to is None else spec.tied_to, spec.register_class)
        if role == "base":
            self.before.append(f"{register} = A2_addi $r0, {BASE}")
        elif role == "index":
            self.before.append(f"{register} = A2_andir {register}, {self.size if self.size < 8 else 0}")
        elif role == "modifier":
            self.before.append("$m0 = A2_tfrrcr $r1")
        return register

    def register(self, position, kind):
        word, pair = f"$r{2 * position + 2}", f"$d{position + 1}"
        if kind == "modregs":
            self.before.append(f"$r1 = L2_loadrb_io $r0, {8 * position}")
            return "$m0"
        self.before.append(f"{pair} = L2_loadrd_io $r0, {8 * position}")
        if kind == "predregs":
            self.before.append(f"$p{position % 4} = C2_tfrrp {word}")
            return f"$p{position % 4}"
        return pair if kind == "doubleregs" else word

    def constant(self, position, role):
        if self.info.is_branch and position == len(self.info.operands) - 1:
            return "%bb.2"
        choices = {
            "offset": range(4),
            "step": range(-8, 8),
            "symbol": range(4),
        }
        if role in choices:
            offset = self.rng.choice(choices[role]) * self.size
            return f"@data + {BASE + offset}" if role == "symbol" else offset
        if role == "scale":
            return self.rng.randrange(3)
        allowed = next(self.ranges, WORD if "Extendable" in self.info.traits else range(32))
        near_input = self.first_row[self.info.def_count] % 2**32
        likely = [allowed[0], allowed[-1], near_input, near_input % 256, self.rng.randrange(-8, 8)]
        return self.rng.choice([number for number in likely if number in allowed] + [self.rng.choice(allowed)] * 3)

    def packet(self):
        """A `.new` operand needs its producer beside it."""
        name, producers = self.info.name, []
        if re.search(r"[tf]new|(?<!combi)newi?[tf]$", name):
            position = self.info.def_count
            producers.append(f"{self.operands[position]} = S2_tstbit_i $r{2 * position + 2}, 1")
        if re.search("storer.new|jumpnv", name):
            position = -1 if "store" in name else int("cmplt" in name)
            producers.append(f"{self.operands[position]} = A2_addi {self.operands[position]}, 0")
        if not producers:
            return [self.line]
        # llc's printer crashes on a header without operands.
        return ["BUNDLE implicit $r0 {", *(f"  {line}" for line in [*producers, self.line]), "}"]

    def stores(self):
        for position, register in enumerate(self.operands[: self.info.def_count]):
            place = f"$r0, {8 * (INPUTS + position)}"
            if register.startswith("$p"):
                yield from (f"$r1 = C2_tfrpr {register}", f"S2_storeri_io {place}, $r1")
            else:
                yield f"S2_storer{'d' if register.startswith('$d') else 'i'}_io {place}, {register}"
        if "$usr_ovf" in self.info.implicit_defs:
            yield from ("$r1 = A2_tfrcrr $usr", "$r1 = A2_andir $r1, 1", f"S2_storeri_io $r0, {8 * (INPUTS + 2)}, $r1")

    def text(self):
        code, leave = [*dict.fromkeys(self.before), *self.packet()], self.leave
        if self.info.is_terminator:
            successors = "%bb.1" if self.info.is_return else "%bb.2" if self.info.name == "J2_jump" else "%bb.1, %bb.2"
            blocks = [[f"successors: {successors}", *code], [f"S4_storeiri_io $r0, {8 * INPUTS}, 1", leave], [leave]]
        else:
            blocks = [[*code, *self.stores(), leave]]
        lines = [line for number, block in enumerate(blocks) for line in [f"bb.{number}:", *(f"  {x}" for x in block)]]
        return function_text(lines, f"run_{self.info.name}", "tracksRegLiveness: false")


def driver(names, rows):
    table = ",\n".join("{" + ",".join(f"{word}ull" for word in row) + "}" for row in rows)
    return f"""
    extern uint64_t data[{WORDS}];
    static const uint64_t rows[][{WORDS}] = {{ {table} }};
    void {", ".join(f"run_{name}(void *)" for name in names)};
    static void (*const functions[])(void *) = {{ {", ".join(f"run_{name}" for name in names)} }};
    static const char needs_gp[] = {{ {", ".join(str(int(name.endswith("gp"))) for name in names)} }};
    int main(void) {{
      print((uintptr_t)data);
      for (int function = 0; function < {len(names)}; function++)
        for (int row = function % {ROWS - RUNS}, end = row + {RUNS}; row < end; row++) {{
          memcpy(data, rows[row], sizeof data);
          __asm volatile("usr = %0" : : "r"(0));
          // Absolute addresses crash qemu 7.2 unless gp is zero.
          __asm volatile("gp = %0" : : "r"(needs_gp[function] ? (char *)data + {BASE} : 0));
          functions[function](data);
          __asm volatile("gp = %0" : : "r"(0) : "memory");
          uint64_t hash = 0;
          for (int word = {INPUTS}; word < {WORDS}; word++) hash = (hash ^ hash >> 32 ^ data[word]) * {HASH_FACTOR}ull;
          print(hash);
        }}
      return 0;
    }}"""


def module_text(wrappers):
    definitions = "".join(f"  define void @run_{wrapper.info.name}() {{ ret void }}\n" for wrapper in wrappers)
    data = f"  @data = global [{WORDS} x i64] zeroinitializer, align 64\n"
    return f"--- |\n{data}{definitions}...\n" + "".join(wrapper.text() for wrapper in wrappers)


class AtRealAddress(Interpreter):
    data = 0

    def address_of(self, symbol, bits):
        return self.constant(self.data + symbol.offset, bits)


def interpreted_words(function, address, row):
    run = AtRealAddress(function, {"$r0": [address], "$usr": [0], "$gp": [address + BASE]})
    run.data = address
    for index, word in enumerate(row):
        run.memory.write((0, SHARED, address + 8 * index), 8, word)
    run.run()
    return [run.memory.read((0, SHARED, address + 8 * index), 8)[0] for index in range(INPUTS, WORDS)]


def hashed(words):
    result = 0
    for word in words:
        result = (result ^ result >> 32 ^ word) * HASH_FACTOR % 2**64
    return result


def disagreements(opcodes, start):
    rng = Random(SEED)
    rows = input_rows(rng)
    wrappers = [Wrapper(info, rng, rows[index % (ROWS - RUNS)]) for index, info in enumerate(opcodes)]
    text = module_text(wrappers)
    output = run_program(driver([info.name for info in opcodes], rows), text, "hexagon", start)
    address, *hashes = printed_numbers(output)
    assert len(hashes) == RUNS * len(opcodes)
    tasks = select_tasks(read_module(text), target_flags("hexagon"))
    for index, (wrapper, task) in enumerate(zip(wrappers, tasks, strict=True)):
        function = read_function(*task)
        for run in range(RUNS):
            row = rows[index % (ROWS - RUNS) + run]
            words = interpreted_words(function, address, row)
            if hashed(words) != hashes[index * RUNS + run]:
                yield f"{wrapper.line} on {[hex(word) for word in row[:INPUTS]]} does not give {words[0]:#x}"
                break


def modelled_opcodes():
    opcodes = map(MACHINE.opcode, MACHINE.opcode_names())
    return [info for info in opcodes if SEMANTICS.find(info) and not re.fullmatch(IN_PROGRAMS, info.name)]


def is_expanded(info):
    """Whether a pass must see it. The `.new` pseudos come in packets, which only the printer takes."""
    return (info.is_pseudo and "new" not in info.name) or info.name.startswith("CONST")


def test_every_real_opcode_agrees_with_qemu():
    opcodes = [info for info in modelled_opcodes() if not is_expanded(info)]
    assert len(opcodes) > 900
    assert list(disagreements(opcodes, "-start-after=hexagon-packetizer")) == []


def test_every_pseudo_agrees_with_its_expansion():
    opcodes = [info for info in modelled_opcodes() if is_expanded(info)]
    assert list(disagreements(opcodes, "-start-before=postrapseudos")) == []
