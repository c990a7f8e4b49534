"""Rules for floating-point classes and modifiers."""
