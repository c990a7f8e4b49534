"""Damages MIR text at random, mostly in ways that still parse."""

import re

_TYPES = [
    *("s0", "s1", "s3", "s8", "s16", "s32", "s64", "s65", "s128", "s4096", "s65535", "s4294967295"),
    *("p0", "p1", "p3", "p5", "p7", "p16777215", "<2 x s16>", "<2 x s32>", "<3 x s1>", "<2 x p0>", "<1 x s32>"),
    *("<0 x s32>", "<2 x s0>", "<65535 x s64>", "<vscale x 2 x s32>"),
]
_NUMBERS = [0, 1, -1, 2, 3, 31, 32, 33, 64, 255, 65536, 2**31 - 1, -(2**31), 2**32, 2**63 - 1, -(2**63), 2**64, 10**30]
_OPERANDS = [
    *("0", "-1", "4294967296", "$noreg", "_", "%0", "%999", "undef %1", "%bb.0", "%bb.1", "%stack.0", "%stack.9"),
    *("%fixed-stack.0", "%const.0", "%jump-table.0", "@g", "&memcpy", "i1 true", "i32 7", "i128 -1", "i0 0"),
    *("float 1.0", "double 0x7FF8000000000000", "half 0xH3C00", "intpred(eq)", "floatpred(olt)", "%subreg.sub0"),
    *("intrinsic(@llvm.amdgcn.readfirstlane)", "shufflemask(0, undef, 9)", "!0", "!DIExpression()", "csr_64"),
    *("<mcsymbol a>", "target-flags(x) @g", "CustomRegMask()"),
]
_CLASSES = ["_", "sgpr", "vgpr", "vcc", "gpr", "vgpr_32", "sreg_64", "vreg_1", "vreg_1024", "gr8", "gpr64", "predregs"]
_SUB_REGISTERS = ["sub0", "sub1", "sub31", "sub2_sub3", "hi16", "sub_8bit", "sub_32", "isub_hi", "nowhere"]
_REGISTER_FLAGS = ["undef", "killed", "dead", "def", "implicit", "implicit-def", "early-clobber", "internal"]
_INSTRUCTION_FLAGS = ["nsw", "nuw", "exact", "disjoint", "nnan", "nofpexcept", "frame-setup"]
_OPCODES = [
    *("COPY", "PHI", "G_PHI", "IMPLICIT_DEF", "REG_SEQUENCE", "INSERT_SUBREG", "EXTRACT_SUBREG", "SUBREG_TO_REG"),
    *("KILL", "BUNDLE", "INLINEASM", "DBG_VALUE", "G_MERGE_VALUES", "G_UNMERGE_VALUES", "G_BUILD_VECTOR", "G_BR"),
    *("G_INTRINSIC", "G_BITCAST", "G_TRUNC", "G_SEXT", "G_FADD", "G_SHL", "G_UDIV", "G_CTPOP", "NO_SUCH_OPCODE"),
]
_HEADER_VALUES = ["", "[]", "{}", "[ 1 ]", "{ a: b }", "[ [] ]", "true", "false", "x", "''", "'$x'", "'%0'", "²"]
_HEADER_KEYS = [
    *("isSSA", "noPhis", "noVRegs", "tracksRegLiveness", "legalized", "regBankSelected", "selected", "failedISel"),
    *("registers", "liveins", "stack", "fixedStack", "constants", "jumpTable", "frameInfo", "machineFunctionInfo"),
    *("callSites", "calleeSavedRegisters", "machineMetadataNodes", "alignment"),
]
_BYTES = ["", "\0", "\r", "\t", "\n", "\udcff", "é", *"\"'(){}<>[]:,;#%$@!|\\- "]

_VIRTUAL = r"%\d+"
_PHYSICAL = r"\$\w+"
_OPCODE = r"(?<![\w$%.@&-])(?:[A-Z][A-Z0-9]\w*|Pseudo\w+)"
_OPERAND = r"(?:(?<=, )|(?<=[A-Z0-9a-z] )(?=[%$@\d]))[^\s,=:][^,=\n]*?(?=,| ::| =|$)"
_TYPE = r"(?<=\()(?:[sp]\d+|<[^<>\n]*>)(?=\))"
_CLASS = r"(?:(?<=\d:)|(?<=class: ))\w+"
_NUMBER = r"(?<= )-?\d+\b"
_HEADER_VALUE = r"(?<=\w:) +[^\s,{}|]+"


class Mutator:
    """Each change is a method from text to text. One that finds nothing to change returns the text as it is."""

    def __init__(self, random):
        self.random = random
        self.pick = random.choice

    def mutate(self, text):
        """The comments and the module before the first function stay, but for damaged bytes."""
        start = found.start() if (found := re.search(r"^name:", text, re.M)) else 0
        code = text[start:]
        for _ in range(self.pick([1, 1, 2, 3, 5])):
            code = self._change(code)
        mutant = text[:start] + code
        return self.damage_bytes(mutant) if self.random.random() < 0.05 else mutant

    def _change(self, code):
        changes = [self.lines, self.blocks, self.header, self.flag, self.register_class, self.sub_register]
        changes += [self.operands, self.operand_kind, self.register, self.type, self.opcode, self.number] * 2
        changes += [self.block_number]
        self.random.shuffle(changes)
        return next((changed for change in changes if (changed := change(code)) != code), code)

    def _replace(self, text, pattern, replace, in_header=False):
        """One match, in the body or before it. `replace` gets it, and another for the sake of plausible values."""
        body = max(text.find("\nbody:"), 0)
        matches = list(re.compile(pattern, re.M).finditer(text, *((0, body) if in_header else (body,))))
        if not matches:
            return text
        found = self.pick(matches)
        return text[: found.start()] + replace(found[0], self.pick(matches)[0]) + text[found.end() :]

    def _rearrange(self, items):
        """Deletes, duplicates or swaps."""
        items = list(items)
        if items:
            first, second = self.random.randrange(len(items)), self.random.randrange(len(items))
            match self.pick(["delete", "duplicate", "swap"]):
                case "delete":
                    del items[first]
                case "duplicate":
                    items.insert(second, items[first])
                case "swap":
                    items[first], items[second] = items[second], items[first]
        return items

    def _rearrange_lines(self, lines):
        return "".join(self._rearrange(lines.splitlines(keepends=True)))

    def lines(self, text):
        return self._replace(text, r"(?:^ .*\n|^\n)+", lambda lines, _: self._rearrange_lines(lines))

    def blocks(self, text):
        def rearrange(body, _):
            blocks = self._rearrange(re.split(r"(?m)^(?= +bb\.\d)", body)[1:])
            if self.pick([True, False]):  # so that the labels are still distinct and in order
                blocks = [re.sub(r"bb\.\d+", f"bb.{number}", block, count=1) for number, block in enumerate(blocks)]
            return "".join(blocks)

        return self._replace(text, r"^ +bb\.\d.*\n(?: .*\n|\n)*", rearrange)

    def block_number(self, text):
        return self._replace(text, r"%bb\.\d+", lambda _, other: self.pick([other, other, "%bb.0", "%bb.99"]))

    def operands(self, text):
        def rearrange(operands, _):
            return ", ".join(self._rearrange(operands.split(", ")))

        return self._replace(text, rf"{_OPERAND}(?:, {_OPERAND})*", rearrange)

    def operand_kind(self, text):
        return self._replace(text, _OPERAND, lambda _, other: self.pick([other, self.pick(_OPERANDS)]))

    def register(self, text):
        pattern = self.pick([_VIRTUAL, _PHYSICAL, rf"(?:{_VIRTUAL}|{_PHYSICAL})(?::\w+)?(?:\({_TYPE}\))?"])
        return self._replace(text, pattern, lambda _, other: other)

    def _everywhere(self, text, pattern, choices):
        """Changes what one register's mentions say of it, in all of them, or else the reader would object."""
        mentions = re.findall(rf"({_VIRTUAL})\b{pattern}", text)
        if not mentions:
            return text
        name, before, _ = self.pick(mentions)
        new = self.pick([self.pick(mentions)[2], self.pick(choices)])
        if before == ":":
            text = re.sub(rf"(id: {name[1:]}, class: )\w+", rf"\g<1>{new}", text)
        return re.sub(rf"({name})\b{pattern}", rf"\1\g<2>{new}", text)

    def register_class(self, text):
        if self.random.random() < 0.2:
            return self._replace(text, _CLASS, lambda _, other: other, in_header=True)
        return self._everywhere(text, r"(:)(\w+)", _CLASSES)

    def type(self, text):
        match self.pick(["register", "register", "all", "one"]):
            case "register":
                return self._everywhere(text, r"((?::\w+)?\()([sp]\d+|<[^<>\n]*>)", _TYPES)
            case "all" if types := re.findall(_TYPE, text):
                return text.replace(f"({self.pick(types)})", f"({self.pick(_TYPES)})")
        return self._replace(text, _TYPE, lambda *_: self.pick(_TYPES))

    def sub_register(self, text):
        parts = ["", *(f".{name}" for name in [*_SUB_REGISTERS, *re.findall(r"(?:%\d+|subreg)\.(\w+)", text) * 3])]
        pattern = rf"(?:{_VIRTUAL}|%subreg)(?:\.\w+)?"
        return self._replace(text, pattern, lambda reg, _: reg.partition(".")[0] + self.pick(parts))

    def flag(self, text):
        match self.pick(["remove", "register", "instruction"]):
            case "remove":
                return self._replace(text, rf"\b(?:{'|'.join(_REGISTER_FLAGS)}) ", lambda *_: "")
            case "register":
                return self._replace(text, r"[%$]\w+(?!\w*\.\d)", lambda reg, _: f"{self.pick(_REGISTER_FLAGS)} {reg}")
        return self._replace(text, _OPCODE, lambda opcode, _: f"{self.pick(_INSTRUCTION_FLAGS)} {opcode}")

    def opcode(self, text):
        return self._replace(text, _OPCODE, lambda _, other: self.pick([other, self.pick(_OPCODES)]))

    def number(self, text):
        return self._replace(text, _NUMBER, lambda *_: str(self.pick(_NUMBERS)))

    def header(self, text):
        value = self.pick([self.pick(_HEADER_VALUES), self.pick(_NUMBERS)])
        match self.pick(["value", "value", "key", "lines"]):
            case "value":
                return self._replace(text, _HEADER_VALUE, lambda *_: f" {value}", in_header=True)
            case "key":
                key = self.pick(_HEADER_KEYS)
                without = re.sub(rf"(?m)^{key}:.*\n(?: .*\n)*", "", text)
                return without.replace("\nbody:", f"\n{key}: {self.pick([value, 'true', 'false'])}\nbody:", 1)
        return self._replace(text, r"(?:^.*\n)+", lambda lines, _: self._rearrange_lines(lines), in_header=True)

    def damage_bytes(self, text):
        position = self.random.randrange(len(text) + 1)
        return text[:position] + self.pick(_BYTES) + text[position + self.pick([0, 1, 1, 10, len(text)]) :]
