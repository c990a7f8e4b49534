"""What the tables cannot say about x86-64."""
