"""Rules for integer and bit arithmetic."""
