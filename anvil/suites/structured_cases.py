"""The cases of the `structured` suite: a text with slots, and the value that it must become."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from anvil.suites.dice import GOODS, NAMES, TOWNS, Dice
from anvil.suites.json_answers import FLAG, NUMBER, TEXT, WHOLE, Schema, many, one_of, record, tool

Slots = Mapping[str, str]

_AWKWARD = ('say "yes" twice', "C:\\temp\\new", "50% of {all}", "a/b & <c>", "it's 5\" long")
_FOREIGN = ("Zürich", "São Paulo", "Kraków", "東京", "Αθήνα", "Київ")
_LEVELS = ("low", "medium", "high")


@attrs.frozen
class Form:
    name: str
    text: str
    schema: Schema  # of the answer, or of the tool to call
    value: Callable[[Slots], Any]


def slots(dice: Dice) -> dict[str, str]:
    a, b, c = dice.several(range(2, 90), 3)
    return {
        **dict(zip(("name", "other"), dice.several(NAMES, 2), strict=True)),
        **dict(zip(("town", "elsewhere"), dice.several(TOWNS, 2), strict=True)),
        **dict(zip(("item", "second", "third"), dice.several(GOODS, 3), strict=True)),
        "a": str(a),
        "b": str(b),
        "c": str(c),
        "code": dice.codes(1)[0],
        "price": f"{dice.number(1, 99)}.{dice.number(11, 99)}",
        "level": dice.pick(_LEVELS),
        "state": dice.pick(("on", "off")),
        "awkward": dice.pick(_AWKWARD),
        "foreign": dice.pick(_FOREIGN),
        "date": f"20{dice.number(10, 35)}-0{dice.number(1, 9)}-{dice.number(10, 28)}",
    }


JSON_FORMS = (
    Form(
        "person",
        "{name} is {a} years old and lives in {town}. Give the name, age and city.",
        record(name=TEXT, age=WHOLE, city=TEXT),
        lambda s: {"name": s["name"], "age": int(s["a"]), "city": s["town"]},
    ),
    Form(
        "decimal",
        "One {item} costs {price} euros. Give the item as one lower-case word, and its price.",
        record(item=TEXT, price=NUMBER),
        lambda s: {"item": s["item"], "price": float(s["price"])},
    ),
    Form(
        "choice",
        "Ticket {code} has {level} priority. Give its number and priority.",
        record(number=WHOLE, priority=one_of(*_LEVELS)),
        lambda s: {"number": int(s["code"]), "priority": s["level"]},
    ),
    Form(
        "flag",
        "The heater in room {a} is {state}. Give the room, and whether its heater is on.",
        record(room=WHOLE, heater_on=FLAG),
        lambda s: {"room": int(s["a"]), "heater_on": s["state"] == "on"},
    ),
    Form(
        "list",
        "Put these words in a list, in this order: {item}, {second}, {third}.",
        record(words=many(TEXT)),
        lambda s: {"words": [s["item"], s["second"], s["third"]]},
    ),
    Form(
        "sorted",
        "Sort these numbers from smallest to largest: {a}, {b}, {c}.",
        record(numbers=many(WHOLE)),
        lambda s: {"numbers": sorted(int(s[key]) for key in "abc")},
    ),
    Form(
        "nested",
        "Parcel {code} goes from {name} in {town} to {other} in {elsewhere}. Describe it.",
        record(parcel=WHOLE, **dict.fromkeys(("sender", "receiver"), record(name=TEXT, city=TEXT))),
        lambda s: {
            "parcel": int(s["code"]),
            "sender": {"name": s["name"], "city": s["town"]},
            "receiver": {"name": s["other"], "city": s["elsewhere"]},
        },
    ),
    Form(
        "rows",
        "{name} scored {a} points, and {other} scored {b}. List the players in that order.",
        record(players=many(record(name=TEXT, points=WHOLE))),
        lambda s: {
            "players": [
                {"name": s["name"], "points": int(s["a"])},
                {"name": s["other"], "points": int(s["b"])},
            ]
        },
    ),
    Form(
        "null",
        "{name} joined on {date}, and has no phone. Give the name, the date as written, and the "
        "phone, which is null if there is none.",
        record(name=TEXT, joined=TEXT, phone={"type": ["string", "null"]}),
        lambda s: {"name": s["name"], "joined": s["date"], "phone": None},
    ),
    Form(
        "escapes",
        "Note {a} is the next line. Give its number and its exact text.\n{awkward}",
        record(number=WHOLE, text=TEXT),
        lambda s: {"number": int(s["a"]), "text": s["awkward"]},
    ),
    Form(
        "unicode",
        "The city {foreign} has {a} offices. Give the city exactly as written, and the count.",
        record(city=TEXT, offices=WHOLE),
        lambda s: {"city": s["foreign"], "offices": int(s["a"])},
    ),
    Form(
        "negative",
        "It is {a} degrees below zero at station {code}. Give the station and its temperature.",
        record(station=WHOLE, degrees=WHOLE),
        lambda s: {"station": int(s["code"]), "degrees": -int(s["a"])},
    ),
)

TOOL_FORMS = (
    Form(
        "forecast",
        "Get the forecast for {town} on {date}.",
        tool("get_forecast", "The weather on a day, written YYYY-MM-DD.", city=TEXT, date=TEXT),
        lambda s: {"city": s["town"], "date": s["date"]},
    ),
    Form(
        "order",
        "Order {a} units of the item named {item}.",
        tool("place_order", "Orders goods.", item=TEXT, quantity=WHOLE),
        lambda s: {"item": s["item"], "quantity": int(s["a"])},
    ),
    Form(
        "priority",
        "Set ticket {code} to {level} priority.",
        tool("set_priority", "Ranks a ticket.", ticket=WHOLE, priority=one_of(*_LEVELS)),
        lambda s: {"ticket": int(s["code"]), "priority": s["level"]},
    ),
    Form(
        "switch",
        "Turn the lights in room {a} {state}.",
        tool("switch_lights", "Switches a room's lights.", room=WHOLE, on=FLAG),
        lambda s: {"room": int(s["a"]), "on": s["state"] == "on"},
    ),
    Form(
        "invite",
        "Invite {name} and {other}, in that order, to meeting {code}.",
        tool("invite", "Invites people to a meeting.", meeting=WHOLE, people=many(TEXT)),
        lambda s: {"meeting": int(s["code"]), "people": [s["name"], s["other"]]},
    ),
    Form(
        "pay",
        "Pay {name} {price} euros.",
        tool("pay", "Sends money.", payee=TEXT, euros=NUMBER),
        lambda s: {"payee": s["name"], "euros": float(s["price"])},
    ),
    Form(
        "ship",
        "Ship parcel {code} to {name} in {foreign}, with the city exactly as written.",
        tool("ship", "Ships a parcel.", parcel=WHOLE, to=record(name=TEXT, city=TEXT)),
        lambda s: {"parcel": int(s["code"]), "to": {"name": s["name"], "city": s["foreign"]}},
    ),
    Form(
        "note",
        "Save the next line, exactly, as note {a}.\n{awkward}",
        tool("save_note", "Saves a note.", number=WHOLE, text=TEXT),
        lambda s: {"number": int(s["a"]), "text": s["awkward"]},
    ),
)


def json_prompt(form: Form, values: Slots) -> str:
    task = f"Reply with one JSON object and nothing else. Its schema: {json.dumps(form.schema)}"
    return f"{task}\n\n{form.text.format_map(values)}"
