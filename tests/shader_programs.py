"""Random pixel shaders with kills in nested ifs and loops, as LLVM IR and as a Python model of one lane."""

import math
import operator
import struct
from itertools import count

RELATIONS = {"eq": operator.eq, "gt": operator.gt, "ge": operator.ge, "lt": operator.lt, "le": operator.le}
PREDICATES = [order + name for order in "ou" for name in (*RELATIONS, "ne")]
FLOATS = [-2.0, -0.0, 0.0, 0.5, 1.0, 3.0, math.nan]


def float_bits(number):
    return struct.unpack("<I", struct.pack("<f", number))[0]


def holds(predicate, first, second):
    if math.isnan(first):
        return predicate[0] == "u"
    return RELATIONS.get(predicate[1:], operator.ne)(first, second)


def statements(random, depth=2):
    kinds = ["mix", "kill-bits", "kill-float", *["if", "if", "loop"] * (depth > 0), *["discard"] * (depth < 2)]
    program = []
    for kind in random.choices(kinds, k=random.randint(1, 2) + (depth == 2)):
        if kind == "if":
            otherwise = statements(random, depth - 1) if random.random() < 0.5 else []
            program.append((kind, 1 << random.randrange(6), statements(random, depth - 1), otherwise))
        elif kind == "loop":
            program.append((kind, statements(random, depth - 1)))
        elif kind == "kill-float":
            program.append((kind, random.choice(PREDICATES), random.choice([0.0, 1.0, 3.0])))
        else:
            program.append((kind, random.randrange(7, 256)))
    return program


def model(program, value, number):
    """What a lane exports, or None if it is killed."""
    for kind, *parts in program:
        if kind == "mix":
            value = (value * 5 + parts[0]) & 0xFFFFFFFF
        elif kind == "if":
            value = model(parts[1] if value & parts[0] else parts[2], value, number)
        elif kind == "loop":
            for _ in range((value & 3) + 1):
                value = None if value is None else model([*parts[0], ("mix", 1)], value, number)
        elif kind == "discard" or not (value & parts[0] if kind == "kill-bits" else holds(parts[0], number, parts[1])):
            value = None
        if value is None:
            break
    return value


class Writer:
    def __init__(self):
        self.lines, self.block, self.numbers = [], "entry", count()

    def value(self, text):
        name = f"%v{next(self.numbers)}"
        self.lines.append(f"{name} = {text}")
        return name

    def enter(self, branch, block):
        self.lines += [f"br {branch}", f"{block}:"]
        self.block = block

    def any_of(self, value, bits):
        return self.value(f"icmp ne i32 {self.value(f'and i32 {value}, {bits}')}, 0")

    def write(self, program, value):
        for kind, *parts in program:
            if kind == "mix":
                value = self.value(f"add i32 {self.value(f'mul i32 {value}, 5')}, {parts[0]}")
            elif kind == "if":
                value = self.branch(value, *parts)
            elif kind == "loop":
                value = self.loop(value, parts[0])
            else:
                lives = self.any_of(value, parts[0]) if kind == "kill-bits" else "false"
                if kind == "kill-float":
                    lives = self.value(f"fcmp {parts[0]} float %number, {parts[1]}")
                self.lines.append(f"call void @llvm.amdgcn.kill(i1 {lives})")
        return value

    def branch(self, value, bit, then, otherwise):
        name = f"if{next(self.numbers)}"
        self.enter(f"i1 {self.any_of(value, bit)}, label %{name}.then, label %{name}.else", f"{name}.then")
        first = f"[{self.write(then, value)}, %{self.block}]"
        self.enter(f"label %{name}.end", f"{name}.else")
        second = f"[{self.write(otherwise, value)}, %{self.block}]"
        self.enter(f"label %{name}.end", f"{name}.end")
        return self.value(f"phi i32 {first}, {second}")

    def loop(self, value, inside):
        name, source = f"loop{next(self.numbers)}", self.block
        rounds = self.value(f"and i32 {value}, 3")
        self.enter(f"label %{name}", name)
        left = self.value(f"phi i32 [{rounds}, %{source}], [%{name}.left, %{name}.latch]")
        current = self.value(f"phi i32 [{value}, %{source}], [%{name}.value, %{name}.latch]")
        result = self.write([*inside, ("mix", 1)], current)
        self.enter(f"label %{name}.latch", f"{name}.latch")
        self.lines += [f"%{name}.value = add i32 {result}, 0", f"%{name}.left = sub i32 {left}, 1"]
        self.enter(f"i1 {self.value(f'icmp eq i32 {left}, 0')}, label %{name}.end, label %{name}", f"{name}.end")
        return result


def shader(program, name):
    writer = Writer()
    colour = writer.value(f"bitcast i32 {writer.write(program, '%start')} to float")
    channels = f"float {colour}, float poison, float poison, float poison"
    export = f"call void @llvm.amdgcn.exp.f32(i32 0, i32 1, {channels}, i1 true, i1 true)"
    head = f"define amdgpu_ps void @{name}(i32 %start, float %number) {{"
    return "\n".join([head, "entry:", *writer.lines, export, "ret void", "}\n"])
