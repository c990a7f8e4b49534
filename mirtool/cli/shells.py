"""click's shell completion, taught the `--passes=a,b` spelling that llc's users type."""

from __future__ import annotations

from click.shell_completion import (
    BashComplete,
    CompletionItem,
    FishComplete,
    ShellComplete,
    ZshComplete,
    add_completion_class,
)


class _Bash(BashComplete):
    def get_completion_args(self) -> tuple[list[str], str]:
        # bash cuts `--mcpu=gfx` into three words, and click would take the `=` for the value.
        words, typed = super().get_completion_args()
        return [word for word in words if word != "="], typed


class _ReplacesWholeWord(ShellComplete):
    """For shells that put a completion in the place of all of `--mcpu=gfx`."""

    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
        option, equals, _ = incomplete.partition("=")
        items = super().get_completions(args, incomplete)
        if equals and option.startswith("-"):
            for item in items:
                item.value = f"{option}={item.value}"
        return items


class _Zsh(_ReplacesWholeWord, ZshComplete):
    source_template = ZshComplete.source_template.replace("_path_files -f", "compset -P 1 '-*='; _path_files -f")


class _Fish(_ReplacesWholeWord, FishComplete):
    # click's own script cuts a completion at its first comma.
    source_template = """\
function %(complete_func)s
    for line in (env %(complete_var)s=fish_complete COMP_WORDS=(commandline -cp) \
COMP_CWORD=(commandline -t) %(prog_name)s)
        set -l item (string split --max 1 , -- $line)
        if test $item[1] = plain
            printf '%%s\\n' $item[2]
        else
            __fish_complete_path (commandline -ct)
        end
    end
end

complete --no-files --command %(prog_name)s --arguments '(%(complete_func)s)'
"""

    def format_completion(self, item: CompletionItem) -> str:
        return f"{item.type},{item.value}\t{item.help or ''}"


def register_shells() -> None:
    for shell in (_Bash, _Zsh, _Fish):
        add_completion_class(shell)
