// AMDGPU's operand names, opcode maps, and what each GPU can run.
#include "probe.h"

#include "llvm/IR/Module.h"
#include "llvm/MC/MCCodeEmitter.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCDisassembler/MCDisassembler.h"
#include "llvm/MC/MCFixup.h"
#include "llvm/MC/MCInstPrinter.h"
#include "llvm/MC/TargetRegistry.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

// The static libraries define these, but no installed header declares them.
namespace llvm {
struct SIInstrInfo {
  int pseudoToMCOpcode(int Opcode) const;
};
namespace AMDGPU {
enum class OpName : uint8_t;
OpName getOperandIdxName(uint16_t Opcode, int16_t Position);
MCRegister getMCReg(MCRegister Register, const MCSubtargetInfo &Subtarget);
using OpcodeMap = int(uint16_t);
OpcodeMap getVOPe32, getVOPe64, getCommuteRev, getCommuteOrig, getSDWAOp, getBasicFromSDWAOp, getDPPOp32, getDPPOp64,
    getSOPKOp, getGlobalSaddrOp, getGlobalVaddrOp, getFlatScratchInstSSfromSV, getFlatScratchInstSTfromSS,
    getFlatScratchInstSVfromSS, getFlatScratchInstSVfromSVS, getMFMAEarlyClobberOp;
} // namespace AMDGPU
} // namespace llvm

static Probe AmdgpuOpcodesProbe("amdgpu-opcodes", [](const Subject &S) -> json::Value {
  using namespace AMDGPU;
  const std::pair<const char *, OpcodeMap *> Maps[] = {
      {"e32", getVOPe32},
      {"e64", getVOPe64},
      {"commuted", getCommuteOrig},
      {"commuted", getCommuteRev},
      {"sdwa", getSDWAOp},
      {"without_sdwa", getBasicFromSDWAOp},
      {"dpp32", getDPPOp32},
      {"dpp64", getDPPOp64},
      {"sopk", getSOPKOp},
      {"global_saddr", getGlobalSaddrOp},
      {"global_vaddr", getGlobalVaddrOp},
      {"scratch_ss", getFlatScratchInstSSfromSV},
      {"scratch_st", getFlatScratchInstSTfromSS},
      {"scratch_sv", getFlatScratchInstSVfromSS},
      {"scratch_sv", getFlatScratchInstSVfromSVS},
      {"early_clobber", getMFMAEarlyClobberOp},
  };
  json::Array Opcodes;
  const unsigned Count = S.Instructions.getNumOpcodes();
  for (unsigned Number = 0; Number < Count; ++Number) {
    json::Array Names;
    for (unsigned Position = 0; Position < S.Instructions.get(Number).getNumOperands(); ++Position)
      Names.push_back(unsigned(getOperandIdxName(Number, Position)));
    json::Object Related;
    for (auto [Relation, Map] : Maps)
      if (unsigned Other = Map(Number); Other < Count)
        Related[Relation] = S.Instructions.getName(Other);
    Opcodes.push_back(json::Object{{"operand_names", std::move(Names)}, {"related", std::move(Related)}});
  }
  return Opcodes;
});

class Mnemonics {
public:
  explicit Mnemonics(const Subject &S)
      : Printer(S.Machine.getTarget().createMCInstPrinter(S.Machine.getTargetTriple(), 0, *S.Machine.getMCAsmInfo(),
                                                          S.Instructions, S.Registers)) {}

  StringRef of(unsigned Opcode) const {
    MCInst Inst;
    Inst.setOpcode(Opcode);
    return StringRef(Printer->getMnemonic(Inst).first).take_until(isSpace);
  }

private:
  std::unique_ptr<MCInstPrinter> Printer;
};

// GPUs of one family share encodings, so having an encoding proves little. The disassembler checks features:
// a GPU has an instruction if what the encoder writes is read back as the same mnemonic.
class RoundTrip {
public:
  explicit RoundTrip(const Subject &S)
      : S(S), Emitter(S.Machine.getTarget().createMCCodeEmitter(S.Instructions, S.Function.getContext())),
        Disassembler(S.Machine.getTarget().createMCDisassembler(S.Subtarget, S.Function.getContext())), Names(S) {}

  bool survives(unsigned Opcode) {
    MCInst Written = example(Opcode), Read;
    SmallVector<char> Bytes;
    SmallVector<MCFixup> Fixups;
    Emitter->encodeInstruction(Written, Bytes, Fixups, S.Subtarget);
    uint64_t Size = 0;
    ArrayRef<uint8_t> Code(reinterpret_cast<uint8_t *>(Bytes.data()), Bytes.size());
    if (Disassembler->getInstruction(Read, Size, Code, 0, nulls()) == MCDisassembler::Fail)
      return false;
    return Names.of(Read.getOpcode()) == Names.of(Opcode);
  }

private:
  MCInst example(unsigned Opcode) {
    MCInst Inst;
    Inst.setOpcode(Opcode);
    const MCInstrDesc &Desc = S.Instructions.get(Opcode);
    for (unsigned Position = 0; Position < Desc.getNumOperands(); ++Position) {
      const TargetRegisterClass *Class = S.Instructions.getRegClass(Desc, Position);
      if (Class && Class->getNumRegs())
        Inst.addOperand(MCOperand::createReg(AMDGPU::getMCReg(Class->getRegister(0), S.Subtarget)));
      else
        Inst.addOperand(MCOperand::createImm(0));
    }
    return Inst;
  }

  const Subject &S;
  std::unique_ptr<MCCodeEmitter> Emitter;
  std::unique_ptr<MCDisassembler> Disassembler;
  Mnemonics Names;
};

static int encodedOpcode(const Subject &S, unsigned Opcode) {
  return reinterpret_cast<const SIInstrInfo &>(S.Instructions).pseudoToMCOpcode(Opcode);
}

// A character per opcode: '1' if the GPU has it, '0' if it has no encoding there, '-' if the round trip failed.
static Probe AmdgpuSupportProbe("amdgpu-support", [](const Subject &S) -> json::Value {
  RoundTrip Trip(S);
  std::string Answers;
  for (unsigned Number = 0; Number < S.Instructions.getNumOpcodes(); ++Number) {
    int Encoded = encodedOpcode(S, Number);
    if (Encoded < 0)
      Answers += '0';
    else if (S.Instructions.get(Encoded).isPseudo()) // expanded before it is encoded
      Answers += '1';
    else
      Answers += Trip.survives(Encoded) ? '1' : '-';
  }
  return Answers;
});

// Sets Kept[I] for each of Opcodes that survives once Request is applied to the GPU's features.
static void markKept(const Subject &S, const std::string &Request, ArrayRef<unsigned> Opcodes, bool *Kept) {
  Function &Dummy = S.Function.getFunction();
  Dummy.addFnAttr("target-features", Request);
  const TargetSubtargetInfo &Changed = *S.Machine.getSubtargetImpl(Dummy);
  Subject Other{S.Machine, S.Function, Changed, *Changed.getInstrInfo(), *Changed.getRegisterInfo()};
  RoundTrip Trip(Other);
  for (auto [Position, Opcode] : enumerate(Opcodes)) {
    int Encoded = encodedOpcode(Other, Opcode);
    Kept[Position] = Encoded >= 0 && Trip.survives(Encoded);
  }
}

// For each feature, the pseudo-instructions that the GPU loses if the feature is switched. Turned off are those that
// the GPU has beyond its generation's, and turned on those that bring another family's encodings.
static Probe AmdgpuLossesProbe("amdgpu-losses", [](const Subject &S) -> json::Value {
  RoundTrip Trip(S);
  std::vector<unsigned> Opcodes;
  for (unsigned Number = 0; Number < S.Instructions.getNumOpcodes(); ++Number) {
    int Encoded = encodedOpcode(S, Number);
    if (Encoded >= 0 && unsigned(Encoded) != Number && Trip.survives(Encoded))
      Opcodes.push_back(Number);
  }
  const FeatureBitset &Has = S.Subtarget.getFeatureBits();
  const StringRef Generations[] = {"volcanic-islands", "gfx9", "gfx10", "gfx11", "gfx12"};
  FeatureBitset OfGeneration;
  for (const SubtargetFeatureKV &Feature : S.Subtarget.getAllProcessorFeatures())
    if (Has[Feature.Value] && is_contained(Generations, Feature.Key))
      OfGeneration |= Feature.Implies.getAsBitset() | FeatureBitset{Feature.Value};

  // LLVM may crash on a mix of features that no GPU has. A child does the work, and a crash loses the opcodes left.
  auto *Kept = static_cast<bool *>(mmap(nullptr, Opcodes.size(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANON, -1, 0));
  json::Object Losses;
  for (const SubtargetFeatureKV &Feature : S.Subtarget.getAllProcessorFeatures()) {
    StringRef Name = Feature.Key;
    bool IsOn = Has[Feature.Value], IsFamily = Name.starts_with("gfx") && Name.ends_with("-insts");
    if (Name.starts_with("wavefrontsize") || (IsOn ? OfGeneration[Feature.Value] : !IsFamily))
      continue;
    std::fill_n(Kept, Opcodes.size(), false);
    if (fork() == 0) {
      markKept(S, (IsOn ? "-" : "+") + Name.str(), Opcodes, Kept);
      _exit(0);
    }
    wait(nullptr);
    json::Array Lost;
    for (auto [Position, Opcode] : enumerate(Opcodes))
      if (!Kept[Position])
        Lost.push_back(Opcode);
    if (!Lost.empty())
      Losses[Name] = std::move(Lost);
  }
  return Losses;
});

// Per opcode: its mnemonic on this GPU, null if it has no encoding there, or "" if it needs none.
static Probe AmdgpuMnemonicsProbe("amdgpu-mnemonics", [](const Subject &S) -> json::Value {
  Mnemonics Names(S);
  json::Array Answers;
  for (unsigned Number = 0; Number < S.Instructions.getNumOpcodes(); ++Number) {
    int Encoded = encodedOpcode(S, Number);
    if (Encoded < 0)
      Answers.push_back(nullptr);
    else
      Answers.push_back(S.Instructions.get(Encoded).isPseudo() ? "" : Names.of(Encoded));
  }
  return Answers;
});
