"""Rules that pack two operations into one."""
