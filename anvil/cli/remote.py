import click


@click.command(hidden=True)
def remote() -> None:
    """The far end of `anvil run --on ssh://HOST`. It is no part of the public contract."""
    from anvil.away.remote import serve

    serve()
