"""Tests that are MIR files: RUN lines, golden files and CHECK lines."""
