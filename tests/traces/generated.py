"""Random text tables whose right reading is known: a body of ids under titles, headers, units or counts."""

import random
import re
from typing import NamedTuple

from suites.inputs.traces import TraceError
from tests.traces.helpers import read

SYLLABLES = ["ba", "ko", "mi", "ru", "te", "zo", "lan", "vik"]
IDS = {
    "numbers": str,
    "codes": "u{}".format,
    "hashes": lambda n: f"{(n + 1) * 2654435761 % 2**32:08x}",
    "names": lambda n: "".join(SYLLABLES[int(digit)] for digit in f"{n + 8:o}"),
}
TITLES = ["Sales", "Weekly sales by shop", "Export 2024", "Source: shop", "FB15k"]
HEADERS = {
    "words": ["who", "what", "score"],
    "other words": ["kunde", "artikel", "menge"],
    "ids": ["user_id", "item_id", "rating"],
    "codes": ["col1", "col2", "col3"],
    "places": ["0", "1", "2"],
    "years": ["2022", "2023", "2024"],
}


class Table(NamedTuple):
    parts: tuple[str, ...]  # what stands above the data
    text: str
    options: dict
    ids: list[str]
    first_line: int


def table(seed):
    rng = random.Random(seed)
    style, rows, nodes = (
        rng.choice([*IDS, "numbers", "numbers"]),
        rng.choice([12, 40, 260]),
        rng.choice([60, 5000]),
    )
    width, separator = rng.choice([1, 2, 3, None]), rng.choice([",", "\t", " ", ";"])
    body = [
        [IDS[style](rng.randrange(nodes)) for _ in range(width or rng.randint(1, 6))] for _ in range(rows)
    ]
    column = rng.randrange(min(width, 2)) if width and rng.random() < 0.7 else None
    if width == 3 and column is not None:
        body = [[*row[:2], rng.choice(["1", "2.5", "4"])] for row in body]
    options = {"index_column": "0:" if column is None else str(column)}
    options["remap"] = style != "numbers" or rng.random() < 0.5
    above, parts = [], [style]
    if rng.random() < 0.2:
        above.append("# made for a test")
    if rng.random() < 0.25:
        padding = separator * (width - 1) if width and rng.random() < 0.4 else ""
        above += [rng.choice(TITLES) + padding, *[""] * rng.randrange(2)]
        parts.append("title")
    if (roll := rng.random()) < 0.25:
        total = sum(map(len, body))
        forms = [[[rows]], [[rows, nodes]], [[nodes, rows]], [[nodes, nodes, rows]], [[rows, total // 2]]]
        forms += [[[rows], [nodes]], [[rows], [nodes], [total]]] * (width != 1)
        above += [rng.choice([separator, " "]).join(map(str, counts)) for counts in rng.choice(forms)]
        parts.append("counts")
    elif roll < 0.7 and width:
        name = rng.choice([name for name in HEADERS if name != "years" or width > 1])
        above.append(separator.join(HEADERS[name][:width]))
        parts.append(f"header of {name}")
        if name not in ("places", "years") and column is not None and rng.random() < 0.4:
            options["index_column"] = HEADERS[name][column]
        if (style != "names" or (width == 3 and column is not None)) and rng.random() < 0.2:
            above.append(separator.join(["(id)", "(id)", "stars"][:width]))
            parts.append("units")
    ids = [cell for row in body for cell in (row if column is None else [row[column]])]
    text = "\n".join([*above, *map(separator.join, body)]) + "\n"
    return Table(tuple(parts), text, options, ids, len(above) + 1)


def outcome(made, path):
    """ "read"; "asked", if a flag in the message then gives the right reading; or what went wrong."""
    path.write_text(made.text)
    ids = list(map(int, made.ids)) if made.parts[0] == "numbers" else made.ids
    if made.options["remap"]:
        ranks = {name: rank for rank, name in enumerate(sorted(set(ids)))}
        ids = [ranks[name] for name in ids]
    try:
        return "read" if read(path, **made.options).indices.tolist() == ids else "misread"
    except TraceError as error:
        if str(made.first_line) not in re.findall(r"--data-from (\d+)", str(error)):
            return f"no right advice: {error}"
    followed = read(path, data_from=made.first_line, **made.options)
    return "asked" if followed.indices.tolist() == ids else "misread after advice"
