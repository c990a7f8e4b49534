"""Small helpers for writing tests as MIR."""

import re
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from mirtool.cli import mirtool
from mirtool.execution.interpreter import Interpreter
from mirtool.pipeline.files import FileRun, run_files, select_tasks
from mirtool.pipeline.registry import parse_passes
from mirtool.pipeline.runner import Pipeline
from mirtool.syntax import read_function, read_module
from mirtool.targets.selection import TargetFlags

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
AMDGPU = "amdgcn-amd-amdhsa"


def needs(*programs):
    """Skips a test unless the programs are installed."""
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


needs_llc = needs("llc-22")
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the corpus and traps in ../shared")


def function_text(code, name="f", header="tracksRegLiveness: true"):
    """A whole document from a body, given as a string or as lines. `bb.0:` is added if it has no label."""
    code = textwrap.dedent(code if isinstance(code, str) else "\n".join(code)).strip("\n")
    if not re.match(r"\s*bb\.\d", code):
        code = "bb.0:\n" + textwrap.indent(code, "  ")
    header = textwrap.dedent(header).strip()
    return f"---\nname: {name}\n{header}\nbody: |\n{textwrap.indent(code.rstrip(), '  ')}\n...\n"


def target_flags(triple=None, cpu="", features=""):
    """A CPU without a triple is a GPU."""
    return TargetFlags(triple or (AMDGPU if cpu else ""), cpu, features)


def run_passes(text, passes, **target):
    """The `FileRun` of a pipeline. Raises its `MirError`."""
    module = read_module(text)
    run = FileRun(module, select_tasks(module, target_flags(**target)))
    run_files(Pipeline(parse_passes(passes)), [run], jobs=1)
    if run.error:
        raise run.error
    return run


def optimize(text, passes, **target):
    """The text after the passes. The target is given as `triple`, `cpu` and `features`."""
    return "".join(run_passes(text, passes, **target).pieces())


def parse_function(text, **target):
    return read_function(*select_tasks(read_module(text), target_flags(**target))[0])


def body(text):
    """The instruction lines, stripped."""
    bodies = re.findall(r"^body: *\|.*?\n(.*?)(?=^\S|\Z)", text, re.S | re.M)
    lines = (line.strip() for code in bodies for line in code.splitlines())
    return [line for line in lines if not re.match(r"$|;|\}|bb\.\d+.*:|successors:|liveins:", line)]


def cli(*arguments, input=None):
    """Runs a command in this process. The result has `exit_code`, `stdout` and `stderr`."""
    return CliRunner().invoke(mirtool, [str(argument) for argument in arguments], input, catch_exceptions=False)


def llc(text, *flags, **target):
    """What llc-22 prints for MIR text. With no flags it only reads and verifies."""
    triple, cpu, features = target_flags(**target)
    given = [f"-{key}={value}" for key, value in {"mtriple": triple, "mcpu": cpu, "mattr": features}.items() if value]
    command = ["llc-22", "-x", "mir", *given, *(flags or ["-run-pass=none"]), "-verify-machineinstrs", "-o", "-"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, errors="surrogateescape")
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def interpret(text, inputs=None, seed=0, **target):
    """The finished `Interpreter` of the first function. `inputs` maps "$vgpr0" to a number or to a list of them."""
    lists = {name: value if isinstance(value, list) else [value] for name, value in (inputs or {}).items()}
    run = Interpreter(parse_function(text, **target), lists, seed)
    run.run()
    return run
