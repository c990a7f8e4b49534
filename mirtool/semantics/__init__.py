"""What each opcode computes, written once for integers and for solver terms."""
