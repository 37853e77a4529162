"""Keeps the text on boxes short, and different from the text on their neighbours."""

from __future__ import annotations

import collections
import re

from graphlens.diagram.items import Diagram, Item

_LONGEST_TITLE, _LONGEST_LABEL, _LONGEST_DETAIL = 36, 32, 44
_LONGEST_NOTE = 64
_BETWEEN_FACTS = " · "
# A longer run of letters is data, such as a hash, and not a word.
_LONGEST_WORD = 64
# The best place for a cut comes first. `0.5` and `1e-07` are each one word.
_SEPARATORS = [re.compile(each) for each in (", ", "[ /]+", r"(?:[\s/_:;,]|[.-](?!\d))+")]


def shortened(diagram: Diagram) -> Diagram:
    """Shorten the long titles, labels and details of a diagram, and wrap its long notes."""
    title, label, detail = _LONGEST_TITLE, _LONGEST_LABEL, _LONGEST_DETAIL
    too_long = {
        item.parent
        for item in diagram.items
        if len(item.title) > title or len(item.label) > label or len(item.detail) > detail
    }
    siblings: dict[str, list[Item]] = {}
    for item in diagram.items:
        if item.parent in too_long:
            siblings.setdefault(item.parent, []).append(item)
        for note in item.notes:
            if len(note) > _LONGEST_NOTE:
                item.notes = tuple([line for each in item.notes for line in _wrapped(each)])
                break
    for children in siblings.values():
        titles = _distinct({item.title for item in children}, _LONGEST_TITLE)
        labels = _distinct({item.label for item in children}, _LONGEST_LABEL)
        details = _distinct({item.detail for item in children}, _LONGEST_DETAIL)
        for item in children:
            item.title, item.label = titles[item.title], labels[item.label]
            item.detail = details[item.detail]
    return diagram


def _distinct(texts: set[str], longest: int) -> dict[str, str]:
    """Shorten each text, but less where two would then be the same."""
    short = {text: shorten(text, longest) for text in texts}
    while len(set(short.values())) < len(texts):
        longest += 8
        counts = collections.Counter(short.values())
        short = {t: shorten(t, longest) if counts[cut] > 1 else cut for t, cut in short.items()}
    return short


def shorten(text: str, longest: int) -> str:
    """Replace whole words in the middle of a long text with an ellipsis.

    The first and the last word always stay, so the result can be longer than `longest`.
    """
    if len(text) <= longest:
        return text
    for separator in _SEPARATORS:
        short = _without_middle(text, separator, longest)
        if longest // 2 <= len(short) <= longest:
            return short
    most = longest + _LONGEST_WORD
    return short if len(short) <= most else f"{short[: most // 2]}…{short[-most // 2 :]}"


def _without_middle(text: str, separator: re.Pattern[str], longest: int) -> str:
    """Keep as many parts at both ends as fit, each with its separator."""
    gaps = [gap for gap in separator.finditer(text) if gap.start() and gap.end() < len(text)]
    if len(gaps) < 2:
        return text

    def length(first: int, last: int) -> int:
        return gaps[first].end() + 1 + len(text) - gaps[last].start()

    first, last = 0, len(gaps) - 1
    while last - first > 1:
        fitting = [e for e in ((first + 1, last), (first, last - 1)) if length(*e) <= longest]
        if not fitting:
            break
        is_head_shorter = gaps[first].end() <= len(text) - gaps[last].start()
        first, last = fitting[0 if is_head_shorter else -1]
    return min(text, f"{text[: gaps[first].end()]}…{text[gaps[last].start() :]}", key=len)


def _wrapped(note: str) -> list[str]:
    """Split a long note into lines between its facts, so that none of them is lost."""
    lines: list[str] = []
    for fact in note.split(_BETWEEN_FACTS):
        if lines and len(lines[-1] + _BETWEEN_FACTS + fact) <= _LONGEST_NOTE:
            lines[-1] += _BETWEEN_FACTS + fact
        else:
            lines.append(shorten(fact, _LONGEST_NOTE))
    return lines
