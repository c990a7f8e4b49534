"""Widens what moves values without computing: constants, PHIs, selects, casts, pointers and vector elements."""

from __future__ import annotations

from mirtool.ir import Operand, Scalar, TypedFloat, TypedInt, Vector
from mirtool.passes.legalize.registry import expands
from mirtool.passes.legalize.site import Site
from mirtool.semantics.floats import float_literal
from mirtool.semantics.value import ones, signed
from mirtool.transform.policy import Action
from mirtool.transform.rewrite import Replacement
from mirtool.transform.values import with_width

from .scalar_parts import ANY, SIGN, ZERO, as_result, rebuild, rebuild_phi, resized, wanted_width, widened


@expands(Action.WIDEN, "G_CONSTANT", "G_FCONSTANT")
def constant(at: Site, literal: TypedInt | TypedFloat) -> Replacement:
    """Sign-extended, which is what short immediates hold; but true stays 1."""
    value = (literal.value if isinstance(literal, TypedInt) else float_literal(literal)[0]) & ones(at.width)
    return as_result(at, at.make_constant(signed(value, at.width) if at.width > 1 else value, at.wanted))


@expands(Action.WIDEN, "G_IMPLICIT_DEF")
def undefined(at: Site) -> Replacement:
    return as_result(at, at.emit(at.opcode, type=with_width(at.type, wanted_width(at))))


@expands(Action.WIDEN, "G_FREEZE", "G_CONSTANT_FOLD_BARRIER")
def freeze(at: Site, value: str) -> Replacement:
    return as_result(at, at.emit(at.opcode, widened(at, value)))


@expands(Action.WIDEN, "G_PHI")
def phi(at: Site, *incoming: str | Operand) -> Replacement:
    (wide,) = rebuild_phi(at, [with_width(at.type, wanted_width(at))], lambda value: [widened(at, value)])
    return as_result(at, wide)


@expands(Action.WIDEN, "G_SELECT")
def select(at: Site, condition: str, if_set: str, if_clear: str) -> Replacement:
    if at.step.type_index:
        return rebuild(at, widened(at, condition, ZERO), if_set, if_clear)
    return as_result(at, at.select(condition, widened(at, if_set), widened(at, if_clear)))


@expands(Action.WIDEN, "G_BRCOND")
def branch(at: Site, condition: str, target: Operand) -> Replacement:
    at.emit_into(at.opcode, [], widened(at, condition, ZERO), target, flags=at.flags)
    return ()


@expands(Action.WIDEN, "G_BRJT")
def table_branch(at: Site, address: str, table: Operand, index: str) -> Replacement:
    at.emit_into(at.opcode, [], address, table, widened(at, index, ZERO), flags=at.flags)
    return ()


@expands(Action.WIDEN, ANY, ZERO, SIGN)
def extension(at: Site, value: str) -> Replacement:
    if not at.step.type_index:
        return as_result(at, widened(at, value, at.opcode))
    wide, width = widened(at, value), at.width_of(value)
    if at.opcode == ZERO:
        wide = at.emit("G_AND", wide, ones(width))
    elif at.opcode == SIGN:
        spare = wanted_width(at) - width
        wide = at.emit("G_ASHR", at.emit("G_SHL", wide, spare), spare)
    return as_result(at, wide, at.opcode)


@expands(Action.WIDEN, "G_TRUNC")
def truncation(at: Site, value: str) -> Replacement:
    return as_result(at, widened(at, value))


@expands(Action.WIDEN, "G_PTRTOINT")
@expands(Action.NARROW, "G_PTRTOINT")
def pointer_to_integer(at: Site, pointer: str) -> Replacement:
    if at.step.type_index or wanted_width(at) < min(at.width, at.width_of(pointer)):
        return None
    return as_result(at, rebuild(at, pointer, type=with_width(at.type, wanted_width(at))), ZERO)


@expands(Action.WIDEN, "G_INTTOPTR", "G_PTR_ADD", "G_PTRMASK")
@expands(Action.NARROW, "G_INTTOPTR", "G_PTR_ADD", "G_PTRMASK")
def pointer_operand(at: Site, *sources: str) -> Replacement:
    *pointer, integer = sources
    if not at.step.type_index or wanted_width(at) < min(at.width, at.width_of(integer)):
        return None
    return rebuild(at, *pointer, widened(at, integer, SIGN if at.opcode == "G_PTR_ADD" else ZERO))


@expands(Action.WIDEN, "G_EXTRACT_VECTOR_ELT")
@expands(Action.NARROW, "G_EXTRACT_VECTOR_ELT")
def extract_element(at: Site, vector: str, index: str) -> Replacement:
    if at.step.type_index == 2:
        return rebuild(at, vector, widened(at, index, ZERO))
    if at.step.action is Action.NARROW:
        return None
    return as_result(at, at.emit(at.opcode, widened(at, vector), index, type=Scalar(wanted_width(at))))


@expands(Action.WIDEN, "G_INSERT_VECTOR_ELT")
@expands(Action.NARROW, "G_INSERT_VECTOR_ELT")
def insert_element(at: Site, vector: str, element: str, index: str) -> Replacement:
    if at.step.type_index == 2:
        return rebuild(at, vector, element, widened(at, index, ZERO))
    if at.step.action is Action.NARROW:
        return None
    return as_result(at, at.emit(at.opcode, widened(at, vector), widened(at, element), index))


@expands(Action.WIDEN, "G_BUILD_VECTOR", "G_CONCAT_VECTORS", "G_SHUFFLE_VECTOR", "G_SPLAT_VECTOR")
def vector_of_parts(at: Site, *sources: str | Operand) -> Replacement:
    wide = [widened(at, source) if isinstance(source, str) else source for source in sources]
    if at.opcode == "G_SPLAT_VECTOR" and at.step.type_index:  # a splat truncates its source
        return rebuild(at, *wide)
    return as_result(at, at.emit(at.opcode, *wide, type=with_width(at.type, wanted_width(at))))


@expands(Action.WIDEN, "G_BUILD_VECTOR_TRUNC")
def truncated_elements(at: Site, *elements: str) -> Replacement:
    if at.step.type_index:
        return rebuild(at, *(widened(at, element) for element in elements))
    wide = [resized(at, element, wanted_width(at)) for element in elements]
    return as_result(at, at.merge(wide, Vector(len(wide), Scalar(wanted_width(at)))))
