"""SSE and AVX vectors."""
