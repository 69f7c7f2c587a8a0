"""Refuses, before anything is started, what is sure to go wrong later."""

import os
import ssl
import time
from collections.abc import Iterable
from contextlib import closing

from anvil.engines import DIALECTS
from anvil.engines.api import Api, pick
from anvil.errors import BadInput, Unfinished
from anvil.execute.site import Site
from anvil.formats.plan import Arm, Plan
from anvil.lab.command import why_it_cannot_run
from anvil.load.client import MAX_IN_FLIGHT, lift_file_limit
from anvil.load.endpoint import Route, prompt_fields, user
from anvil.load.reply import error_message


def check_site(plan: Plan, site: Site, names: Iterable[str]) -> None:
    arms = {name: plan.arms[name] for name in names}
    for name, arm in arms.items():
        _check_arm(plan, site, name, arm)
    streams = max((cell.concurrency or 1 for cell in plan.cells), default=1)
    if not lift_file_limit(streams):
        raise BadInput(
            f"A concurrency of {streams} needs more open files than this user may have. "
            "Raise the hard limit (ulimit -Hn)."
        )
    if any(cell.is_open_loop for cell in plan.cells):
        # How many an open loop needs depends on the engine, so take what can be had.
        any(lift_file_limit(MAX_IN_FLIGHT >> halvings) for halvings in range(6))
    route = plan.cells[0].endpoint if plan.cells else "chat"
    for name, arm in arms.items():
        if changed := site.changed_pin(arm):
            raise BadInput(changed)
        if arm.engine.url:
            with closing(Api(site.endpoint(arm))) as api:
                _check_answers(name, arm, api)
                _check_model(name, api, route)


def _check_arm(plan: Plan, site: Site, name: str, arm: Arm) -> None:
    engine = arm.engine
    if engine.kind not in DIALECTS:
        raise BadInput(f"Arm {name} is of the kind {engine.kind}. Upgrade anvil to run it.")
    if (engine.command or engine.pins or engine.ca_file or plan.inputs) and not site.has_source:
        raise BadInput(
            "The campaign's folder is not where this bundle was frozen. Name it with --source DIR."
        )
    if engine.command and (why := why_it_cannot_run(arm, site.folder(arm))):
        raise BadInput(f"Arm {name} cannot start: {why}.")
    for variable in filter(None, (engine.api_key_env, *engine.header_env.values())):
        value = os.environ.get(variable, "").strip()
        if not (value and value.isascii() and value.isprintable()):
            why = "holds characters that no header may have" if value else "is not set"
            raise BadInput(f"Arm {name} takes a secret from {variable}, which {why}.")
    try:
        _ = site.endpoint(arm).tls
    except (OSError, ssl.SSLError) as error:
        raise BadInput(f"The ca_file of arm {name} holds no PEM certificate: {error}.") from None


def _check_answers(name: str, arm: Arm, api: Api) -> None:
    url = api.endpoint.url
    for pause_s in (0.5, 1.5, 0):
        status = DIALECTS[arm.engine.kind].readiness(api)
        if status is None and "CERTIFICATE_VERIFY_FAILED" in api.last_error:
            raise BadInput(
                f"The certificate of {url} is not trusted ({api.last_error}). For a private CA, "
                f"name its PEM file in the engine.ca_file of arm {name}."
            )
        if status in (200, 503):  # with 503 it is loading, and ready_timeout applies
            return
        if status in (401, 403):
            variable = arm.engine.api_key_env or "a variable named by api_key_env"
            raise BadInput(
                f"{url} refuses arm {name} with HTTP {status}. Check the key in {variable}."
            )
        time.sleep(pause_s)
    seen = f"Arm {name} answers HTTP {status}" if status else f"Nothing answers for arm {name}"
    detail = "" if status else f" ({api.last_error})"
    raise Unfinished(f"{seen} at {url}{detail}. Start the server, then run the same command again.")


def _check_model(name: str, api: Api, route: Route) -> None:
    """Some servers take any name, so one that is not listed has to be tried."""
    endpoint = api.endpoint
    entries = pick(api.json(f"{endpoint.base_path}/models"), "data")
    listed = [str(pick(entry, "id")) for entry in entries] if isinstance(entries, list) else []
    if endpoint.model in listed:
        return
    path = endpoint.base_path + ("/chat/completions" if route == "chat" else "/completions")
    body = {"model": endpoint.model, **prompt_fields(route, user("Hello")), "max_tokens": 1}
    status, reply = api.fetch(path, body | {"stream": True}) or (None, b"")
    if status in (404, 405) or (status == 400 and b"model" in reply.lower()):
        advice = "Check the url, engine.base_path and model.id."
        if listed:
            advice = f"It lists {', '.join(listed[:10])}: put one in model.id or model.served_name."
        raise BadInput(
            f'{endpoint.url}{path} answers HTTP {status} to the model "{endpoint.model}" of arm '
            f"{name} ({error_message(reply)[:200]}). {advice}"
        )
