"""Shows how two files differ."""
