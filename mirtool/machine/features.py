"""Resolves a CPU name and a feature string to the features that llc would use."""

from collections.abc import Mapping
from typing import Any, NamedTuple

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
    support_bits: int  # the CPUs and switches that an opcode must survive for it to count as supported
    wave_size: int = 0
    generation: int = 0
    unknown_features: tuple[str, ...] = ()  # each with its sign


def split_target_id(cpu: str, requested: str) -> tuple[str, str]:
    """ROCm names a GPU with its settings, as in `gfx90a:xnack+:sramecc-`. They come before the other features."""
    name, *settings = cpu.split(":")
    signed = [setting[-1] + setting[:-1] if setting.endswith(("+", "-")) else setting for setting in settings]
    return name, ",".join([*signed, requested])


def resolve_subtarget(store: Store, arch: str, triple: str, cpu: str, requested: str) -> Subtarget:
    is_hsa = arch == "amdgpu" and "amdhsa" in triple
    record = store.get(f"cpu/{cpu or (HSA_DEFAULT_CPU if is_hsa else '')}")
    unknown_cpu = record is None
    record = record or store.get("unknown-cpu")
    features = set(record["features"])
    if arch == "arm":
        features = _with_arm_triple(store, triple, None if unknown_cpu or cpu in ("", "generic") else features)
    # As in llc's -mattr, capitals do not matter, and no sign is a plus.
    items = [item if item[0] in "+-" else f"+{item}" for item in requested.lower().split(",") if item]
    unknown = tuple(dict.fromkeys(item for item in items if store.get(f"feature/{item[1:]}") is None))
    items = [item for item in items if item not in unknown]
    if is_hsa:
        features |= HSA_FEATURES | ({"flat-for-global"} if "flat-address-space" in features else set())
    _apply_features(store, features, items)
    wave_size = generation = 0
    support_bits = record["support_bits"]
    if arch == "amdgpu":
        wave_size = _settle_wave_size(features, items)
        support_bits |= _switch_bits(store, record, features)
        oldest = FIRST_HSA_GENERATION if is_hsa else FIRST_GENERATION
        generation = next((number for name, number in GENERATION_FEATURES.items() if name in features), oldest)
    elif arch == "hexagon":
        _settle_hvx_version(store, features, items)
    mode = next((mode for feature, mode in record["modes"].items() if feature in features), record["mode"])
    return Subtarget(frozenset(features), unknown_cpu, mode, support_bits, wave_size, generation, unknown)


def _apply_features(store: Store, features: set[str], items: list[str]) -> None:
    """Turning a feature on turns on what it implies; turning it off turns off what implies it."""
    for item in items:
        name = item[1:]
        if item.startswith("-"):
            features -= {name, *(other for other in features if name in store.get(f"feature/{other}"))}
        elif (implied := store.get(f"feature/{name}")) is not None:
            features.update([name, *implied])


def _with_arm_triple(store: Store, triple: str, of_cpu: set[str] | None) -> set[str]:
    """The triple chooses between Arm and Thumb code. Its version counts only if no CPU is named."""
    of_triple = set(next(filter(None, (store.get(f"triple/{part}") for part in triple.split("-"))), ()))
    return of_triple if of_cpu is None else of_cpu - ({"thumb-mode"} - of_triple)


def _switch_bits(store: Store, gpu: Mapping[str, Any], features: set[str]) -> int:
    """What an opcode must survive besides the GPU: each switched feature, and any GPU if the generation has changed."""
    switched = features.symmetric_difference(gpu["features"])
    bits: int = 0 if switched.isdisjoint(GENERATION_FEATURES) else store.get("unknown-cpu")["support_bits"]
    for feature, bit in gpu.get("switch_bits", {}).items():
        bits |= (feature in switched) << bit
    return bits


def _settle_wave_size(features: set[str], requested: list[str]) -> int:
    """Leaves exactly one wave size among the features: one that was asked for wins over the GPU's default."""
    if WAVE32 in features and WAVE64 in features:
        features.remove(WAVE32 if f"+{WAVE64}" in requested else WAVE64)
    elif WAVE64 not in features:
        features.add(WAVE32 if "gfx10-insts" in features or WAVE32 in features else WAVE64)
    return 64 if WAVE64 in features else 32


def _settle_hvx_version(store: Store, features: set[str], requested: list[str]) -> None:
    """HVX with no version has the version of the CPU, and from v68 on it brings qfloat."""
    if "hvx" in features and "hvxv60" not in features:
        _apply_features(store, features, [f"+hvx{name}" for name in features if name.startswith("v")])
    if "hvxv68" in features and "-hvx-qfloat" not in requested:
        features.add("hvx-qfloat")
