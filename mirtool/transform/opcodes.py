"""Families of generic opcodes."""

EXTENSIONS = ("G_ZEXT", "G_SEXT", "G_ANYEXT")
SHIFTS = ("G_SHL", "G_LSHR", "G_ASHR")
LOADS = ("G_LOAD", "G_ZEXTLOAD", "G_SEXTLOAD")
BUILDS = ("G_BUILD_VECTOR", "G_BUILD_VECTOR_TRUNC")
CONSTANTS = ("G_CONSTANT", *BUILDS)  # what may make an integer constant, or a vector of them
LITERALS = (*CONSTANTS, "G_FCONSTANT", "G_SPLAT_VECTOR")
UNDEFINED = ("G_IMPLICIT_DEF",)
INDEXING = ("G_EXTRACT_VECTOR_ELT", "G_INSERT_VECTOR_ELT")
JOINS = ("G_MERGE_VALUES", "G_BUILD_VECTOR", "G_CONCAT_VECTORS")  # the inverses of G_UNMERGE_VALUES

# Exchanging the two sources of these changes nothing, not even the sign of a zero.
COMMUTATIVE = (
    *("G_ADD", "G_MUL", "G_AND", "G_OR", "G_XOR", "G_SMIN", "G_SMAX", "G_UMIN", "G_UMAX", "G_UMULH", "G_SMULH"),
    *("G_UADDO", "G_SADDO", "G_UMULO", "G_SMULO", "G_UADDSAT", "G_SADDSAT", "G_FADD", "G_FMUL"),
)
