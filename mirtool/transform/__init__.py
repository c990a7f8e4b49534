"""What passes share to change code: the rewrite engine, edits of the control-flow graph, and SSA repair."""
