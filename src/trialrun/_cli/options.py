"""Options and arguments that several commands share."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import click

from trialrun._errors import FlagError, TrialrunError, UsageError
from trialrun._help import HELP
from trialrun._log import logger

if TYPE_CHECKING:
    from trialrun._flags.flag import FlagValue
    from trialrun._store.catalog.catalog import Catalog

T = TypeVar("T")


def together(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


class _SharedOption(click.Option):
    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.help = HELP[str(self.name)]


def shared(*names: str, **settings: Any) -> Callable[[Any], Any]:
    """An option that a public function has as an argument, with the same explanation."""
    return click.option(*names, cls=_SharedOption, **settings)


def _dir(ctx: click.Context, param: Any, value: str | None) -> str | None:
    if value:
        return value
    if ctx.parent is None:
        return None
    return ctx.parent.params.get("dir")  # as in `trialrun --dir FOLDER ls`


def _pairs(ctx: click.Context, param: Any, values: Sequence[str]) -> dict[str, str]:
    for value in values:
        name, equals, _ = value.partition("=")
        if not (name and equals):
            raise UsageError(f"{param.opts[0]} takes {param.metavar}, got {value!r}.")
    return dict(value.split("=", 1) for value in values)


def _properties(ctx: click.Context, param: Any, values: Sequence[str]) -> dict[str, Any]:
    from trialrun._values.conversion import format_value, infer

    properties: dict[str, Any] = {}
    for name, text in _pairs(ctx, param, values).items():
        value = infer(text)
        if format_value(value) != text:  # `3` is a number, but the version `1.10` stays as it is
            value = text
        properties[name] = value
    return properties


def complete_run(ctx: click.Context, param: Any, start: str) -> list[str]:
    with suppress(TrialrunError):
        found = catalog(ctx.params.get("dir"))
        words = ["latest", *(f"best:{name}" for name in found.studies())]
        words += [word for record in found.everything for word in (record.id, record.name) if word]
        return [word for word in dict.fromkeys(words) if word.startswith(start)]
    return []


def complete_study(ctx: click.Context, param: Any, start: str) -> list[str]:
    return [word.removeprefix("best:") for word in complete_run(ctx, param, f"best:{start}")]


def complete_words(ctx: click.Context, param: Any, start: str) -> list[Any]:
    """Complete the script's path, and then the flags that are found in its source."""
    from click.shell_completion import CompletionItem

    from trialrun._exec.targets.find_target import find_script

    words = ctx.params.get("words")
    if not isinstance(words, tuple) or not words:
        return [CompletionItem(start, type="file")]
    with suppress(TrialrunError):
        flags = find_script(words[0]).read_flags().flags
        return [f"{name}=" for name in flags if name.startswith(start)]
    return []


dir_option = shared("--dir", metavar="FOLDER", callback=_dir)
where_option = shared("--where", metavar="QUERY")
run_argument = click.argument("run", default="latest", shell_complete=complete_run)
runs_argument = click.argument("runs", nargs=-1, shell_complete=complete_run)
label_options = together(
    shared("--tag", "tags", multiple=True, metavar="TAG"),
    shared("--property", "properties", multiple=True, metavar="NAME=VALUE", callback=_properties),
)
name_options = together(
    shared("--name", metavar="NAME"),
    shared("--note", metavar="TEXT"),
    label_options,
)
target_options = together(
    click.argument("words", nargs=-1, metavar="[SCRIPT] [FLAG=VALUE]... [-- ARGUMENTS]",
                   shell_complete=complete_words),
    shared("-m", "--module", metavar="MODULE"),
    shared("--command", metavar="'PROGRAM {FLAG}...'"),
    shared("--config-file", multiple=True, metavar="FILE", type=click.Path()),
)  # fmt: skip
script_options = together(
    target_options,
    shared("--flags", "flags_file", metavar="FILE"),
    shared("--profile", metavar="NAME"),
    shared("--metric", "metrics", multiple=True, metavar="NAME=REGEX", callback=_pairs),
    shared("--tensorboard", multiple=True, metavar="FOLDER"),
    shared("--files/--no-files", default=True),
    shared("--exclude", multiple=True, metavar="PATTERN"),
    shared("--max-files-size", metavar="SIZE"),
    shared("--ranks", type=int, metavar="N"),
)


class ScriptCommand(click.Command):
    """Passes everything after `--` to the script."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        try:
            rest = super().parse_args(ctx, args[:cut])
        except click.NoSuchOption as error:
            name = error.option_name
            close = ""
            if error.possibilities and len(name) > 4:  # don't offer `--dir` for `--lr`
                close = f" Did you mean {error.possibilities[0]}?"
            raise UsageError(
                f"there is no option {name}.{close} Give the script's flags as "
                f"{name.lstrip('-')}=VALUE, or its raw arguments after `--`."
            ) from None
        ctx.params["args"] = args[cut + 1 :]
        return rest


def script_details(options: dict[str, Any]) -> list[Any]:
    """The further arguments of `find_script`."""
    return [options[name] for name in ("module", "args", "command", "config_file")]


def script_and_pairs(
    words: Sequence[str], options: dict[str, Any]
) -> tuple[str | None, dict[str, str]]:
    """The script, if the first word names one, and the flags that the other words set."""
    if not words or options["module"] is not None:
        return None, flag_pairs(words)
    first = words[0]
    if not os.path.isfile(first):
        if "=" in first:
            return None, flag_pairs(words)
        if first.startswith("python"):
            return first, {}  # find_script rejects this, and explains why
    return first, flag_pairs(words[1:])


def flag_pairs(words: Iterable[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals):
            raise FlagError(
                f"a flag is given as NAME=VALUE, with no spaces; got {word!r}. "
                "The script's raw arguments go after `--`."
            )
        if name.replace("-", "_") in (each.replace("-", "_") for each in pairs):
            raise FlagError(f"flag {name!r} is given twice. Keep one.")
        pairs[name] = value
    return pairs


def as_given(pairs: dict[str, str]) -> dict[str, FlagValue]:
    from trialrun._flags.flag import COMMAND_LINE, FlagValue

    return {name: FlagValue(text, COMMAND_LINE, typed=False) for name, text in pairs.items()}


def build(kind: Callable[..., T], options: dict[str, Any], *first: Any) -> T:
    """Construct `kind` from the options that match its parameter names."""
    names = options.keys() & inspect.signature(kind).parameters.keys()
    return kind(*first, **{name: options[name] for name in names})


def confirm(question: str) -> None:
    if not click.confirm(question, err=True):
        logger.info("nothing was done.")
        raise click.exceptions.Exit(1)


def catalog(dir: str | None) -> Catalog:
    from trialrun._store.catalog.catalog import Catalog
    from trialrun._store.layout import runs_root

    return Catalog(runs_root(dir), _with_progress)


def _with_progress(names: Sequence[str]) -> Iterable[str]:
    if len(names) < 1_000 or not sys.stderr.isatty():
        return names
    from rich.console import Console
    from rich.progress import track

    return track(names, "Indexing runs", console=Console(stderr=True), transient=True)
