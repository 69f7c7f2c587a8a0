"""Plays the agentic scenarios from their messages alone, which shows that each can be solved."""

import graphlib
import json
import re
from collections.abc import Callable, Generator
from typing import Any

from anvil.sim.solver import Call, Solution

# It yields the calls of one turn, is sent their results, and returns its answer.
Route = Generator[list[Call], list[Any], str]


def _plan(request: str, _earlier: str) -> Route:
    order = graphlib.TopologicalSorter[str]()
    for first, second in re.findall(r"Do (\w+) before (\w+)", request):
        order.add(second, first)
    yield [("submit_plan", {"jobs": list(order.static_order())})]
    return "The plan is filed."


def _crates(request: str, earlier: str) -> Route:
    crates, each, broken, *more = map(int, re.findall(r"\d+", f"{earlier} {request}"))
    (product,) = yield [("calculate", {"a": crates + sum(more), "operator": "*", "b": each})]
    return f"Answer: {product['result'] - broken}"


def _edit(request: str, _earlier: str) -> Route:
    (file,) = yield [("read_file", {"path": "settings.json"})]
    settings = json.loads(file["content"])
    port, owner = re.findall(r"port to (\d+), and add (\w+)", request)[0]
    settings["server"]["port"] = int(port)
    settings["owners"].append(owner)
    yield [("write_file", {"path": "settings.json", "content": json.dumps(settings)})]
    return "The file is changed."


def _sequence(request: str, _earlier: str) -> Route:
    server, steps = re.findall(r"server (\d+),.*order: (.*?)\.", request)[0]
    for step in steps.split(", "):
        (result,) = yield [(step, {"server": int(server)})]
    return f"The receipt number is {result['receipt']}."


def _stock(request: str, _earlier: str) -> Route:
    cities = re.findall(r"depots: (.*?)\?", request)[0].split(", ")
    counts = yield [("count_stock", {"city": city}) for city in cities]
    return f"Answer: {sum(count['units'] for count in counts)}"


def _points(request: str, _earlier: str) -> Route:
    (found,) = yield [("find_customer", {"name": re.findall(r"customer (\w+)", request)[0]})]
    (result,) = yield [("get_points", found)]
    return f"Answer: {result['points']}"


def _price(request: str, _earlier: str) -> Route:
    item = re.findall(r"named (\w+)", request)[0]
    (result,) = yield [("get_price", {"item": item, "source": "main"})]
    if "error" in result:
        (result,) = yield [("get_price", {"item": item, "source": "mirror"})]
    return f"Answer: {result['cents']}"


def _debug(_request: str, _earlier: str) -> Route:
    yield [("run_tests", {}), ("read_file", {"path": "invoice.py"})]
    fixed = "total = price * count + fee - discount\n"
    yield [("write_file", {"path": "invoice.py", "content": fixed})]
    yield [("run_tests", {})]
    return "The tests pass."


def _recall(request: str, earlier: str) -> Route:
    if building := re.search(r"door code of the (\w+)", request):
        (result,) = yield [("get_door_code", {"building": building[1]})]
        return str(result["code"])
    return re.findall(r"\d+", earlier)[0] if earlier else "Noted."


_ROUTES: dict[str, Callable[[str, str], Route]] = {
    "File a plan": _plan,
    "crates": _crates,
    "settings.json": _edit,
    "receipt number": _sequence,
    "total stock": _stock,
    "loyalty points": _points,
    "price in cents": _price,
    "invoice.py": _debug,
    "booking number": _recall,
    "door code": _recall,
}


def act(messages: list[dict[str, Any]]) -> Solution | None:
    """The next step, found by walking the route again through the results so far."""
    asked = [at for at, message in enumerate(messages) if message["role"] == "user"]
    *earlier, request = [str(messages[at]["content"]) for at in asked] or [""]
    if (start := next((r for sign, r in _ROUTES.items() if sign in request), None)) is None:
        return None
    route = start(request, " ".join(earlier))
    try:
        results = [json.loads(m["content"]) for m in messages[asked[-1] :] if m["role"] == "tool"]
        calls = next(route)
        while results:
            calls, results = route.send(results[: len(calls)]), results[len(calls) :]
    except StopIteration as done:
        return Solution(done.value)
    except (LookupError, TypeError, ValueError):
        return Solution("That did not work.")
    return Solution(calls=calls)
