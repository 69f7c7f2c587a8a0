"""Turns a merged recipe into the plan's model and engine."""

import os
from typing import Any

from anvil.engines import DIALECTS
from anvil.formats.plan import Engine, Model
from anvil.spec.document import missing_file
from anvil.spec.inherit import Merged, Source, Sources, Written, merged_recipe
from anvil.spec.pins import Hasher, Unpinnable
from anvil.spec.recipe import EngineTable
from anvil.spec.values import as_text

_OWN_HOSTS = ("{host}", "127.0.0.1")


class Recipe:
    def __init__(self, sources: Sources, named: Written) -> None:
        self._sources = sources
        self._merged: Merged = merged_recipe(sources, named)
        self._top = sources.open(named)
        self.notes: list[str] = []
        identifier = self._merged.get(("model", "id"))
        if identifier is None:
            raise self._top.document.error(
                ("model", "id"), 'This key is required. Add id = "..." under [model].'
            )
        given = {key[1]: w.value for key, w in self._merged.items() if key[0] == "model"}
        self.model = Model(**{"served_name": identifier.value, **given})
        # A default command takes the model's id as a path, so it runs where that was written.
        self._folder = self._merged.get(("engine", "command"), identifier).source.folder
        pins = self._merged.get(("engine", "pins"))
        self._pins = {
            sources.locate(path, pins.source.folder): pins
            for path in (pins.value if pins else ())
            if pins
        }
        self._engine = self._resolve_engine()

    def engine(self, hasher: Hasher) -> Engine:
        """Hashing is the slow step, so it waits until everything else has been checked."""
        digests = {}
        for name, written in self._pins.items():
            path = self._sources.root / name
            if not os.path.exists(path):
                raise written.error(missing_file(path))
            try:
                digests[name] = hasher.digest(path)
            except Unpinnable as error:
                raise written.error(str(error)) from None
        return self._engine.model_copy(update={"pins": digests})

    def _get(self, name: str) -> Any:
        written = self._merged.get(("engine", name))
        return written.value if written else getattr(EngineTable(), name)

    def _under(self, table: str) -> list[tuple[tuple[str, ...], Written]]:
        items = sorted(self._merged.items(), key=lambda item: item[0])
        return [(key[2:], written) for key, written in items if key[:2] == ("engine", table)]

    def _resolve_engine(self) -> Engine:
        url, command = self._get("url"), self._get("command")
        flags, env = self._flags(), self._under("env")
        if url:
            launching = [
                ("engine", "command"),
                *(("engine", "flags", *k) for k, _ in self._under("flags")),
            ]
            launching += [("engine", "env", *key) for key, _ in env]
            if clash := next((key for key in launching if key in self._merged), None):
                name = ".".join(clash[:2])
                raise self._merged["engine", "url"].error(
                    f"A server that already runs takes no {clash[1]}. Remove one of the two, or "
                    f'drop an inherited one with unset = ["{name}"].'
                )
        elif not (command := command or DIALECTS[self._get("kind")].default_command(flags)):
            raise self._top.document.error(
                ("engine",), 'Say how to reach the server: command = ["..."] or url = "http://...".'
            )
        engine = Engine(
            kind=self._get("kind"),
            url=url,
            base_path=self._get("base_path"),
            ca_file=self._ca_file(url),
            headers={key[0]: written.value for key, written in self._under("headers")},
            header_env={key[0]: written.value for key, written in self._under("header_env")},
            command=command,
            folder=None if url else self._folder,
            flags=flags,
            env={key[0]: self._rebased(written.value, written.source) for key, written in env},
            pins={},
            ready_timeout_s=self._get("ready_timeout"),
            api_key_env=self._get("api_key_env"),
            pass_env=tuple(sorted(set(self._get("pass_env")))),
        )
        if command and not any("{port}" in w for w in (*engine.arguments(), *engine.env.values())):
            raise self._merged["engine", "command"].error(
                "Nothing tells the server its port. anvil picks a free one for each launch: put "
                "{port} in command, flags or env."
            )
        return engine

    def _ca_file(self, url: str | None) -> str | None:
        """It is not pinned: a renewed certificate changes nothing that is measured."""
        written = self._merged.get(("engine", "ca_file"))
        if written is None:
            return None
        if url and not url.startswith("https:"):
            raise written.error(f"{url} does not use TLS. Write https://, or remove this.")
        name = self._sources.locate(written.value, written.source.folder)
        if not os.path.isfile(self._sources.root / name):
            raise written.error(missing_file(self._sources.root / name))
        return name

    def _flags(self) -> dict[str, tuple[str, ...]]:
        values: dict[str, Any] = {}
        for key, written in self._under("flags"):
            if key == ("port",) and written.value != "{port}":
                raise written.error('anvil picks a free port for each launch. Write "{port}".')
            if key == ("host",) and written.value not in _OWN_HOSTS:
                raise written.error('A launched server listens on loopback alone. Write "{host}".')
            if written.value is False and len(key) == 1:
                self.notes.append(
                    written.source.document.explain(
                        written.key, "false leaves the flag out. It does not pass a --no- flag."
                    )
                )
                continue
            if str(written.value).startswith("~/"):
                message = "No shell is involved, so the engine gets this ~ as it is."
                self.notes.append(written.source.document.explain(written.key, message))
            table = values
            for name in key[:-1]:
                table = table.setdefault(name, {})
            table[key[-1]] = self._rebased(written.value, written.source)
        flags = {}
        for name, value in values.items():
            typed = name if name[0] == "-" else ("-" if len(name) == 1 else "--") + name
            items = [] if value is True else value if isinstance(value, list) else [value]
            if value != []:
                flags[typed] = tuple(map(as_text, items))
        return flags

    def _rebased(self, value: Any, source: Source) -> Any:
        """A path starts at the file that wrote it, even if the command runs in another folder."""
        if isinstance(value, list):
            return [self._rebased(item, source) for item in value]
        if source.folder == self._folder or not isinstance(value, str) or os.path.isabs(value):
            return value
        name = self._sources.locate(value, source.folder)
        path = self._sources.root / name
        is_path = value.startswith(("./", "../")) or name in self._pins or os.path.isfile(path)
        if not (value and (is_path or ("/" in value and os.path.isdir(path)))):
            return value
        real = (
            os.path.realpath(self._sources.root / folder)
            for folder in (source.folder, self._folder)
        )
        return os.path.normpath(os.path.join(os.path.relpath(*real), value))
