// Usage: dumper PROBE TRIPLE CPU FEATURES
#include "probe.h"

#include "llvm/CodeGen/MachineModuleInfo.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"

#define INITIALIZE(Name)                                                                                               \
  LLVMInitialize##Name##TargetInfo();                                                                                  \
  LLVMInitialize##Name##Target();                                                                                      \
  LLVMInitialize##Name##TargetMC()

int main(int Count, char **Arguments) {
  if (Count != 5 || !Probe::all().count(Arguments[1])) {
    errs() << "usage: dumper PROBE TRIPLE CPU FEATURES\n";
    return 2;
  }
  INITIALIZE_BACK_ENDS; // dumper.py defines it
  LLVMInitializeAMDGPUDisassembler();

  Triple TargetTriple(Arguments[2]);
  std::string Error;
  const Target *BackEnd = TargetRegistry::lookupTarget(TargetTriple, Error);
  if (!BackEnd) {
    errs() << Error << "\n";
    return 2;
  }
  TargetMachine *Machine = BackEnd->createTargetMachine(TargetTriple, Arguments[3], Arguments[4], {}, std::nullopt);

  LLVMContext Context;
  Module Empty("probe", Context);
  Empty.setDataLayout(Machine->createDataLayout());
  auto *Signature = FunctionType::get(Type::getVoidTy(Context), false);
  Function *Dummy = Function::Create(Signature, Function::ExternalLinkage, "probe", Empty);
  MachineModuleInfo ModuleInfo(Machine);
  MachineFunction &Body = ModuleInfo.getOrCreateMachineFunction(*Dummy);
  const TargetSubtargetInfo &Subtarget = Body.getSubtarget();

  Subject Probed{*Machine, Body, Subtarget, *Subtarget.getInstrInfo(), *Subtarget.getRegisterInfo()};
  outs() << Probe::all()[Arguments[1]](Probed) << "\n";
}
