// Opcodes, in LLVM's order.
#include "probe.h"

static json::Array flagNames(const MCInstrDesc &Desc) {
  const std::pair<const char *, bool> Flags[] = {
      {"is_variadic", Desc.isVariadic()},
      {"is_pseudo", Desc.isPseudo()},
      {"is_meta", Desc.isMetaInstruction()},
      {"is_generic", Desc.isPreISelOpcode()},
      {"is_terminator", Desc.isTerminator()},
      {"is_branch", Desc.isBranch()},
      {"is_indirect_branch", Desc.isIndirectBranch()},
      {"is_barrier", Desc.isBarrier()},
      {"is_return", Desc.isReturn()},
      {"is_call", Desc.isCall()},
      {"is_compare", Desc.isCompare()},
      {"is_move_immediate", Desc.isMoveImmediate()},
      {"is_move_register", Desc.isMoveReg()},
      {"is_select", Desc.isSelect()},
      {"is_commutable", Desc.isCommutable()},
      {"is_convertible_to_three_address", Desc.isConvertibleTo3Addr()},
      {"is_rematerializable", Desc.isRematerializable()},
      {"is_cheap_as_move", Desc.isAsCheapAsAMove()},
      {"is_convergent", Desc.isConvergent()},
      {"is_not_duplicable", Desc.isNotDuplicable()},
      {"is_predicable", Desc.isPredicable()},
      {"may_load", Desc.mayLoad()},
      {"may_store", Desc.mayStore()},
      {"may_raise_fp_exception", Desc.mayRaiseFPException()},
      {"has_side_effects", Desc.hasUnmodeledSideEffects()},
      {"variadic_operands_are_defs", Desc.variadicOpsAreDefs()},
  };
  json::Array Names;
  for (auto [Name, IsSet] : Flags)
    if (IsSet)
      Names.push_back(Name);
  return Names;
}

static json::Array operandFacts(const MCInstrDesc &Desc, unsigned Position) {
  const MCOperandInfo &Info = Desc.operands()[Position];
  return json::Array{Info.OperandType, Desc.getOperandConstraint(Position, MCOI::TIED_TO),
                     Desc.getOperandConstraint(Position, MCOI::EARLY_CLOBBER) != -1, Info.isPredicate(),
                     Info.isOptionalDef()};
}

static Probe OpcodesProbe("opcodes", [](const Subject &S) -> json::Value {
  json::Array Opcodes;
  for (unsigned Number = 0; Number < S.Instructions.getNumOpcodes(); ++Number) {
    const MCInstrDesc &Desc = S.Instructions.get(Number);
    json::Array Operands;
    for (unsigned Position = 0; Position < Desc.getNumOperands(); ++Position)
      Operands.push_back(operandFacts(Desc, Position));
    Opcodes.push_back(json::Object{{"name", S.Instructions.getName(Number)},
                                   {"is_shared", !isTargetSpecificOpcode(Number)},
                                   {"def_count", Desc.getNumDefs()},
                                   {"size", Desc.getSize()},
                                   {"uses", json::Array(Desc.implicit_uses())},
                                   {"defs", json::Array(Desc.implicit_defs())},
                                   {"flags", flagNames(Desc)},
                                   {"target_flags", Desc.TSFlags},
                                   {"operands", std::move(Operands)}});
  }
  return Opcodes;
});

// The number of each operand's register class, or -1. It depends on the hardware mode.
static Probe OperandClassesProbe("operand-classes", [](const Subject &S) -> json::Value {
  json::Array Opcodes;
  for (unsigned Number = 0; Number < S.Instructions.getNumOpcodes(); ++Number) {
    const MCInstrDesc &Desc = S.Instructions.get(Number);
    json::Array Classes;
    for (unsigned Position = 0; Position < Desc.getNumOperands(); ++Position) {
      const TargetRegisterClass *Class = S.Instructions.getRegClass(Desc, Position);
      Classes.push_back(Class ? int(Class->getID()) : -1);
    }
    Opcodes.push_back(std::move(Classes));
  }
  return Opcodes;
});
