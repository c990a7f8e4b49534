// Which other source can take the place of a tied one, and what that does to the opcode and the immediate.
#include "probe.h"

#include "llvm/CodeGen/MachineInstrBuilder.h"
#include "llvm/CodeGen/MachineRegisterInfo.h"

namespace commuting {

static bool isSelector(const MCOperandInfo &Info) {
  return Info.RegClass < 0 && Info.OperandType != MCOI::OPERAND_MEMORY;
}

// An instruction with a different virtual register in each place, and `Value` as its immediate.
static MachineInstr *sample(const Subject &S, MachineBasicBlock &Block, const MCInstrDesc &Desc, int64_t Value) {
  MachineInstrBuilder Made = BuildMI(Block, Block.end(), DebugLoc(), Desc);
  for (unsigned Position = 0; Position < Desc.getNumOperands(); ++Position) {
    if (const TargetRegisterClass *Class = S.Instructions.getRegClass(Desc, Position)) {
      Register Fresh = S.Function.getRegInfo().createVirtualRegister(S.Registers.getAllocatableClass(Class));
      Position < Desc.getNumDefs() ? Made.addDef(Fresh) : Made.addUse(Fresh);
    } else {
      Made.addImm(isSelector(Desc.operands()[Position]) ? Value : 1);
    }
  }
  return Made;
}

// [opcode, immediate] if LLVM exchanges the two operands and changes nothing else; null otherwise.
static json::Value exchange(const Subject &S, MachineInstr &Inst, unsigned Tied, unsigned Other, int Selector) {
  SmallVector<MachineOperand> Expected(Inst.operands());
  std::swap(Expected[Tied], Expected[Other]);
  if (!S.Instructions.findCommutedOpIndices(Inst, Tied, Other) ||
      !S.Instructions.commuteInstruction(Inst, false, Tied, Other) || Inst.getNumOperands() != Expected.size())
    return nullptr;
  for (int Position = 0; Position < int(Expected.size()); ++Position)
    if (Position != Selector && !Inst.getOperand(Position).isIdenticalTo(Expected[Position]))
      return nullptr;
  return json::Array{S.Instructions.getName(Inst.getOpcode()), Selector < 0 ? 0 : Inst.getOperand(Selector).getImm()};
}

// One outcome for each value of the immediate: a byte, or a condition code where the type is the target's own.
static json::Array outcomes(const Subject &S, MachineBasicBlock &Block, const MCInstrDesc &Desc, unsigned Tied,
                            unsigned Other, int Selector) {
  int Count = Selector < 0 ? 1 : Desc.operands()[Selector].OperandType >= MCOI::OPERAND_FIRST_TARGET ? 16 : 256;
  json::Array Found;
  for (int Value = 0; Value < Count; ++Value) {
    MachineInstr *Inst = sample(S, Block, Desc, Value);
    Found.push_back(exchange(S, *Inst, Tied, Other, Selector));
    Inst->eraseFromParent();
  }
  return Found;
}

static Probe CommutesProbe("commutes", [](const Subject &S) -> json::Value {
  MachineBasicBlock *Block = S.Function.CreateMachineBasicBlock();
  S.Function.push_back(Block);
  json::Array Commutes;
  for (unsigned Number = 0; Number < S.Instructions.getNumOpcodes(); ++Number) {
    const MCInstrDesc &Desc = S.Instructions.get(Number);
    ArrayRef<MCOperandInfo> Operands = Desc.operands();
    const unsigned Tied = 1;
    if (!Desc.isCommutable() || Desc.getNumDefs() != 1 || Desc.getOperandConstraint(Tied, MCOI::TIED_TO) != 0 ||
        count_if(Operands, isSelector) > 1)
      continue;
    int Selector = any_of(Operands, isSelector) ? find_if(Operands, isSelector) - Operands.begin() : -1;
    for (unsigned Other = Tied + 1; Other < Operands.size(); ++Other)
      if (Operands[Other].OperandType == MCOI::OPERAND_REGISTER && Operands[Other].RegClass == Operands[Tied].RegClass)
        Commutes.push_back(json::Object{{"name", S.Instructions.getName(Number)},
                                        {"other", Other},
                                        {"immediate", Selector},
                                        {"outcomes", outcomes(S, *Block, Desc, Tied, Other, Selector)}});
  }
  return Commutes;
});

} // namespace commuting
