"""`flags`: what trialrun understands of a script."""

from typing import Any

import click

from trialrun._cli import options
from trialrun._cli.text_table import print_table
from trialrun._flags.declare import fallback
from trialrun._flags.flag import Flag
from trialrun._log import logger
from trialrun._store.json import strict_json
from trialrun._store.layout import runs_root
from trialrun._store.masking.secrets import Secrets
from trialrun._values.conversion import format_value


@click.command(cls=options.ScriptCommand)
@options.target_options
@click.option("--json", "as_json", is_flag=True, help="Print the flags as JSON.")
def flags(words: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """List a script's flags, and where its metrics will come from, without training.

    Give the flags and arguments that bring in others, such as a configuration file.
    """
    from trialrun._exec.discover_flags import discover_flags
    from trialrun._exec.targets.find_target import find_script
    from trialrun.integrations._registry import metric_sources

    name, pairs = options.script_and_pairs(words, given)
    target = find_script(name, *options.script_details(given))
    found = target.read_flags()
    target = target._replace(flags=found)
    if not found.parser:
        target.add_named_files(found, pairs.values())
    discover_flags(target, runs_root(), given=options.as_given(pairs), lists_all=True)
    secrets = Secrets.from_environment()
    described = [_describe(flag, secrets) for flag in found.flags.values()]
    if as_json:
        click.echo(strict_json(described))
    elif described:
        for each in described:
            each["from"] = " ".join([each["from"], *each.pop("options")])
            if each.pop("required"):
                each["default"] = "(required)"
            else:
                each["default"] = format_value(each["default"], True)
        print_table(list(described[0]), [list(each.values()) for each in described], longest=60)
    else:
        logger.info(f"found no flags in {target.label}.")
    if found.patterns:
        logger.info(f"it also declares, as it runs: {', '.join(found.patterns).replace('.*', '*')}")
    if found.is_incomplete and found.failure:
        logger.info(f"it may take more flags, but it failed first: {secrets.hide(found.failure)}")
    elif found.is_incomplete:
        logger.info("it may take more flags, which show only when it runs.")
    for file in found.unlisted_files():
        logger.info(
            f"it mentions {file.path}. To set what that holds, add --config-file {file.path}."
        )
    if not as_json:
        sources = [*metric_sources(found.calls), "printed lines such as `loss: 0.25`"]
        click.echo("\nMetrics will come from, where the first that gives a name counts:")
        click.echo("\n".join(f"  {each}" for each in sources))


def _describe(flag: Flag, secrets: Secrets) -> dict[str, Any]:
    return {
        "name": flag.name,
        "type": flag.kind,
        "default": secrets.hide_fields(fallback(flag), flag.name),
        "required": flag.required,
        "values": str(flag.domain or "") or ",".join(map(format_value, flag.choices)),
        "from": flag.origin,
        "options": list(flag.aliases),
        "help": " ".join(flag.help.split()),
    }
