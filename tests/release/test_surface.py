"""What is public stays: `surface.txt` may gain lines, and never lose one.

After adding something, run this file with `python` to add its lines.
"""

import inspect
from importlib import import_module
from pathlib import Path

import click

from trialrun import Hook
from trialrun._cli.group import trialrun as command

PINNED = Path(__file__).with_name("surface.txt")
MODULES = [
    "",
    ".hooks",
    ".integrations",
    ".pruners",
    ".samplers",
    ".compat.optuna",
    ".compat.keras_tuner",
]

# The earlier calls still work. The Optuna ones match Optuna, as tests/compat/test_optuna.py checks.
WIDENED = {
    "tr.tune(score='last')",
    "tr.compat.optuna.Study.enqueue_trial(2: skip_if_exists=False)",
    "tr.compat.optuna.Study.trials_dataframe(1: attrs=('number', 'value', 'datetime_start', "
    "'datetime_complete', 'duration', 'params', 'user_attrs', 'state'))",
}


def parameters(name, function):
    """A line each, so that a new optional argument changes no other."""
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        where = "" if each.kind is each.KEYWORD_ONLY else f"{place}: "
        default = "" if each.default is each.empty else f"={each.default!r}".split(" at 0x")[0]
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        if each.name != "self":
            yield f"{name}({where * (stars != '**')}{stars}{each.name}{default})"


def members(name, thing):
    if inspect.isfunction(thing):
        yield from parameters(name, thing)
        return
    yield name
    if inspect.isclass(thing):
        for owner in thing.__mro__:
            if owner.__module__.startswith("trialrun"):
                for member in (*vars(owner), *vars(owner).get("__annotations__", ())):
                    made_by_users = member == "__init__" and thing.__name__ not in GIVEN_OUT
                    as_any_hook = Hook in thing.__mro__[1:] and member in vars(Hook)
                    if (member[0] != "_" and not as_any_hook) or made_by_users:
                        yield from members(f"{name}.{member}", getattr(thing, member, None))


GIVEN_OUT = {"Run", "Record", "Records", "History", "Diff", "Flags", "HyperParameters", "Trained"}
GIVEN_OUT |= {"MediaItem"}


def surface():
    for path in MODULES:
        module = import_module(f"trialrun{path}")
        for name in module.__all__:
            yield from members(f"tr{path}.{name}", getattr(module, name))
    context = click.Context(command)
    for name in command.list_commands(context):
        yield f"trialrun {name}"
        for parameter in command.get_command(context, name).params:
            if isinstance(parameter, click.Option):
                options = parameter.opts + parameter.secondary_opts
                yield from (f"trialrun {name} {option}" for option in options)


def test_the_surface_is_as_pinned():
    pinned, now = set(PINNED.read_text().splitlines()), set(surface())
    assert not pinned - now - WIDENED, "these were promised"
    assert not now - pinned, "these are public, and not yet pinned"


if __name__ == "__main__":
    kept = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*kept, *surface()})))
