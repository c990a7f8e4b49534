"""Where the elements of a vector come from. Only vectors of a fixed length are traced."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mirtool.ir import Type, Vector
from mirtool.transform.values import Values, sources

MAX_STEPS = 64  # bounds the work for each element of a long chain


class Lane(NamedTuple):
    vector: str
    position: int


Element = str | Lane | None
"""A scalar register, an element of a vector that is not traced further, or None for poison."""


def length(type: Type) -> int:
    """0 for a scalar or a scalable vector."""
    return type.count if isinstance(type, Vector) and not type.scalable else 0


def pick(values: Values, vectors: Sequence[str], index: int | None) -> Element:
    """An element of equal vectors that are laid end to end; a scalar counts as a vector of one."""
    if index is None or index < 0:
        return None
    count = length(values.type_of(vectors[0]))
    return Lane(vectors[index // count], index % count) if count else vectors[index]


def trace(values: Values, element: Element) -> Element:
    """Follows an element back through builds, concatenations, inserts and shuffles."""
    for _ in range(MAX_STEPS):
        if not isinstance(element, Lane):
            break
        inst = values.definition(element.vector)
        if inst is None:
            break
        operands = sources(inst)
        if inst.opcode in ("G_BUILD_VECTOR", "G_CONCAT_VECTORS"):
            element = pick(values, operands, element.position)
        elif inst.opcode == "G_SHUFFLE_VECTOR":
            element = pick(values, operands[:2], operands[2].elements[element.position])
        elif inst.opcode == "G_INSERT_VECTOR_ELT" and (index := values.constant(operands[2])) is not None:
            element = operands[1] if index == element.position else Lane(operands[0], element.position)
        else:
            break
    return element


def extracted_lane(values: Values, scalar: str) -> Lane | None:
    """The element that a scalar was extracted from at a constant index."""
    found = values.match(scalar, "G_EXTRACT_VECTOR_ELT")
    if found is None or (index := values.constant(found[1])) is None:
        return None
    return Lane(values.origin(found[0]), index)


def is_free(values: Values, element: Element) -> bool:
    """Whether it is poison or undefined, so that an undefined value may stand for it."""
    return element is None or values.is_undefined(element.vector if isinstance(element, Lane) else element)
