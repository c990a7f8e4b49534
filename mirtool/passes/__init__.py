"""The passes. `mirtool.pipeline.registry` lists them, and imports each only when it is named."""
