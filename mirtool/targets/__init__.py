"""A folder for each target, with all that is particular to it. `mirtool.target` is the only way in.

`selection` chooses among them.
"""
