"""Runs the legalizer with a test's own rules, on cases in the notation of `combine_support`."""

from combine_support import TARGET, assert_refines, program
from support import target_flags

from mirtool.passes.legalize.driver import Driver
from mirtool.pipeline.files import select_tasks
from mirtool.syntax import print_function, read_function, read_module
from mirtool.transform.base import Log
from mirtool.transform.policy import Action, Policy, Step, accept, query_of


class _Lenient(Policy):
    """What the rules do not answer is legal."""

    def decide(self, query):
        return super().decide(query) or accept(query)


def policy_of(rules):
    """From `{"G_ADD G_SUB": clause or [clauses]}`. All else is legal."""
    policy = _Lenient()
    for opcodes, clauses in rules.items():
        policy.on(*opcodes.split())(*(clauses if isinstance(clauses, list | tuple) else [clauses]))
    return policy


def step(action, type=None, index=0):
    """A clause that asks for one step until the type at `index` is `type`."""
    return lambda query: None if query.types[index] == type else Step(action, index, type)


def legalized(text, policy, **target):
    """The text of the function afterwards, all of which is legal. `policy` is a `Policy`, or rules for `policy_of`."""
    policy = policy_of(policy) if isinstance(policy, dict) else policy
    function = read_function(*select_tasks(read_module(text), target_flags(**(target or TARGET)))[0])
    Driver(function, policy, Log()).run()
    after = print_function(function)
    for inst in function.instructions():
        if inst.info.is_generic:
            found = policy.decide(query_of(function, inst))
            assert found and found.action in (Action.LEGAL, Action.CUSTOM), f"{inst.opcode} is not legal\n{after}"
    return after


def assert_legalizes(code, policy, type="s8", proved=True):
    """The case changes, becomes legal and refines the original. With `proved` off, a test by `equiv` is enough.

    Returns the new text. The inputs are made by a `G_LSHR` of the case's type, to which the rules apply too.
    """
    before = program(code, type)
    after = legalized(before, policy)
    assert after != before, "nothing was legalized"
    assert_refines(before, after, ("proved",) if proved else ("proved", "tested"))
    return after
