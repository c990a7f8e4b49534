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
            results = [result.name for result in inst.defs if result.is_virtual]
            if results and inst.info.may_load and not inst.info.is_opaque:
                readers = [reader.opcode for reader in function.registers.uses(results[0])]
                print(f"{path}:{inst.line}: {function.name}: {inst.opcode} -> {', '.join(readers)}")
