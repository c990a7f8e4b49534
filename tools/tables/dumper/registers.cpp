// Registers, sub-register indices, classes and banks. All are referred to by LLVM's numbers.
#include "probe.h"

#include "llvm/CodeGen/MachineFrameInfo.h"
#include "llvm/CodeGen/RegisterBank.h"
#include "llvm/CodeGen/RegisterBankInfo.h"
#include "llvm/CodeGen/TargetLowering.h"

#include <set>

static json::Array setBits(const uint32_t *Words, unsigned Count) {
  json::Array Numbers;
  for (unsigned Bit = 0; Bit < Count; ++Bit)
    if (Words[Bit / 32] >> (Bit % 32) & 1)
      Numbers.push_back(Bit);
  return Numbers;
}

static json::Array physicalRegisters(const TargetRegisterInfo &Registers) {
  json::Array All;
  for (unsigned Number = 0; Number < Registers.getNumRegs(); ++Number) {
    json::Array Units, Parts;
    if (Number != 0) {
      for (MCRegUnit Unit : Registers.regunits(Number))
        Units.push_back(static_cast<unsigned>(Unit));
      for (MCSubRegIndexIterator Part(Number, &Registers); Part.isValid(); ++Part)
        Parts.push_back(json::Array{Part.getSubRegIndex(), Part.getSubReg().id()});
    }
    std::string Name;
    raw_string_ostream(Name) << printReg(Number, &Registers);
    All.push_back(json::Object{{"name", Name},
                               {"units", std::move(Units)},
                               {"parts", std::move(Parts)},
                               {"is_constant", Number != 0 && Registers.isConstantPhysReg(Number)}});
  }
  return All;
}

// LLVM answers nonsense for a pair of indices that no register has, so ask only about those that occur.
static json::Array compositions(const TargetRegisterInfo &Registers) {
  std::set<std::vector<unsigned>> Shapes;
  std::set<std::pair<unsigned, unsigned>> Pairs;
  for (unsigned Number = 1; Number < Registers.getNumRegs(); ++Number) {
    std::vector<unsigned> Shape;
    for (MCSubRegIndexIterator Part(Number, &Registers); Part.isValid(); ++Part)
      Shape.push_back(Part.getSubRegIndex());
    if (!Shapes.insert(Shape).second)
      continue;
    for (MCSubRegIndexIterator Outer(Number, &Registers); Outer.isValid(); ++Outer)
      for (MCSubRegIndexIterator Inner(Outer.getSubReg(), &Registers); Inner.isValid(); ++Inner)
        Pairs.insert({Outer.getSubRegIndex(), Inner.getSubRegIndex()});
  }
  json::Array All;
  for (auto [Outer, Inner] : Pairs)
    All.push_back(json::Array{Outer, Inner, Registers.composeSubRegIndices(Outer, Inner)});
  return All;
}

static json::Object registerClass(const Subject &S, const TargetRegisterClass *Class) {
  const TargetRegisterInfo &Registers = S.Registers;
  json::Array WithPart, Wholes;
  for (unsigned Index = 1; Index < Registers.getNumSubRegIndices(); ++Index) {
    if (const TargetRegisterClass *Subclass = Registers.getSubClassWithSubReg(Class, Index))
      WithPart.push_back(json::Array{Index, Subclass->getID()});
  }
  for (SuperRegClassIterator Whole(Class, &Registers); Whole.isValid(); ++Whole)
    Wholes.push_back(json::Array{Whole.getSubReg(), setBits(Whole.getMask(), Registers.getNumRegClasses())});
  const TargetRegisterClass *Allocatable = Registers.getAllocatableClass(Class);
  return json::Object{{"name", StringRef(Registers.getRegClassName(Class)).lower()},
                      {"allocatable", Class->isAllocatable()},
                      {"allocatable_class", Allocatable ? int(Allocatable->getID()) : -1},
                      {"target_flags", Class->TSFlags},
                      {"lane_mask", Class->getLaneMask().getAsInteger()},
                      {"members", json::Array(Class->getRegisters())},
                      {"order", json::Array(Class->getRawAllocationOrder(S.Function))},
                      {"subclasses", setBits(Class->getSubClassMask(), Registers.getNumRegClasses())},
                      {"with_part", std::move(WithPart)},
                      {"wholes", std::move(Wholes)}};
}

static json::Object banks(const Subject &S) {
  json::Object All;
  const RegisterBankInfo *Info = S.Subtarget.getRegBankInfo();
  for (unsigned Number = 0; Info && Number < Info->getNumRegBanks(); ++Number) {
    const RegisterBank &Bank = Info->getRegBank(Number);
    json::Array Covered;
    for (const TargetRegisterClass *Class : S.Registers.regclasses())
      if (Bank.covers(*Class))
        Covered.push_back(Class->getID());
    All[StringRef(Bank.getName()).lower()] = std::move(Covered);
  }
  return All;
}

// A frame of varying size forces one.
static unsigned framePointer(const Subject &S) {
  S.Function.getFrameInfo().CreateVariableSizedObject(Align(1), nullptr);
  return S.Registers.getFrameRegister(S.Function).id();
}

static Probe RegistersProbe("registers", [](const Subject &S) -> json::Value {
  const TargetRegisterInfo &Registers = S.Registers;
  json::Array IndexNames{""}, Classes, CalleeSaved;
  for (unsigned Index = 1; Index < Registers.getNumSubRegIndices(); ++Index)
    IndexNames.push_back(Registers.getSubRegIndexName(Index));
  for (const TargetRegisterClass *Class : Registers.regclasses())
    Classes.push_back(registerClass(S, Class));
  for (const MCPhysReg *Saved = Registers.getCalleeSavedRegs(&S.Function); *Saved; ++Saved)
    CalleeSaved.push_back(*Saved);
  json::Object Masks;
  for (auto [Name, Mask] : zip(Registers.getRegMaskNames(), Registers.getRegMasks()))
    Masks[StringRef(Name).lower()] = setBits(Mask, Registers.getNumRegs());
  return json::Object{{"registers", physicalRegisters(Registers)},
                      {"index_names", std::move(IndexNames)},
                      {"compositions", compositions(Registers)},
                      {"classes", std::move(Classes)},
                      {"banks", banks(S)},
                      {"masks", std::move(Masks)},
                      {"callee_saved", std::move(CalleeSaved)},
                      {"stack_pointer", S.Subtarget.getTargetLowering()->getStackPointerRegisterToSaveRestore().id()},
                      {"frame_pointer", framePointer(S)}};
});

// A class aligned to less than a byte has the logarithm of zero for its alignment.
static uint64_t spillAlignment(const TargetRegisterInfo &Registers, const TargetRegisterClass &Class) {
  Align Alignment = Registers.getSpillAlign(Class);
  return Log2(Alignment) < 64 ? Alignment.value() : 1;
}

// What depends on the hardware mode.
static Probe SizesProbe("sizes", [](const Subject &S) -> json::Value {
  const TargetRegisterInfo &Registers = S.Registers;
  json::Array Classes, Indices{nullptr};
  for (const TargetRegisterClass *Class : Registers.regclasses())
    Classes.push_back(json::Array{Registers.getRegSizeInBits(*Class).getKnownMinValue(), Registers.getSpillSize(*Class),
                                  spillAlignment(Registers, *Class)});
  for (unsigned Index = 1; Index < Registers.getNumSubRegIndices(); ++Index)
    Indices.push_back(json::Array{int16_t(Registers.getSubRegIdxOffset(Index)), int16_t(Registers.getSubRegIdxSize(Index)),
                                  Registers.getSubRegIndexLaneMask(Index).getAsInteger()});
  return json::Object{{"classes", std::move(Classes)}, {"indices", std::move(Indices)}};
});
