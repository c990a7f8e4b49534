"""Where input comes from and where results go."""

import os
import stat
import subprocess

import pytest
from cli_support import FOLD, FOLDED, MIRTOOL, foldable, write
from support import cli


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in.mir", foldable())


@pytest.mark.parametrize("arguments", [[], ["-"], ["-", "-o", "-"]])
def test_standard_input_goes_to_standard_output(arguments):
    result = cli("opt", *arguments, *FOLD, input=foldable())
    assert (result.exit_code, result.stderr) == (0, "")
    assert FOLDED in result.stdout


def test_no_passes_give_back_every_byte():
    data = b"\xef\xbb\xbf# caf\xe9\r\n" + foldable().replace(" = ", "  =  ").replace("\n", "\r\n").encode().rstrip()
    assert cli("opt", input=data).stdout_bytes == data


def test_fmt_respells_and_keeps_comments_without_a_target():
    tidy = foldable().replace("COPY %2", "COPY %2 ; the result")
    assert cli("fmt", input=tidy.replace(" = ", "   =  ").replace(", ", " ,")).stdout == tidy


@pytest.mark.parametrize("command", [["opt", *FOLD], ["fmt"]])
def test_every_destination_gets_the_same_text(command, tmp_path):
    source = write(tmp_path / "in.mir", foldable().replace(" = ", "  = "))
    before, printed = source.read_text(), cli(*command, source).stdout
    assert cli(*command, source, "-o", tmp_path / "out.mir").stdout == ""
    assert source.read_text() == before != printed
    assert cli(*command, source, "--in-place").stdout == ""
    assert source.read_text() == (tmp_path / "out.mir").read_text() == printed
    assert sorted(os.listdir(tmp_path)) == ["in.mir", "out.mir"]


def test_the_output_may_be_the_input(source):
    cli("opt", source, *FOLD, "-o", source)
    assert FOLDED in source.read_text()


def test_in_place_keeps_permissions_and_symbolic_links(source):
    source.chmod(0o640)
    link = source.with_name("link.mir")
    link.symlink_to(source.name)
    cli("opt", link, *FOLD, "--in-place")
    assert link.is_symlink()
    assert FOLDED in source.read_text()
    assert stat.S_IMODE(source.stat().st_mode) == 0o640


def test_in_place_never_shows_a_reader_part_of_a_file(source):
    with source.open() as reader:
        cli("opt", source, *FOLD, "--in-place")
        assert reader.read() == foldable() != source.read_text()


def test_in_place_leaves_an_unchanged_file_alone(source):
    os.utime(source, (1, 1))
    assert cli("opt", source, "--in-place").exit_code == 0
    assert source.stat().st_mtime == 1


def test_a_write_that_fails_half_way_leaves_the_old_file(source):
    resource = pytest.importorskip("resource")
    done = subprocess.run(
        [*MIRTOOL, "opt", source, *FOLD, "--in-place"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50)),
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert done.stderr.startswith(f"{source}: error: cannot write")
    assert source.read_text() == foldable()
    assert os.listdir(source.parent) == [source.name]


def test_a_named_pipe_is_written_and_not_replaced(source):
    pipe = source.with_name("pipe")
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        cli("opt", source, "-o", pipe)
        assert reader.read() == foldable()


@pytest.mark.parametrize("jobs", [1, 3])
def test_many_files_come_out_in_order(jobs, tmp_path):
    files = [write(tmp_path / f"{number}.mir", foldable("f", number) + foldable("g")) for number in (3, 1, 2)]
    expected = [cli("opt", file, *FOLD).stdout for file in files]
    assert cli("opt", *files, *FOLD, "-j", jobs).stdout == "".join(expected)
    cli("opt", *files, *FOLD, "-j", jobs, "--in-place")
    assert [file.read_text() for file in files] == expected


@pytest.mark.parametrize("options", [[], ["--diff-each"], ["--stats"]])
def test_workers_do_not_change_the_output(options):
    text = "".join(foldable(f"f{number}", number * 5) for number in range(20))
    arguments = ["opt", "--passes=fold,lower-cf", "--mcpu=gfx90a", *options]
    alone, shared = (cli(*arguments, "-j", jobs, input=text) for jobs in (1, 3))
    assert alone.exit_code == 0
    assert (alone.stdout, alone.stderr) == (shared.stdout, shared.stderr)


@pytest.mark.parametrize(
    "arguments", [["opt"], ["opt", *FOLD, "--diff"], ["opt", "-o", "/dev/fd/1"], ["fmt"], ["passes"], ["--help"]]
)
def test_a_closed_pipe_ends_the_command_quietly(arguments):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end) as pipe:
        done = subprocess.run([*MIRTOOL, *arguments], input=foldable(), stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (0, "")
