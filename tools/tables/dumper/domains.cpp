// x86's execution domains: what each opcode becomes in each of them.
#include "probe.h"

#include "llvm/CodeGen/MachineInstrBuilder.h"

// An instance with low registers, all different unless tied or `Alike`. Every immediate is `Immediate`.
static MachineInstr &domainSample(const Subject &S, MachineBasicBlock &Block, const MCInstrDesc &Desc, bool Alike,
                                  unsigned Immediate) {
  MachineInstrBuilder Sample = BuildMI(Block, Block.end(), DebugLoc(), Desc);
  for (unsigned Position = 0; Position < Desc.getNumOperands(); ++Position) {
    const TargetRegisterClass *Class = S.Instructions.getRegClass(Desc, Position);
    int Tie = Desc.getOperandConstraint(Position, MCOI::TIED_TO);
    unsigned Member = Alike ? 0 : Tie < 0 ? Position : Tie;
    if (Class)
      Sample.addReg(Class->getRegister(Member % Class->getNumRegs()), getDefRegState(Position < Desc.getNumDefs()));
    else
      Sample.addImm(Immediate);
  }
  return *Sample.getInstr();
}

// For the single, double and integer domains: null, or the opcode and the last operand if that is an immediate.
static json::Array domainForms(const Subject &S, MachineBasicBlock &Block, const MCInstrDesc &Desc, bool Alike,
                               unsigned Immediate) {
  json::Array Forms;
  for (unsigned Domain = 1; Domain <= 3; ++Domain) {
    MachineInstr &Sample = domainSample(S, Block, Desc, Alike, Immediate);
    if (S.Instructions.getExecutionDomain(Sample).second >> Domain & 1) {
      S.Instructions.setExecutionDomain(Sample, Domain);
      const MachineOperand &Last = Sample.getOperand(Desc.getNumOperands() - 1);
      Forms.push_back(json::Array{S.Instructions.getName(Sample.getOpcode()), Last.isImm() ? Last.getImm() : 0});
    } else {
      Forms.push_back(nullptr);
    }
    Sample.eraseFromParent();
  }
  return Forms;
}

static Probe DomainsProbe("domains", [](const Subject &S) -> json::Value {
  const unsigned DomainShift = 27, EncodingShift = 29, Legacy = 0; // the generator checks them against witnesses
  // Legacy, VEX, XOP and EVEX. LLVM crashes on a legacy blend if it has AVX2, and offers forms that the CPU lacks for
  // an encoding that it lacks.
  const char *EncodingFeatures[] = {"+avx", "+avx", "+xop", "+avx512f"};
  MachineBasicBlock &Block = *S.Function.CreateMachineBasicBlock();
  S.Function.push_back(&Block);
  json::Object Opcodes;
  for (unsigned Number = 0; Number < S.Instructions.getNumOpcodes(); ++Number) {
    const MCInstrDesc &Desc = S.Instructions.get(Number);
    if (!(Desc.TSFlags >> DomainShift & 3) || !Desc.getNumOperands())
      continue;
    unsigned Encoding = Desc.TSFlags >> EncodingShift & 3;
    if (S.Subtarget.checkFeatures(EncodingFeatures[Encoding]) == (Encoding == Legacy))
      continue;
    MachineInstr &Sample = domainSample(S, Block, Desc, /*Alike=*/true, 0);
    auto [Domain, Choices] = S.Instructions.getExecutionDomain(Sample);
    unsigned Immediates = Sample.getOperand(Desc.getNumOperands() - 1).isImm() ? 256 : 1;
    Sample.eraseFromParent();
    if (Domain && !Choices)
      continue;
    json::Array Forms;
    for (unsigned Immediate = 0; Immediate < Immediates; ++Immediate)
      Forms.push_back(domainForms(S, Block, Desc, /*Alike=*/false, Immediate));
    Opcodes[S.Instructions.getName(Number)] = json::Object{
        {"neutral", !Domain}, {"forms", std::move(Forms)}, {"alike", domainForms(S, Block, Desc, /*Alike=*/true, 0)}};
  }
  return Opcodes;
});
