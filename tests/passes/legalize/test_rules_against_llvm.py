"""Whatever a target's rules call legal, llc's legalizer leaves as it is.

Each case is a function of one instruction, from a grid of opcodes, types and memory accesses. The converse is not
asked: we may expand what LLVM keeps.
"""

import re
from itertools import product

import pytest
from support import body, function_text, llc, needs_llc, parse_function, target_flags

from mirtool.checks.verifier import verify
from mirtool.ir import Pointer, Scalar, Vector, element_of
from mirtool.machine import generic_machine, select_machine
from mirtool.transform.policy import Access, Action, Policy, Query, legal, policy_for

pytestmark = needs_llc

HEADER = "tracksRegLiveness: false"
SHAPES = [(2, 8), (4, 8), (2, 16), (3, 16), (4, 16), (2, 32), (3, 32), (4, 32), (8, 32), (2, 64), (16, 32)]
VALUES = [Scalar(bits) for bits in (1, 8, 16, 24, 32, 64, 96, 128)] + [Vector(n, Scalar(bits)) for n, bits in SHAPES]
# The one operand of each that is not a typed register.
OTHER_OPERANDS = {
    "G_ICMP": "intpred(ult)",
    "G_FCMP": "floatpred(olt)",
    "G_IS_FPCLASS": "3",
    "G_SEXT_INREG": "7",
    "G_EXTRACT": "0",
    "G_INSERT": "0",
}
# llc's legalizer rejects these, but its selector takes them.
BEYOND_LLVM = {
    "riscv": {f"G_ATOMICRMW_{name}" for name in ("AND", "OR", "XOR", "XCHG", "MIN", "MAX", "UMIN", "UMAX")},
    "amdgpu": {"G_CONSTANT_FOLD_BARRIER"},
}
JOINS = ("G_MERGE_VALUES", "G_BUILD_VECTOR", "G_CONCAT_VECTORS")


def accesses(info, type, bits):
    """The ways to access memory, each as a query's part and as text."""
    if not (info.may_load or info.may_store):
        return [((), "")]
    if info.name.startswith("G_ATOMIC"):
        orderings = "monotonic " * (1 + ("CMPXCHG" in info.name))
        return [((Access(bits, bits // 8, True),), f"load store {orderings}(s{bits})")] * (bits in (16, 32, 64))
    verb = "load" if info.may_load else "store"
    sizes = [size for size in (8, 16, 32) if size < bits and isinstance(type, Scalar)]
    sizes += [bits] * ("EXTLOAD" not in info.name)
    return [((Access(size, align),), f"{verb} (s{size}), align {align}") for size in sizes for align in (1, 2, 4, 16)]


def case_lines(query, info, memory):
    specs = list(info.operands)
    if info.name in JOINS:
        specs += specs[1:] * (query.bits(0) // query.bits(1) - 1)
    elif info.name == "G_UNMERGE_VALUES":
        specs = specs[:1] * (query.bits(1) // query.bits(0) - 1) + specs
    count = len(specs) - 1 if info.name == "G_UNMERGE_VALUES" else info.def_count
    typed = {
        n: f"%{n}:_({query.types[spec.type_index]})" for n, spec in enumerate(specs) if spec.type_index is not None
    }
    read = [f"%{n}" if n in typed else OTHER_OPERANDS[info.name] for n in range(count, len(specs))]
    written = ", ".join(typed[n] for n in range(count)) + " = " * bool(count)
    if memory and isinstance(query.types[0], Vector):
        memory = memory.replace(f"(s{query.bits()})", f"({query.types[0]})")
    if memory and (space := next(type for type in query.types[::-1] if isinstance(type, Pointer)).address_space):
        memory += f", addrspace {space}"
    return [
        *(f"{register} = IMPLICIT_DEF" for n, register in typed.items() if n >= count),
        f"{written}{info.name} {', '.join(read)}" + f" :: ({memory})" * bool(memory),
        *(f"KILL %{n}" for n in range(count)),
    ]


def has_sensible_types(query):
    """Leaves out shapes that no front end writes, on some of which llc's verifier is stricter than ours."""
    if query.opcode == "G_SELECT":
        return query.types[1] in (Scalar(1), Scalar(64 if query.machine.arch == "riscv" else 32))
    if query.opcode.endswith("COUNTER"):
        return query.types[0] == Scalar(64)
    if query.opcode == "G_PTR_ADD":
        return isinstance(query.types[1], Scalar) and query.bits(0) == query.bits(1)
    if query.opcode not in (*JOINS, "G_UNMERGE_VALUES"):
        return True
    whole, piece = (0, 1) if query.opcode in JOINS else (1, 0)
    if isinstance(query.types[piece], Vector) and element_of(query.types[whole]) != query.types[piece].element:
        return False
    return query.bits(whole) > query.bits(piece) and query.bits(whole) % query.bits(piece) == 0


def legal_cases(policy, info, target):
    """The valid instructions of one opcode that the rules accept."""
    machine = select_machine(*target_flags(**target))
    pointers = [Pointer(space) for space in range(7 if machine.arch == "amdgpu" else 1)]
    choices = [VALUES + pointers] * len({spec.type_index for spec in info.operands} - {None})
    if info.may_load or info.may_store:
        choices[1] = pointers
    for types in product(*choices):
        plain = Query(machine, info.name, types)
        if not has_sensible_types(plain):
            continue
        for access, memory in accesses(info, types[0], plain.bits()):
            step = policy.decide(plain._replace(accesses=access))
            if step and step.action is Action.LEGAL:
                lines = case_lines(plain, info, memory)
                if not verify(parse_function(function_text(lines, header=HEADER), **target)):
                    yield lines


def fits_the_grid(info):
    if info is None or not info.is_generic or info.is_terminator or info.name == "G_PHI":
        return False
    indices = [spec.type_index for spec in info.operands]
    if (info.may_load or info.may_store) and not re.match(r"G_(ATOMIC|LOAD|STORE|[SZ]EXTLOAD)", info.name):
        return False
    return bool(indices) and (None not in indices or info.name in OTHER_OPERANDS) and "WITH_SUCCESS" not in info.name


def disagreements(policy, target):
    """The number of cases, and the instructions that llc changes or gives up on."""
    machine = select_machine(*target_flags(**target))
    # llc's legalizer does not look at a target's own opcodes.
    names = sorted(set(policy.clauses) - BEYOND_LLVM.get(machine.arch, set()))
    infos = [info for info in map(generic_machine().opcode, names) if fits_the_grid(info)]
    cases = [lines for info in infos for lines in legal_cases(policy, info, target)]
    text = "".join(function_text(lines, f"f{number}", HEADER) for number, lines in enumerate(cases))
    after = re.split(r"^name: +f\d+$", llc(text, "-run-pass=legalizer", "-global-isel-abort=2", **target), flags=re.M)
    found = []
    for lines, document in zip(cases, after[1:], strict=True):
        if re.search(r"failedISel: +true", document) or outline(body(document)) != outline(lines):
            found.append("; ".join(line for line in lines if not line.startswith("KILL")))
    return len(cases), found


def outline(lines):
    """Each instruction's opcode, and the types that it defines."""
    return [(re.search(r"\b[A-Z][A-Z_0-9]+\b", line)[0], re.findall(r":_\((.*?)\)", line)) for line in lines]


@pytest.mark.parametrize(
    "target",
    [
        *({"cpu": cpu} for cpu in ("gfx700", "gfx90a", "gfx1200")),
        *({"triple": "riscv64", "features": features} for features in ("", "+m,+a,+f,+d", "+m,+a,+d,+zbb,+zfh")),
    ],
    ids=lambda target: "".join(target.values()),
)
def test_llvm_keeps_what_the_rules_call_legal(target):
    count, found = disagreements(policy_for(select_machine(*target_flags(**target))), target)
    assert count > 20
    assert not found, "\n".join(found)


def test_a_wrong_rule_is_found():
    policy = Policy()
    policy.on("G_ADD")(legal(Scalar(64), Scalar(24)))
    count, found = disagreements(policy, {"triple": "riscv64"})
    assert count == 2
    assert len(found) == 1 and "(s24) = G_ADD" in found[0]


def test_llvm_selects_what_only_our_rules_accept():
    code = ["bb.0:", "%p:_(p0) = COPY $x10", "%x:_(s64) = COPY $x11"]
    opcodes = list(product(sorted(BEYOND_LLVM["riscv"]), (32, 64)))
    code += [
        f"%{n}:_(s64) = {opcode} %p, %x :: (load store monotonic (s{bits}))" for n, (opcode, bits) in enumerate(opcodes)
    ]
    text = function_text([*code, "PseudoRET"], header="legalized: true")
    selected = llc(text, "-run-pass=regbankselect,instruction-select", triple="riscv64", features="+a")
    assert sum(" = AMO" in line for line in body(selected)) == len(opcodes)
