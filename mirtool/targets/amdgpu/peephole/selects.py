"""Rules for chains of comparisons and selects."""
