"""Checks of form and of meaning."""
