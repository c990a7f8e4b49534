"""Runs code on integers: memory, and a thread or a wave."""
