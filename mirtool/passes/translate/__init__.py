"""LLVM IR to generic MIR."""
