"""Compares two files by structure: the names of virtual registers and blocks, comments and defaults do not count."""
