"""The order of answers in words: as the user gives it, or that of a common English scale."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise

import numpy as np

from radixel._base.errors import InputError
from radixel._base.text import format_list, truncate_middle
from radixel.readers.guess.knowledge import KNOWN, matches
from radixel.readers.options import match_columns
from radixel.table.recoding import to_float_array
from radixel.table.table import Categories, Table
from radixel.table.text_keys import compute_category_keys

_ANSWERS = KNOWN["answers"]
_MOST_STEPS = 30
_NUMBER = r"\d+(?:\.\d+)?"

type Levels = tuple[str, ...]
type Ranks = list[float] | None


def with_orders(table: Table, given: Sequence[str] = (), *, skipped: Collection[int] = ()) -> Table:
    """Answers outside a scale, such as "don't know", become missing. Nothing is guessed of the
    `skipped` columns."""
    free = table.categories.keys() - skipped
    guessed = _guessed(
        {j: own.levels for j, own in table.categories.items() if j in free and not own.ordered}
    )
    guessed |= _trimmed(
        {j: own.levels for j, own in table.categories.items() if j in free and own.ordered}
    )
    if not (given or guessed):
        return table
    values, names = (
        to_float_array(table),
        table.variables or [str(j + 1) for j in range(table.shape[1])],
    )
    asked = {j: steps for text in given for j, steps in _given(text, table, values)}
    orders = guessed | asked
    outside: dict[int, list[str]] = {}
    for j, steps in orders.items():
        codes, answers = _answers(table, values, j)
        rank_of = {key: rank for rank, key in enumerate(compute_category_keys(steps))}
        ranks = np.array(
            [rank_of.get(key, np.nan) for key in compute_category_keys(answers)] + [np.nan]
        )
        outside[j] = [own for own, rank in zip(answers, ranks, strict=False) if rank != rank]
        values[:, j] = ranks[np.searchsorted(codes, values[:, j])]
    notes = []
    for steps in dict.fromkeys(orders.values()):
        columns = [j for j in orders if orders[j] == steps]
        apart = dict.fromkeys(own for j in columns for own in outside[j])
        notes.append(
            f"Ordered {format_list((names[j] for j in columns), 2)} "
            f"as {truncate_middle(' < '.join(steps), 200)}"
            + f", with {format_list(apart)} as missing" * bool(apart)
            + " (else --order, or --keep text)" * (columns[0] not in asked)
            + "."
        )
    ordered = {j: Categories(steps, ordered=True) for j, steps in orders.items()}
    return replace(
        table,
        values=values,
        categories=dict(sorted({**table.categories, **ordered}.items())),
        missing_codes=(),
        notes=(*table.notes, *notes),
    )


def _answers(table: Table, values: np.ndarray, j: int) -> tuple[np.ndarray, list[str]]:
    """The codes that a column holds, and what they stand for."""
    codes, own = np.unique(values[~np.isnan(values[:, j]), j]), table.categories.get(j)
    return codes, [own.levels[int(code)] if own else f"{code:.15g}" for code in codes]


def _given(text: str, table: Table, values: np.ndarray) -> Iterator[tuple[int, Levels]]:
    """From [COLUMNS=]A<B<C. An answer may itself start with <, as "<18" does."""
    parts = re.fullmatch(r"(?:([^<]*[^<>])=)?(.*)", text, re.DOTALL)
    assert parts is not None
    steps = tuple(step.strip() for step in re.findall(r"(?:^|<)\s*(<?[^<]*)", parts[2]))
    if len(keys := set(compute_category_keys(steps))) < max(2, len(steps)) or "" in keys:
        raise InputError(
            f"--order {text!r} needs two or more different answers, as in low<mid<high."
        )
    named, n_found = match_columns(table.variables or (), parts[1] or (), "--order"), 0
    in_numbers = all(re.fullmatch(r"-?\d+", key) for key in keys)
    for j in named or (range(table.shape[1]) if in_numbers else table.categories):
        answers = _answers(table, values, j)[1]
        pairs = list(zip(answers, compute_category_keys(answers), strict=True))
        unlisted = [own for own, key in pairs if key not in keys and not _is_outside(key)]
        if named and unlisted:
            raise InputError(
                f"{(table.variables or ())[j]!r} also has the answers {format_list(unlisted)}. "
                "Add them to --order, or name them with --missing."
            )
        if named or (not unlisted and any(key in keys for _, key in pairs)):
            n_found += 1
            yield j, steps
    if not n_found:
        raise InputError(f"No column has only the answers of --order {text!r}. List them all.")


def _guessed(columns: dict[int, Levels]) -> dict[int, Levels]:
    """An item that lacks some answers takes them from a fuller one on the same scale."""
    distinct = {
        own: compute_category_keys(own)
        for own in {*columns.values()}
        if 1 < len(own) <= _MOST_STEPS
    }
    inside = {
        own: {key: level for key, level in zip(keys, own, strict=True) if key in steps}
        for own, keys in distinct.items()
        for steps in [_steps_among(keys)]
    }
    scales = {
        frozenset(own): tuple(own[key] for key in order)
        for own in sorted(inside.values(), key=lambda own: (-len(own), *own.values()))
        if (order := _in_order(tuple(own)))
    }
    fullest = {
        levels: next((steps for keys, steps in scales.items() if own.keys() <= keys), ())
        for levels, own in inside.items()
        if len(own) > 1
    }
    return {j: fullest[own] for j, own in columns.items() if fullest.get(own)}


def _trimmed(columns: dict[int, Levels]) -> dict[int, Levels]:
    """Ordered answers, less those outside the scale that were coded past either end of it."""
    found = {}
    for levels in {*columns.values()}:
        steps = set(_steps_among(keys := compute_category_keys(levels)))
        inside = [i for i, key in enumerate(keys) if key in steps]
        if len(inside) > 1 and inside[-1] - inside[0] < len(levels) - 1:
            found[levels] = levels[inside[0] : inside[-1] + 1]
    return {j: found[own] for j, own in columns.items() if own in found}


def _steps_among(keys: list[str]) -> list[str]:
    """ "Unsure" is outside most scales, but not one of how sure someone is."""
    inside = [key for key in keys if not _is_outside(key)]
    words = {word for key in inside for word in key.split()}
    return [key for key in keys if key in inside or key in words]


def _is_outside(key: str) -> bool:
    return matches(_ANSWERS["outside"], _bare(key))


def _bare(key: str) -> str:
    return re.sub(r"\s*[(\[].*[)\]]$", "", key).replace("_", " ") or key


@cache
def _in_order(keys: Levels) -> list[str] | None:
    rankers: list[Callable[[list[str]], Ranks]] = [_by_number, _by_degree]
    rankers += [partial(_by_steps, steps) for steps in _ANSWERS["steps"]]
    for ranker in rankers if len(keys) > 2 else ():
        ranks = ranker([*keys] if ranker is _by_number else [*map(_bare, keys)])
        if ranks and len(set(ranks)) == len(keys):
            return [key for _, key in sorted(zip(ranks, keys, strict=True))]
    return None


def _by_steps(steps: list[str], keys: list[str]) -> Ranks:
    found = [[i for i, step in enumerate(steps) if matches(step, key)] for key in keys]
    return [own[0] for own in found] if all(found) else None


def _by_degree(keys: list[str]) -> Ranks:
    """One stem, with words for how strongly it or its opposite holds."""
    adverbs = [*_ANSWERS["denials"], *_ANSWERS["degrees"]]
    found: list[tuple[int, str] | None] = []
    for key in (re.sub(r"^((yes|no), |i )", "", own) for own in keys):
        key = re.sub(r"^not (.+) at all$", r"not at all \1", key)
        forms = (
            (len(match[1] or match[2]), i, match[1] or match[2])
            for i, words in enumerate(adverbs)
            if (match := re.fullmatch(rf"(?:{words}) ?\b([a-z ]+)|([a-z ]+) (?:{words})", key))
        )
        least = min(forms, default=None)
        if least is None and not matches(_ANSWERS["middle"], key):
            return None
        found.append(None if matches(_ANSWERS["middle"], key) or least is None else least[1:])
    stems = sorted({own[1] for own in found if own}, key=len)
    against = [
        one
        for one in stems
        for other in stems
        if re.fullmatch(f"(un|dis|in|im|ir){other}", one)
        or matches(_ANSWERS["opposites"].get(one, ""), other)
    ]
    if len(stems) != 1 + len(against) or len(against) > 1:
        return None
    n_denials = len(_ANSWERS["denials"])
    return [
        0
        if own is None
        else (own[0] - n_denials + (own[0] >= n_denials)) * (-1) ** (own[1] in against)
        for own in found
    ]


def _by_number(keys: list[str]) -> Ranks:
    """Ranges that do not overlap, such as "18-29" and "under 18"; or numbered answers."""
    texts = [re.sub(r"(?<=\d),(?=\d{3})|[$€£%]", "", key) for key in keys]
    for shorthand, spelt in _ANSWERS["shorthands"]:
        texts = [re.sub(shorthand, spelt, text) for text in texts]
    below, above = (
        r"(?:<=?|≤|under|less than|fewer than|below|up to)",
        r"(?:>=?|≥|over|more than|above)",
    )
    spans, units = [], set()
    are_times = all(re.search(r"\d\+? (day|week|month|year)", text) for text in texts)
    for text in texts:
        pattern = rf"({below})?({above})? ?({_NUMBER})(?:(?:-| to )({_NUMBER}))?(\+?)(\D*)"
        if not (match := re.fullmatch(pattern, "0" if text in ("none", "never") else text)):
            return None
        low, high = float(match[3]), float(match[4] or match[3])
        if are_times and (days := _ANSWERS["days"].get(match[6].split()[0].rstrip("s"))):
            low, high = low * days, high * days
        open_end = re.search(
            r"(or|and) (more|over|above|older|higher|(less|under|below|younger|fewer))", match[6]
        )
        if match[1] or (open_end and open_end[3]):
            low = -np.inf
        elif match[2] or match[5] or open_end:
            high = np.inf
        spans.append((low, high))
        units.add(re.sub(r"(or|and) \w+|\b(old|ago|day|week|month|year)s?\b|s\b|\W", "", match[6]))
    ordered = sorted(spans)
    if any(low > high for low, high in spans) or any(a[1] > b[0] for a, b in pairwise(ordered)):
        return None
    if all(low == high for low, high in spans):
        # "1 - Never", "2", "3 - Often" is a scale, but "1 - Paris", "2 - Rome" is a code book.
        labelled_ends = "" in units and len(units) > 1
        words = tuple(re.sub(r"^[\d\W]+", "", text) for text in texts)
        if not (labelled_ends or ("" not in words and _in_order(words))):
            return None
    elif len(units - {""}) > 1:
        return None
    return [ordered.index(span) for span in spans]
