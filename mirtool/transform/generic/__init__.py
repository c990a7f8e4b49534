"""What the passes on generic MIR share: reading values, and building typed instructions."""
