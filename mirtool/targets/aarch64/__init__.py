"""AArch64."""

from mirtool.target import Target

# llc takes these names for other CPUs before it looks one up, so the tables do not list them.
_CPU_ALIASES = {
    alias: cpu
    for cpu, aliases in {
        "apple-a7": "cyclone apple-a8 apple-a9",
        "apple-a12": "apple-s4 apple-s5",
        "apple-a13": "apple-s6 apple-s7 apple-s8",
        "apple-a14": "apple-m1",
        "apple-a15": "apple-m2",
        "apple-a16": "apple-m3 apple-s9 apple-s10",
        "apple-m4": "apple-a18",
        "apple-m5": "apple-a19 apple-latest",
        "neoverse-n2": "cobalt-100",
    }.items()
    for alias in aliases.split()
}

TARGET = Target(
    "aarch64",
    llvm_names={"aarch64-prelegalizer-combiner": "combine"},
    cpu_aliases=_CPU_ALIASES,
    fused_floats={16: "fullfp16", 32: "fp-armv8", 64: "fp-armv8"},
)
