"""What each opcode computes, written once, and the interpreter that runs it."""
