// What a register allocator needs: reserved registers, and the instructions that spill and reload each class.
#include "probe.h"

#include "llvm/CodeGen/MachineFrameInfo.h"
#include "llvm/CodeGen/MachineRegisterInfo.h"

#include <sys/wait.h>
#include <unistd.h>

static json::Array reservedNow(const Subject &S) {
  BitVector Reserved = S.Registers.getReservedRegs(S.Function);
  json::Array Numbers;
  for (unsigned Number : Reserved.set_bits())
    Numbers.push_back(Number);
  return Numbers;
}

static Probe ReservedProbe("reserved", [](const Subject &S) -> json::Value {
  MachineFrameInfo &Frame = S.Function.getFrameInfo();
  Function &Source = S.Function.getFunction();
  Frame.setMaxCallFrameSize(0);
  json::Object Cases{{"plain", reservedNow(S)}};
  if (!S.Machine.getTargetFeatureString().empty())
    return Cases; // some features exclude a case
  Source.setCallingConv(CallingConv::GRAAL);
  Cases["graalcc"] = reservedNow(S);
  Source.setCallingConv(CallingConv::C);
  Source.addFnAttr(Attribute::SpeculativeLoadHardening);
  Cases["speculative_load_hardening"] = reservedNow(S);
  Source.removeFnAttr(Attribute::SpeculativeLoadHardening);
  Frame.CreateVariableSizedObject(Align(1), nullptr);
  Cases["frame-pointer"] = reservedNow(S);
  Frame.CreateStackObject(8, Align(128), false);
  Cases["base-pointer"] = reservedNow(S);
  return Cases;
});

// Null unless the access is one instruction. A fixed slot stands for one that the frame cannot align.
static json::Value slotAccess(const Subject &S, const TargetRegisterClass *Class, bool Stores, bool Aligned) {
  MachineFrameInfo &Frame = S.Function.getFrameInfo();
  MachineBasicBlock *Block = S.Function.CreateMachineBasicBlock();
  S.Function.push_back(Block);
  unsigned Size = S.Registers.getSpillSize(*Class);
  int Slot = Aligned ? Frame.CreateSpillStackObject(Size, S.Registers.getSpillAlign(*Class))
                     : Frame.CreateFixedSpillStackObject(Size, 0);
  Register Value = S.Function.getRegInfo().createVirtualRegister(Class);
  if (Stores)
    S.Instructions.storeRegToStackSlot(*Block, Block->end(), Value, false, Slot, Class, Register());
  else
    S.Instructions.loadRegFromStackSlot(*Block, Block->end(), Value, Slot, Class, Register());
  if (Block->size() != 1)
    return nullptr;
  const MachineInstr &Access = Block->front();
  json::Array Operands, Classes;
  for (const MachineOperand &Operand : Access.explicit_operands()) {
    if (Operand.isFI())
      Operands.push_back("slot");
    else if (Operand.isImm())
      Operands.push_back(Operand.getImm());
    else if (Operand.isReg() && !Operand.getReg())
      Operands.push_back("$noreg");
    else if (Operand.isReg() && Operand.getReg() == Value) {
      const TargetRegisterClass *Wanted = S.Instructions.getRegClass(Access.getDesc(), Operand.getOperandNo());
      if (!Wanted)
        return nullptr;
      Classes.push_back(Wanted->getID());
      Operands.push_back(Operand.getSubReg() ? S.Registers.getSubRegIndexName(Operand.getSubReg()) : "value");
    } else
      return nullptr;
  }
  unsigned Stack = Frame.getStackID(Slot);
  return json::Object{{"opcode", S.Instructions.getName(Access.getOpcode())},
                      {"operands", std::move(Operands)},
                      {"classes", std::move(Classes)},
                      {"scalable", Access.hasOneMemOperand() && Access.memoperands()[0]->getSize().isScalable()},
                      {"stack", Stack == TargetStackID::ScalableVector            ? "scalable-vector"
                                : Stack == TargetStackID::ScalablePredicateVector ? "scalable-predicate-vector"
                                                                                  : "default"}};
}

// LLVM may crash on a class that it cannot spill, so a child process asks.
static json::Value slotAccesses(const Subject &S, const TargetRegisterClass *Class) {
  int Pipe[2];
  if (pipe(Pipe) != 0)
    report_fatal_error("no pipe");
  if (fork() == 0) {
    alarm(5);
    json::Array Accesses;
    for (bool Aligned : {true, false})
      for (bool Stores : {true, false})
        Accesses.push_back(slotAccess(S, Class, Stores, Aligned));
    raw_fd_ostream(Pipe[1], true) << json::Value(std::move(Accesses));
    _exit(0);
  }
  close(Pipe[1]);
  std::string Answer;
  char Buffer[4096];
  for (ssize_t Count; (Count = read(Pipe[0], Buffer, sizeof Buffer)) > 0;)
    Answer.append(Buffer, Count);
  close(Pipe[0]);
  wait(nullptr);
  return Answer.empty() ? json::Value(nullptr) : cantFail(json::parse(Answer));
}

// By class: the store and the load for an aligned slot, then for any slot.
static Probe SpillsProbe("spills", [](const Subject &S) -> json::Value {
  json::Array All;
  for (const TargetRegisterClass *Class : S.Registers.regclasses())
    All.push_back(Class->isAllocatable() ? slotAccesses(S, Class) : nullptr);
  return All;
});
