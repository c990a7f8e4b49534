"""`pytest --no-skips`, for machines that are meant to have every tool, and the set-up of the test process."""

import gc
import signal

import pytest


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped for a missing tool")


def pytest_sessionstart():
    """A background job ignores Ctrl-C, and so would the processes that tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """The collected tests live to the end, and most that a test makes dies with no cycle to collect."""
    gc.freeze()
    gc.set_threshold(100_000, 20, 20)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if item.config.getoption("--no-skips") and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if "../shared" not in reason:  # the one thing that cannot be installed
            report.outcome, report.longrepr = "failed", f"--no-skips: {reason}"
    return report
