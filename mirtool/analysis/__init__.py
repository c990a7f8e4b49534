"""Facts about a function. Ask through `function.analysis(X)`, which keeps the answer until the code changes."""
