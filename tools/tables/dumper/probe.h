// A probe asks LLVM about one subtarget and answers in JSON. To add one, define a function and a static Probe.
#pragma once

#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/CodeGen/TargetRegisterInfo.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include "llvm/Support/JSON.h"
#include "llvm/Target/TargetMachine.h"

#include <map>

using namespace llvm;

// An empty function, and the subtarget that compiles it.
struct Subject {
  const TargetMachine &Machine;
  MachineFunction &Function;
  const TargetSubtargetInfo &Subtarget;
  const TargetInstrInfo &Instructions;
  const TargetRegisterInfo &Registers;
};

struct Probe {
  using Run = json::Value (*)(const Subject &);

  Probe(const char *Name, Run Function) { all()[Name] = Function; }

  static std::map<std::string, Run> &all() {
    static std::map<std::string, Run> Probes;
    return Probes;
  }
};
