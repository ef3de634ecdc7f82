"""Edits that keep an input well-formed enough to get past the first checks."""

import copy
import re

NUMBERS = ["0", "-1", "1", "2", "1.5", "1,5", "1.234", "1e3", "1e308", "-1e999", "1e-999", "NaN", "0x10", "١٢", "²"]
NUMBERS += [str(2**31), str(2**63 - 1), str(-(2**63)), str(2**64), "9" * 40, "9" * 400, "0" * 4400 + "1"]
MOMENTS = ["2024-02-29", "0000-01-01", "0001-01-01T00:00:00+23:59", "9999-12-31 23:59:59.9999999", "31/12/2024"]
MOMENTS += ["1 Mar 2024 1:02 PM", "2024-03-31T02:30:00", "24:00:00", "2024-01-01T10:00:00+01:00[Europe/Oslo]"]
TEXTS = ["", " ", "\n", "\t", "\ufeff", "\x1a", "\x1f", "\x85", "\u2028", "é", "İ", "ſ", "😀", "Total", "null", "true"]
VALUES = NUMBERS + MOMENTS + TEXTS


def mutate_text(data, chance, mutate_bytes, words):
    """libFuzzer's own edit, or one of the words put in or in place of a token, or a line repeated."""
    choice = chance.random()
    if choice < 0.4 or not data:
        return mutate_bytes(data)
    if choice < 0.5:
        lines = data.splitlines(keepends=True)
        lines.insert(chance.randint(0, len(lines)), chance.choice(lines))
        return b"".join(lines)
    start, end = chance.choice(list(re.finditer(rb"(?s)[\w.-]+|.", data))).span()
    return data[:start] + chance.choice(words).encode() + data[chance.choice((start, end)) :]


def branches(tree):
    """Each place in a tree of dicts and lists, as its parent and its key."""
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from branches(tree[key])


def mutate_tree(tree, chance, values, donor):
    """Replace, remove, wrap or add one entry, in place. New entries come from the values or from the donor tree."""
    places = list(branches(tree))
    if not places:
        return
    parent, key = chance.choice(places)
    donated = list(branches(donor))
    choice = chance.random()
    if choice < 0.45:
        parent[key] = copy.deepcopy(chance.choice(values))
    elif choice < 0.55:
        del parent[key]
    elif choice < 0.6:
        parent[key] = [parent[key]]
    elif choice < 0.7:
        source, name = chance.choice(donated)
        parent[key] = copy.deepcopy(source[name])
    elif isinstance(parent, list):
        parent.append(copy.deepcopy(parent[key]))
    else:
        # An entry of a map that shares a key with this one is likely to belong here.
        related = [(source, name) for source, name in donated if isinstance(source, dict) and key in source]
        source, name = chance.choice(related or donated)
        parent[str(name)] = copy.deepcopy(source[name])
