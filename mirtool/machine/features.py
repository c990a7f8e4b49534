"""Resolves a CPU name and a feature string to the features that llc would use."""

from typing import NamedTuple

from mirtool.machine.store import Store

WAVE32, WAVE64 = "wavefrontsize32", "wavefrontsize64"
GENERATION_FEATURES = {
    "gfx12": 12,
    "gfx11": 11,
    "gfx10": 10,
    "gfx9": 9,
    "volcanic-islands": 8,
    "sea-islands": 7,
}
FIRST_GENERATION = 6
HSA_DEFAULT_CPU = "generic-hsa"
HSA_FEATURES = "+flat-for-global,+unaligned-access-mode,+trap-handler"


class Subtarget(NamedTuple):
    features: frozenset[str]
    unknown_cpu: bool
    mode: str  # LLVM's hardware mode, which selects operand classes and register sizes
    support_bits: int  # the CPUs that must all have an opcode for it to count as supported
    wave_size: int = 0
    generation: int = 0


def resolve_subtarget(store: Store, arch: str, triple: str, cpu: str, requested: str) -> Subtarget:
    is_hsa = arch == "amdgpu" and "amdhsa" in triple
    record = store.get(f"cpu/{cpu or (HSA_DEFAULT_CPU if is_hsa else '')}")
    unknown_cpu = record is None
    record = record or store.get("unknown-cpu")
    features = set(record["features"])
    apply_features(store, features, f"{HSA_FEATURES},{requested}" if is_hsa else requested)
    wave_size = generation = 0
    if arch == "amdgpu":
        wave_size = _settle_wave_size(features, requested)
        generation = max((GENERATION_FEATURES.get(name, 0) for name in features), default=0) or FIRST_GENERATION
    mode = next((mode for feature, mode in record["modes"].items() if feature in features), record["mode"])
    return Subtarget(frozenset(features), unknown_cpu, mode, record["support_bits"], wave_size, generation)


def apply_features(store: Store, features: set[str], requested: str) -> None:
    """Turning a feature on turns on what it implies; turning it off turns off what implies it."""
    for item in requested.lower().split(","):
        item = item.strip()
        name = item.lstrip("+-")
        implied = store.get(f"feature/{name}") if name else None
        if implied is None:
            continue
        if item.startswith("-"):
            features -= {name, *(other for other in features if name in store.get(f"feature/{other}"))}
        else:
            features.update([name, *implied])


def _settle_wave_size(features: set[str], requested: str) -> int:
    """Leaves exactly one wave size among the features: one that was asked for wins over the GPU's default."""
    if WAVE32 in features and WAVE64 in features:
        features.remove(WAVE32 if f"+{WAVE64}" in requested else WAVE64)
    elif WAVE64 not in features:
        features.add(WAVE32 if "gfx10-insts" in features or WAVE32 in features else WAVE64)
    return 64 if WAVE64 in features else 32
