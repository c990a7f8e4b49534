"""Scalar floating point."""
