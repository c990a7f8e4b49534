"""Read, change and write LLVM's Machine IR. `docs/python-api.md` is the reference.

The names in `__all__` are public, with the members that the reference lists. Every submodule is private.
"""

TYPE_CHECKING = False  # `typing` is slow to import, and Ctrl-C is not quiet until the command has started

__all__ = [
    "Block",
    "Builder",
    "Function",
    "Imm",
    "Instruction",
    "LaunchFault",
    "Log",
    "Machine",
    "Match",
    "MirError",
    "MirFile",
    "Operand",
    "Pass",
    "Pattern",
    "Property",
    "Reg",
    "Result",
    "RulePass",
    "Site",
    "TypedInt",
    "format_instruction",
    "match",
    "parse",
    "replace",
    "rule",
    "select_machine",
]

if TYPE_CHECKING:
    from .api import (
        Block,
        Builder,
        Function,
        Imm,
        Instruction,
        LaunchFault,
        Log,
        Machine,
        Match,
        MirError,
        MirFile,
        Operand,
        Pass,
        Pattern,
        Property,
        Reg,
        Result,
        RulePass,
        Site,
        TypedInt,
        format_instruction,
        match,
        parse,
        replace,
        rule,
        select_machine,
    )
else:
    # Every command imports this package, and must not pay for the API.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'mirtool' has no attribute '{name}'")
        from . import api

        globals()[name] = getattr(api, name)
        return globals()[name]

    def __dir__():
        return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
