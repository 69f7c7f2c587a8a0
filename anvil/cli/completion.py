import click

from anvil.cli.output import json_option, print_json


@click.command(short_help="Print a script that completes commands in your shell.")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@json_option
@click.pass_context
def completion(context: click.Context, shell: str, as_json: bool) -> None:
    """Print the script that makes SHELL complete anvil's commands and options.

    \b
    Examples:
      anvil completion bash > ~/.local/share/bash-completion/completions/anvil
      anvil completion fish > ~/.config/fish/completions/anvil.fish
    """
    from click import shell_completion

    kinds = {"bash": shell_completion.BashComplete, "zsh": shell_completion.ZshComplete}
    kind = kinds.get(shell, shell_completion.FishComplete)
    script = kind(context.find_root().command, {}, "anvil", "_ANVIL_COMPLETE").source()
    if as_json:
        print_json({"shell": shell, "script": script})
    else:
        print(script)
