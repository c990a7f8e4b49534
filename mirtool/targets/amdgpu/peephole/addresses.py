"""Rules for addresses from the program counter."""
