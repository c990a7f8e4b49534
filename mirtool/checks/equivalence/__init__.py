"""Checks that a function refines another: in its results, its memory, its effects and what it owes its caller.

A "yes" must be believable, so every difference between the two sides has to be covered by something: by the runs, by
the solver, or by one of the static checks here, each of which can veto `proved` and `tested`.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from mirtool.checks.rules import check_rules
from mirtool.checks.verifier import verify
from mirtool.checks.verifier.common import ToleratedError
from mirtool.checks.verifier.operands import check_immediates
from mirtool.execution.kernel import Launch, is_kernel, launching
from mirtool.ir import Function, Instruction, Property

from .changes import early_overlaps, is_same_code, lost_branch_target, new_claim, unfounded_zeros
from .evidence import NewEntries, redirected_setup, stray_branches
from .frames import layout_fault
from .inputs import Trial, keeping_promises
from .judge import Judge
from .reorder import check_reorder
from .search import KINDS, Search, Verdict, difference
from .surroundings import same_surroundings, unmodelled_difference

if TYPE_CHECKING:
    from mirtool.checks.proof import Prover

DEFAULT_PROOF_SECONDS = 2.0

_BY_SOLVER = Verdict("proved", "by the solver, for every input")
_LARGE_KERNEL = 300  # instructions; single waves take long in one, and do not get where launches did not


__all__ = ["DEFAULT_PROOF_SECONDS", "KINDS", "Verdict", "compare", "shell_command"]


def compare(
    before: Function,
    after: Function,
    seed: int = 0,
    proof_seconds: float = DEFAULT_PROOF_SECONDS,
    launch: Launch | None = None,
) -> Verdict:
    """A reorder needs no run. If it breaks a dependence, the other checks decide, and their verdict names it."""
    if obstacle := _obstacle(before, after):
        return Verdict("unchecked", obstacle)
    if launch:
        launching(before)  # raises unless it is a kernel
    reorder = check_reorder(before, after)
    if reorder and reorder.is_proved and not _malformed(before, after):
        return Verdict("proved", reorder.detail)
    verdict = _compare(before, after, seed, proof_seconds, launch)
    if verdict.kind == "differs" and (copy := check_rules(before).settled_placeholder(before, after)):
        doubt = f"the runs differ, but line {copy.line} of the original puts a value of each lane in a scalar register"
        verdict = Verdict("unchecked", f"{doubt}, which has no meaning until llc has replaced it")
    return reorder.added_to(verdict) if reorder else verdict


def _compare(before: Function, after: Function, seed: int, proof_seconds: float, launch: Launch | None) -> Verdict:
    """The cheap proofs come first, then the runs. The solver gets what those did not refute."""
    veto = _malformed(before, after)
    if is_same_code(before, after) and same_surroundings(before, after):
        return Verdict("unchecked", veto) if veto else Verdict("proved", "the code is the same")
    veto = unmodelled_difference(before, after) or _claimed(before, after) or layout_fault(before, after) or veto
    if not before.blocks:
        return Verdict("unchecked", veto or "the headers differ, and there is no body to run")
    if not veto and proof_seconds and _is_congruent(before, after):
        return Verdict("proved", "by congruence: both sides apply the same operations to the same values")
    if not (veto or launch) and proof_seconds and _agree_lane_by_lane(before, after, proof_seconds):
        return Verdict(
            "proved", "lane by lane: in every lane, both sides compute the same values and have the same effects"
        )
    allocation = _allocation_verdict(before, after)
    if allocation and allocation.kind == "proved":
        return Verdict("unchecked", veto) if veto else allocation
    judge = Judge(before, after)
    alone = partial(_single_verdict, judge, seed, proof_seconds, veto, allocation)
    if not (is_kernel(before) and is_kernel(after)) or (allocation and not launch):
        return alone()
    if not (launch or _needs_workgroup(before)):
        verdict = alone()
        if verdict.kind == "tested":
            return _lucky_verdict(judge, seed) or verdict
        if verdict.kind == "differs" and _may_rely_on_noalias(judge):
            launched, _ = _kernel_verdict(judge, seed, 0, veto, None)
            doubt = f"a single wave differs, but its pointers may overlap in spite of `noalias`: {verdict.detail}"
            return launched if launched.kind == "differs" else Verdict("unchecked", doubt)
        if verdict.kind != "unchecked":
            return verdict
        launched, _ = _kernel_verdict(judge, seed, 0, veto, None)
        is_news = launched.kind != "unchecked" or launched.detail in verdict.detail
        return launched if is_news else replace(verdict, detail=f"{verdict.detail}; {launched.detail}")
    launched, is_final = _kernel_verdict(judge, seed, proof_seconds, veto, launch)
    if allocation and launched.kind != "differs":
        return allocation
    if is_final:
        return launched
    verdict = alone()
    return launched if verdict.kind == "unchecked" and not veto else verdict


def _agree_lane_by_lane(before: Function, after: Function, seconds: float) -> bool:
    if not before.machine.wave_size:
        return False
    from mirtool.checks.lanewise import NoProofError, prove_lane_by_lane

    try:
        prove_lane_by_lane(before, after, seconds)
    except NoProofError:
        return False
    return check_rules(before).order_objection(before, after) is None


def _may_rely_on_noalias(judge: Judge) -> bool:
    declared = judge.before.ir.module.signature(judge.before.name)
    has_promise = declared is not None and any("noalias" in each.attributes for each in declared.parameters)
    return has_promise and any(inst.info.may_load or inst.info.may_store for inst in (*judge.removed, *judge.added))


def _lucky_verdict(judge: Judge, seed: int) -> Verdict | None:
    """The pointers that a single wave loads from a kernel's arguments overlap only by chance."""
    from .kernels import KernelCheck

    check = KernelCheck(judge, seed)
    verdict = check.search()
    return verdict if check.luck or verdict.kind == "differs" else None


def _needs_workgroup(kernel: Function) -> bool:
    opcodes = check_rules(kernel).group_opcodes
    return any(inst.opcode.startswith(opcodes) for inst in kernel.instructions())


def _kernel_verdict(
    judge: Judge, seed: int, proof_seconds: float, veto: str | None, launch: Launch | None
) -> tuple[Verdict, bool]:
    """With whether single waves have nothing to add."""
    from .kernels import KernelCheck

    check = KernelCheck(judge, seed)
    verdict = check.on(launch) if launch else check.search()
    if verdict.kind == "differs":
        return verdict, True
    if objection := check_rules(judge.before).order_objection(judge.before, judge.after):
        return Verdict("unchecked", objection.reason), not objection.is_certain
    is_large = sum(1 for _ in judge.before.instructions()) > _LARGE_KERNEL
    is_final = verdict.kind == "tested" or bool(check.doubt or launch) or (check.is_only_untried and is_large)
    if veto:
        return Verdict("unchecked", veto), is_final
    if proof_seconds and not is_large and (verdict.kind == "tested" or (is_final and check.is_only_untried)):
        verdict = _ask_solver(judge, _prover(judge, proof_seconds)) or verdict
    return verdict, is_final


def _single_verdict(
    judge: Judge, seed: int, proof_seconds: float, veto: str | None, allocation: Verdict | None
) -> Verdict:
    """From runs of one thread or one wave."""
    before, after = judge.before, judge.after
    prover = _prover(judge, proof_seconds)
    needs_runs = veto or allocation or NewEntries(before, after).untaken
    if (
        prover
        and not needs_runs
        and prover.is_proved_quickly
        and not check_rules(before).order_objection(before, after)
    ):
        return _BY_SOLVER
    search = Search(judge, seed)
    verdict = search.run()
    if verdict.kind == "differs":
        return replace(verdict, detail=f"{verdict.detail}; {allocation.detail}") if allocation else verdict
    if allocation:
        return allocation
    if timing := _timing_verdict(before, after, search):
        return timing
    if not search.has_untaken_entries():
        verdict = _ask_solver(judge, prover) or verdict
    if verdict.kind in ("tested", "unchecked"):
        verdict = search.dig() or verdict
    if veto and verdict.kind == "unchecked":
        verdict = _encoding_verdict(judge, search) or verdict
    return Verdict("unchecked", veto) if veto and verdict.kind != "differs" else verdict


def _obstacle(before: Function, after: Function) -> str | None:
    if bool(before.blocks) != bool(after.blocks):
        return "one side has no body"
    if (before.machine.arch, before.machine.wave_size) != (after.machine.arch, after.machine.wave_size):
        return "the two sides are for different targets"
    if derived := check_rules(before).derived_registers:
        code = (inst for side in (before, after) for inst in side.instructions())
        found = next((reg.name for inst in code for reg in inst.uses if reg.name in derived), None)
        if found and not is_same_code(before, after):
            return f"the code reads {found}, and mirtool does not model how its value changes"
    return None


def _malformed(before: Function, after: Function) -> str | None:
    """A wrong kill flag or live-in list changes no run, but misleads llc."""
    if (stray := stray_branches(after)) and not stray_branches(before):
        return f"line {stray[0].line} of the new function is malformed: it branches to a block that is no successor"
    problems = verify(after)
    known = {problem.message for problem in verify(before)} if problems else set()
    new = [problem for problem in problems if problem.message not in known]
    return (
        f"line {new[0].line} of the new function is malformed: {new[0].message}" if len(problems) > len(known) else None
    )


def _claimed(before: Function, after: Function) -> str | None:
    if setup := redirected_setup(before, after):
        return f"{setup.opcode} on line {setup.line} names another block, and no run follows it there"
    if (overlaps := early_overlaps(after)) and len(overlaps) > len(early_overlaps(before)):
        return f"line {overlaps[0].line} writes a result early, into a register that it has yet to read"
    if mark := lost_branch_target(before, after):
        return f"the original's {mark.opcode} on line {mark.line} no longer starts a block, and a branch may need it"
    if widening := unfounded_zeros(before, after):
        return f"SUBREG_TO_REG on line {widening.line} says that the upper bits are zero, but nothing clears them now"
    found = new_claim(before, after)
    return found and f"line {found[0].line} tells llc something that the original did not: {found[1]}"


def _is_congruent(before: Function, after: Function) -> bool:
    from mirtool.checks.congruence import NoProofError, check_congruence

    try:
        check_congruence(before, after)
    except NoProofError:
        return False
    return True


def _allocation_verdict(before: Function, after: Function) -> Verdict | None:
    """None unless `after` allocates the same instructions."""
    if before.has(Property.NO_VIRTUAL_REGISTERS) or after.registers.names():
        return None
    from mirtool.checks.allocation import NotComparableError, WrongAllocationError, check_allocation

    try:
        check_allocation(before, after)
    except NotComparableError:
        return None
    except WrongAllocationError as fault:
        return Verdict("differs", f"the allocation is wrong: {fault}")
    return Verdict("proved", "by the allocation checker: every use reads the value that it read before")


def _timing_verdict(before: Function, after: Function, search: Search) -> Verdict | None:
    """A missing wait is a difference once some input is known to get there."""
    found = check_rules(before).order_objection(before, after)
    if found is None:
        return None
    trial = search.trial_reaching(found.inst) if found.is_certain and found.inst else None
    return Verdict("differs", found.reason, trial.spelt_inputs()) if trial else Verdict("unchecked", found.reason)


def _encoding_verdict(judge: Judge, search: Search) -> Verdict | None:
    """To run an instruction that the machine does not have is undefined behaviour: llc emits another in its place."""
    if any(not isinstance(fault, ToleratedError) for fault in check_immediates(judge.before)):
        return None
    faults = {fault.line: fault for fault in check_immediates(judge.after) if not isinstance(fault, ToleratedError)}
    for inst in judge.added:
        if inst.line and inst.line in faults and (trial := search.arrivals.get(inst)):
            detail = f"it runs line {inst.line}, which has no encoding: {faults[inst.line].message}"
            return Verdict("differs", detail, trial.spelt_inputs())
    return None


def _prover(judge: Judge, seconds: float) -> Prover | None:
    if not seconds or any(map(_is_beyond_proof, judge.added)):
        return None
    from mirtool.checks.proof import Prover

    return Prover(judge.before, judge.after, seconds)


def _ask_solver(judge: Judge, prover: Prover | None) -> Verdict | None:
    if prover is None:
        return None
    result = prover.finish()
    if result.proved:
        return _BY_SOLVER
    if result.counterexample is not None:
        trial = keeping_promises(judge.before, Trial(result.counterexample))
        finding = judge.examine(trial)
        if finding.differences:
            return difference(judge, trial, finding)
    return None


def _is_beyond_proof(changed: Instruction) -> bool:
    return changed.opcode.startswith("LIFETIME_")


# Spells the command that shows a difference.


def shell_command(words: Iterable[str]) -> str:
    """One printable line, which a shell takes apart into exactly these words."""
    return " ".join(shlex.quote(word) if word.isprintable() else _escaped(word) for word in words)


def _escaped(word: str) -> str:
    data = word.encode(errors="surrogateescape")
    spelt = (chr(byte) if 0x20 <= byte < 0x7F and byte not in b"\\'" else f"\\{byte:03o}" for byte in data)
    return f"$'{''.join(spelt)}'"
