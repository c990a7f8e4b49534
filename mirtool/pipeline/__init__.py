"""Runs a list of passes over a file."""
