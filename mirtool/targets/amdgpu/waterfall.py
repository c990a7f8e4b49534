"""The loop that runs code once for each value that the lanes hold in an operand which must be scalar.

Each round serves the lanes that share the first waiting lane's value, and then switches them off. So every lane that
entered is served exactly once. At the end all are switched on again, in a block of its own, so that no reload for the
code after the loop can come before that.
"""

from mirtool.ir import Block, Builder, Instruction

from .instructions import exec_name


class Waterfall:
    """The blocks follow each other, and `loop` may be `body`. Call the methods in their order."""

    def __init__(self, origin: Instruction, head: Block, loop: Block, body: Block, restore: Block) -> None:
        self.at_head, self.at_loop = Builder(head, None, origin), Builder(loop, None, origin)
        self._at_end, self._at_restore = Builder(body, None, origin), Builder(restore, None, origin)
        self._registers = head.function.registers
        self._lanes = head.function.machine.wave_size
        self._exec = exec_name(self._lanes)
        self.mask_class = "sreg_64_xexec" if self._lanes == 64 else "sreg_32_xm0_xexec"

    def save_exec(self) -> None:
        self._entered = self._registers.new(self.mask_class)
        self.at_head.emit(f"S_MOV_B{self._lanes}", self._entered, self._exec)

    def enter(self, sharing: str, waiting: str) -> None:
        """Run only the lanes of `sharing`. The new mask `waiting` gets those that were yet to be served."""
        self._waiting = waiting
        self.at_loop.emit(f"S_AND_SAVEEXEC_B{self._lanes}", waiting, sharing, dead=("$scc",))

    def leave(self, is_lowered: bool) -> None:
        """Code that has yet to go through `lower-cf` keeps the loop as a pseudo."""
        self._at_end.emit(f"S_XOR_B{self._lanes}_term", self._exec, self._exec, self._waiting, dead=("$scc",))
        self._at_end.emit("S_CBRANCH_EXECNZ" if is_lowered else "SI_WATERFALL_LOOP", self.at_loop.block)
        self._at_restore.emit(f"S_MOV_B{self._lanes}{'' if is_lowered else '_term'}", self._exec, self._entered)
