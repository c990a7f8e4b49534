"""The generated parser is kept on disk. Whatever happens to that file costs only time."""

import sys
from types import SimpleNamespace

import pytest

from mirtool.syntax import generated

DAMAGES = {
    "empty": lambda content: b"",
    "garbage": lambda content: b"\xff" * len(content),
    "cut in the key": lambda content: content[:100],
    "cut in the code": lambda content: content[:-1],
    "longer": lambda content: content + b"x",
    "other code that loads": lambda content: content.replace(b"the parser's work", b"the parser's flaw"),
}


@pytest.fixture
def generates(monkeypatch, tmp_path):
    """Loads the parser, for which a quick stand-in is generated, and tells whether that was needed."""
    calls = []

    def generate(grammar):
        calls.append(grammar)
        return compile('result = "the parser\'s work"', "", "exec")

    def load():
        calls.clear()
        assert generated.standalone_lark.__wrapped__().result == "the parser's work"
        return bool(calls)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(generated, "_generate", generate)
    monkeypatch.setitem(sys.modules, "mirtool_grammar.parser", None)
    return load


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_file_is_replaced(generates, tmp_path, damage):
    assert (generates(), generates()) == (True, False)
    [file] = tmp_path.glob("cache/mirtool/*")
    file.write_bytes(damage(file.read_bytes()))
    assert (generates(), generates()) == (True, False)


@pytest.mark.parametrize("part", ["grammar", "lark", "python"])
def test_each_installation_has_its_own_file(generates, monkeypatch, tmp_path, part):
    assert generates()
    (tmp_path / "mir.lark").write_text("other")
    with monkeypatch.context() as patch:
        if part == "grammar":
            patch.setattr(generated, "import_module", lambda _: SimpleNamespace(__path__=[tmp_path]))
        elif part == "lark":
            patch.setattr(generated, "find_spec", lambda _: SimpleNamespace(origin=tmp_path / "mir.lark"))
        else:
            patch.setattr(sys, "version", "other")
        assert (generates(), generates()) == (True, False)
    assert not generates()


def test_a_folder_that_cannot_be_made(generates, tmp_path):
    (tmp_path / "cache").touch()
    assert (generates(), generates()) == (True, True)


def test_a_file_that_cannot_be_replaced_leaves_no_litter(generates, tmp_path):
    generates()
    [file] = tmp_path.glob("cache/mirtool/*")
    file.unlink()
    file.mkdir()
    assert generates()
    assert list(file.parent.iterdir()) == [file]
