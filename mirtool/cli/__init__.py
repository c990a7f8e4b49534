"""The command line. This module imports next to nothing, so that Ctrl-C is quiet from the start."""

import atexit
import gc
import os
import signal
import sys


def main() -> None:
    # Ctrl-C ends the process at once, as SIGTERM does. Nothing needs tidying: workers end with their parent, and
    # a file that is being replaced puts the signal off.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The IR is a web of long-lived objects, which frequent collections would walk again and again.
    gc.set_threshold(500_000, 50, 50)
    exit_codes: list[int] = []
    atexit.register(_skip_teardown, exit_codes)  # now, so that it runs after the handlers of all that is imported

    from .commands import mirtool
    from .standard_streams import guard_standard_streams

    guard_standard_streams()
    if "_MIRTOOL_COMPLETE" in os.environ:
        from .shells import register_shells

        register_shells()
    try:
        mirtool(prog_name="mirtool")
    except SystemExit as stop:
        if isinstance(stop.code, int):
            exit_codes.append(stop.code)
        raise


def _skip_teardown(exit_codes: list[int]) -> None:
    """Freeing every object is slow, and only users' code may rely on it to close its files."""
    if exit_codes and "mirtool.pipeline.user_code" not in sys.modules:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_codes[0])


def __getattr__(name: str) -> object:
    if name != "mirtool":
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    from .commands import mirtool

    return mirtool
