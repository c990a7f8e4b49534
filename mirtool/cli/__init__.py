"""The command line. This module imports next to nothing, so that Ctrl-C is quiet from the start."""

import gc
import os
import signal


def main() -> None:
    # Ctrl-C ends the process at once, as SIGTERM does. Nothing needs tidying: workers end with their parent, and
    # a file that is being replaced puts the signal off.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The IR is a web of long-lived objects, which frequent collections would walk again and again.
    gc.set_threshold(500_000, 50, 50)

    from .commands import mirtool
    from .streams import guard_standard_streams

    guard_standard_streams()
    if "_MIRTOOL_COMPLETE" in os.environ:
        from .shells import register_shells

        register_shells()
    try:
        mirtool(prog_name="mirtool")
    finally:
        gc.freeze()  # spares the collection at exit, which would walk all of it once more


def __getattr__(name: str) -> object:
    if name != "mirtool":
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    from .commands import mirtool

    return mirtool
