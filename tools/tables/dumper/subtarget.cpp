// CPUs and features.
#include "probe.h"

#include "llvm/CodeGen/MachineFrameInfo.h"

static json::Array featureNames(const Subject &S, const FeatureBitset &Bits) {
  json::Array Names;
  for (const SubtargetFeatureKV &Feature : S.Subtarget.getAllProcessorFeatures())
    if (Bits.test(Feature.Value))
      Names.push_back(Feature.Key);
  return Names;
}

static Probe BackEndProbe("back-end", [](const Subject &S) -> json::Value {
  json::Array Cpus;
  for (const SubtargetSubTypeKV &Cpu : S.Subtarget.getAllProcessorDescriptions())
    Cpus.push_back(Cpu.Key);
  json::Object Implies;
  for (const SubtargetFeatureKV &Feature : S.Subtarget.getAllProcessorFeatures())
    Implies[Feature.Key] = featureNames(S, Feature.Implies.getAsBitset());
  return json::Object{{"cpus", std::move(Cpus)},
                      {"implies", std::move(Implies)},
                      {"data_layout", S.Function.getDataLayout().getStringRepresentation()},
                      {"pointer_bits", S.Function.getDataLayout().getPointerSizeInBits()}};
});

static Probe SubtargetProbe("subtarget", [](const Subject &S) -> json::Value {
  // AArch64 reserves its frame pointer until this is known.
  S.Function.getFrameInfo().setMaxCallFrameSize(0);
  json::Array Reserved;
  BitVector ReservedBits = S.Registers.getReservedRegs(S.Function);
  for (unsigned Number : ReservedBits.set_bits())
    Reserved.push_back(Number);
  return json::Object{{"features", featureNames(S, S.Subtarget.getFeatureBits())},
                      {"mode", S.Subtarget.getHwMode(MCSubtargetInfo::HwMode_RegInfo)},
                      {"reserved", std::move(Reserved)}};
});
