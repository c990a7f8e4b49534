"""A query: each load, and who waits for it. python loads.py kernel.mir"""

import sys
from pathlib import Path

import mirtool

for path in sys.argv[1:]:
    try:
        functions = mirtool.parse(Path(path).read_bytes()).functions
    except (OSError, mirtool.MirError) as error:
        sys.exit(f"{path}: {error}")
    for function in functions:
        for inst in function.instructions():
            if inst.info.may_load and not inst.info.is_opaque and inst.defs:
                readers = [reader.opcode for reader in function.registers.uses(inst.defs[0].name)]
                print(f"{path}:{inst.line}: {function.name}: {inst.opcode} -> {', '.join(readers)}")
