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
    "southern-islands": 6,
}
FIRST_GENERATION = 6
FIRST_HSA_GENERATION = 7
HSA_DEFAULT_CPU = "generic-hsa"
HSA_FEATURES = frozenset({"unaligned-access-mode", "trap-handler"})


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
    if is_hsa:
        features |= HSA_FEATURES | ({"flat-for-global"} if "flat-address-space" in features else set())
    apply_features(store, features, requested)
    wave_size = generation = 0
    if arch == "amdgpu":
        wave_size = _settle_wave_size(features, requested)
        oldest = FIRST_HSA_GENERATION if is_hsa else FIRST_GENERATION
        generation = next((number for name, number in GENERATION_FEATURES.items() if name in features), oldest)
    elif arch == "hexagon":
        _settle_hvx_version(store, features, requested)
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


def _settle_hvx_version(store: Store, features: set[str], requested: str) -> None:
    """HVX with no version has the version of the CPU, and from v68 on it brings qfloat."""
    if "hvx" in features and "hvxv60" not in features:
        apply_features(store, features, ",".join(f"+hvx{name}" for name in features if name.startswith("v")))
    if "hvxv68" in features and "-hvx-qfloat" not in requested:
        features.add("hvx-qfloat")
