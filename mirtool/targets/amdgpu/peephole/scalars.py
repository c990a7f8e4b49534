"""Rules for scalar code and lane masks."""
