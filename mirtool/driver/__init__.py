"""Works around the user's llc. No other layer starts a program of LLVM."""
