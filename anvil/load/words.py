"""The vocabulary of generated prompts."""


def _phrases(text: str) -> tuple[str, ...]:
    return tuple(" ".join(phrase.split()) for phrase in text.split(","))


# One for each value of a byte. They are common enough to be a single token nearly everywhere, so
# that prompts which differ in their opening still have the same length.
OPENING_WORDS = _phrases(
    """act, age, air, area, arm, art, back, bag, ball, band, bank, bar, base, bed, best, big, bird,
    block, blue, board, boat, body, bone, book, box, boy, brain, break, bridge, build, bus, call,
    camp, cap, car, card, care, case, cat, cell, chain, change, check, child, city, class, clean,
    clear, clock, close, cloud, coin, cold, color, cook, copy, core, cost, count, court, cover,
    cross, cut, cycle, dark, date, day, deep, dog, door, down, draw, drive, drop, dry, earth, east,
    edge, end, event, eye, face, fact, fall, farm, fast, father, feed, field, file, fill, find,
    fire, first, fish, flag, flat, floor, flow, fly, fold, food, foot, force, form, frame, free,
    friend, front, fruit, full, game, gate, glass, gold, good, grade, grass, green, grid, ground,
    group, guard, half, hall, hand, hard, head, heart, heat, help, high, hill, hold, hole, home,
    hook, horse, host, hot, hour, house, ice, image, iron, job, join, keep, kind, land, large, last,
    late, lead, leaf, left, letter, level, life, light, line, link, list, load, lock, long, look,
    loop, love, low, mail, main, map, mark, market, mask, match, metal, mind, mix, month, moon,
    mother, mount, mouse, move, music, name, near, net, new, night, north, note, oil, old, open,
    order, page, pair, paper, park, part, path, piece, pipe, place, plan, plant, plate, play, point,
    pool, port, post, power, press, price, race, rain, range, red, rest, rich, ring, river, road,
    rock, room, root, round, rule, run, safe, scale, school, sea, seed, shape, ship, shop, side,
    sky, sleep, soft, sound, south, space, star, stone, sun, table, time, tree, water, wind"""
)

PEOPLE = _phrases(
    """the harbour pilot, a retired teacher, the youngest apprentice, our neighbour, the night
    nurse, a visiting engineer, the baker, an old shepherd, the station master, a quiet student,
    the mayor, her brother, the head gardener, a tired courier, the librarian, two carpenters,
    the ferry captain, a local doctor, the surveyor, his cousin, a young reporter, the cook,
    the clock maker, several farmers, the new manager, a travelling musician, the beekeeper,
    the children, a careful accountant, the mountain guide, an amateur painter, the inspector"""
)
DID = _phrases(
    """repaired, measured, carried, painted, borrowed, examined, sold, cleaned, sketched, moved,
    discovered, weighed, ordered, replaced, described, photographed, delivered, collected, tested,
    returned, wrapped, labelled, opened, rescued, forgot, admired, shared, rebuilt, inherited,
    stored, counted, asked about, paid for, looked after, argued over, searched for"""
)
THINGS = _phrases(
    """a copper kettle, the broken pump, some faded maps, a wooden ladder, the heavy gate,
    a basket of pears, the spare engine, three wool blankets, a brass telescope, the old piano,
    a box of letters, the fishing nets, a narrow boat, the kitchen table, some roof tiles, a red
    bicycle, the weather records, a sack of flour, the garden tools, a cracked mirror, the winter
    coats, a coil of rope, the church bell, some glass jars, a leather saddle, the water tank,
    a small printing press, the seed trays, a folding chair, the signal lamp, a crate of books"""
)
PLACES = _phrases(
    """behind the mill, near the river, at the market, in the upper field, beside the railway,
    under the stone bridge, outside the school, on the north road, in the workshop, along the
    coast, at the edge of the forest, in the town hall, across the valley, by the lighthouse,
    inside the barn, on the top floor, at the crossroads, in a rented room, below the dam, on the
    island, next to the orchard, in the museum cellar, at the end of the pier, above the bakery"""
)
TIMES = _phrases(
    """before dawn, late that evening, after the storm, in early spring, on the following day,
    during the harvest, a week later, just after lunch, in the middle of winter, at low tide,
    the year before, by the end of summer, on market day, soon afterwards, while the town slept,
    once the snow had melted, long ago, around midnight, when the fog lifted, that same morning"""
)
CIRCUMSTANCES = _phrases(
    """the road was flooded, nobody else had time, prices had doubled, the train was late, the
    roof had begun to leak, guests were expected, the wind kept rising, the shop had closed, money
    was short, the council had changed its mind, the light was fading, the ground was still
    frozen, a letter had arrived, the festival was near, the well had run dry, the work was nearly
    done, the plans were unclear, the bridge was being mended, everyone was hungry, it had rained
    for days, the lease was ending, the first attempt had failed, the weather had turned mild"""
)
MANNERS = _phrases(
    """carefully, finally, quietly, gladly, reluctantly, quickly, patiently, proudly, secretly,
    eventually, cheerfully, calmly"""
)
JUDGEMENTS = _phrases(
    """a waste of effort, long overdue, a sensible choice, harder than it looked, worth the
    trouble, a little strange, the best news in months, too expensive, a fair bargain, rather
    risky, a kind gesture, only the beginning, an honest mistake, a fine piece of work"""
)

FOLLOW_UPS = (
    "Go on. What happened the next morning?",
    "Tell that part again, as the oldest person there would remember it.",
    "What went wrong after that, and who put it right?",
    "Describe the place where this happened in more detail.",
    "Write the letter that one of them sent home about it.",
    "How did things stand a year later?",
    "Two of them disagreed about it. Give both sides.",
)

# The entry at index n has n + 1 words, to end a passage at an exact length.
CLOSERS = (
    "Naturally.",
    "Time passed.",
    "Life went on.",
    "The days grew shorter.",
    "There was more to do.",
    "It had been a long year.",
    "People still talk about it these days.",
    "Not much else happened for quite a while.",
    "In the end it made very little real difference.",
)
