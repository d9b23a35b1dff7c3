"""Changes that keep enough of an input's structure to get past its outer layers."""

import copy
import io
import json
import math
import zipfile
from contextlib import suppress

import atheris

from ndserve.core.errors import ModelError
from ndserve.formats.dl4j.zips import open_zip

INTEGERS = [-1, 0, 1, 2, 3, 4, 7, 255, 65_536, 10**6, 2**31 - 1, 2**31, -(2**31), 2**63 - 1]
FLOATS = [0.0, 0.5, -1.5, 1e-320, 1e39, 1e308, -1e308, math.inf, math.nan]
ODDITIES = [None, True, False, "", "x", "{0}", "a/b", "\0", [], [[]], {}, 2**64 - 1]


def mutate_bytes(data, random):
    """libFuzzer's own changes, a number at its edge in either byte order, or a long repeat."""
    if data and random.random() < 0.2:
        at, width = random.randrange(len(data)), random.choice([2, 4, 8])
        number = random.choice(INTEGERS) % 256**width
        return (
            data[:at]
            + number.to_bytes(width, random.choice(["big", "little"]))
            + data[at + width :]
        )
    if data and random.random() < 0.03:
        at = random.randrange(len(data))
        return (
            data[:at]
            + data[at : at + random.randint(1, 4)] * random.choice([40, 1200, 9000])
            + data[at:]
        )
    return atheris.Mutate(data, len(data) + 64)


def mutate_zip(data, random, scratch, mutate_entry):
    """Mostly a change inside one entry, with its checksum put right."""
    if random.random() < 0.15:
        return mutate_bytes(data, random)
    try:
        with open_zip(written(scratch / "parent", data)) as archive:
            entries = {entry.filename: archive.read(entry) for entry in archive.infolist()}
    except ModelError:
        return mutate_bytes(data, random)
    mutate_entry(entries)
    return zipped(entries, random.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]))


def written(path, data):
    path.write_bytes(data)
    return path


def zipped(entries, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in entries.items():
            archive.writestr(zipfile.ZipInfo(name), data, method, 1)
    return buffer.getvalue()


def places(tree, skip=()):
    """Each list or map in a tree, with each of its keys."""
    pending = [tree]
    for parent in pending:
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            if str(key).lower() in skip:
                continue
            yield parent, key
            if isinstance(parent[key], dict | list):
                pending.append(parent[key])


def mutate_json_body(data, random, known):
    """The first line is not a part of the body."""
    head, _, body = data.partition(b"\n")
    if random.random() < 0.6:
        with suppress(ValueError, TypeError, RecursionError):
            return head + b"\n" + json.dumps(mutate_tree(json.loads(body), random, known)).encode()
    return mutate_bytes(data, random)


def mutate_tree(tree, random, known, skip=()):
    """Change, in place, a list or a map. `known` has values that other trees hold, by key."""
    spots = list(places(tree, skip))
    for parent, key in random.sample(spots, min(len(spots), random.choice([1, 1, 2, 4]))):
        if isinstance(parent, list) and key >= len(parent):
            continue
        value, choice = parent[key], random.random()
        if choice < 0.08:
            del parent[key]
        elif choice < 0.16 and isinstance(parent, list):
            parent[key:key] = [copy.deepcopy(value) for _ in range(random.choice([1, 1, 2, 20]))]
        elif choice < 0.16 and known:
            other = random.choice(list(known))
            parent[other] = copy.deepcopy(random.choice(known[other]))
        elif choice < 0.4 and key in known:
            parent[key] = copy.deepcopy(random.choice(known[key]))
        elif choice < 0.5:
            siblings = parent.values() if isinstance(parent, dict) else parent
            parent[key] = copy.deepcopy(random.choice([parent, *siblings]))
        else:
            parent[key] = _like(value, random)
    return tree


def values_by_key(trees, skip=()):
    known = {}
    for tree in trees:
        for parent, key in places(tree, skip):
            if isinstance(key, str):
                known.setdefault(key, {})[repr(parent[key])] = parent[key]
    return {key: list(values.values()) for key, values in known.items()}


def _like(value, random):
    """Mostly a value of the same type, since another is refused at the door."""
    if random.random() < 0.8:
        match value:
            case bool():
                return not value
            case int():
                return random.choice(INTEGERS) if random.random() < 0.6 else random.randrange(9)
            case float():
                return random.choice(FLOATS)
            case bytes():
                return mutate_bytes(value, random)
            case str():
                return mutate_bytes(value.encode(errors="replace"), random).decode(errors="replace")
            case list():
                return [_like(item, random) for item in value]
    return copy.deepcopy(random.choice([*INTEGERS, *FLOATS, *ODDITIES, *ODDITIES, [value]]))
