"""Rules for copies between registers."""
