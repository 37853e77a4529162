"""Groups a long run of layers into blocks and stages, and folds identical blocks into one."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable, Mapping, Sequence

from graphlens.diagram.structure import wiring
from graphlens.diagram.structure.boxes import Box, block_count, feeders, group, ranks
from graphlens.diagram.structure.names import named_spans
from graphlens.diagram.structure.structural_hash import Repeat, StructuralHasher, repeats

# How many rows of boxes fit in a small view at a readable size.
MOST_RANKS = 10
# A box that the user opens may be taller than the view, because scrolling beats another click.
_MOST_INNER_RANKS = 16
_MOST_BOXES = 30
_LEAST_LAYERS = 4
_LEAST_SIDE_BY_SIDE = 5


def _is_long(boxes: Sequence[Box], most: int) -> bool:
    layers = itertools.islice(filter(_is_layer, boxes), _LEAST_LAYERS)
    if len(boxes) <= most or len(list(layers)) < _LEAST_LAYERS:
        return False
    return len(boxes) > _MOST_BOXES or max(ranks(boxes)) > most


def _is_layer(box: Box) -> bool:
    return bool(box.members or box.layer or box.has_matrix or (box.children and box.weights))


def _is_composite(box: Box) -> bool:
    if box.members or len(box.children) < 2:
        return bool(box.members)
    inside = (each for child in box.children for each in child.originals)
    return sum(bool(each.weights) for each in inside if each.scope) > 1


def may_group(boxes: Sequence[Box]) -> bool:
    """True if some of the boxes might be grouped. This quick test spares most layers' insides."""
    if len(boxes) > MOST_RANKS:
        weighted = [box for box in boxes if box.weights or box.layer]
        if (
            sum(map(_is_layer, weighted)) >= _LEAST_LAYERS
            or sum([bool(e.scope) for e in weighted]) > 1
        ):
            return True
    return _may_fold(boxes, is_needed=False)


def _may_fold(boxes: Sequence[Box], is_needed: bool) -> bool:
    weighted = len([box for box in boxes if box.weights])
    if weighted < 3 - is_needed:
        return False
    return is_needed or weighted >= _LEAST_SIDE_BY_SIDE or any(map(_is_composite, boxes))


class Blocks:
    """Groups the children of one box, which must be in the order of the data flow."""

    def __init__(
        self, exact: StructuralHasher, loose: StructuralHasher, is_in_block: bool = False
    ) -> None:
        self._exact, self._loose, self._is_in_block = exact, loose, is_in_block
        # For each distinct block, the ops of its first copy and the box that they were put into.
        self._blocks: dict[Hashable, tuple[Sequence[Box], Box]] = {}

    def arrange(self, boxes: Sequence[Box], prefix: str = "", most: int = MOST_RANKS) -> list[Box]:
        """Return the boxes grouped so that they take about `most` rows or fewer.

        `prefix` is the part of their names that they are known to share.
        """
        # A block that is a Keras layer has its box already, and only needs folding.
        folded = self._folded(boxes, is_needed=False)
        are_layers = not any([box.children[0].members for box in folded if box.item.copies])  # noqa: C419
        if not _is_long(folded if are_layers else boxes, most):
            return folded
        spans = named_spans(boxes, prefix)
        while len(spans) == 1:
            spans = named_spans(boxes, spans[0][0])
        pieces = wiring.split_at_bottlenecks(boxes)
        has_long_shortcuts = wiring.has_long_shortcuts(pieces)
        stages = wiring.by_resolution(boxes) if has_long_shortcuts else []
        is_u_net = has_long_shortcuts and wiring.is_u_shaped(stages)
        if spans:
            units = [self._named(key, span) if key else span[0] for key, span in spans]
        elif is_u_net or (has_long_shortcuts and _are_stages(stages)):
            if is_u_net and len(stages) > most:
                stages = _joined(stages, keeps_shortcuts=True)
            units = [box for each in stages for box in self._stage(self._inside(each, prefix))]
        else:
            if are_layers and len(folded) < len(boxes):
                pieces = wiring.split_at_bottlenecks(folded)
            units = self._by_wiring(wiring.segments(pieces))
        units = self._folded(units, is_needed=True)
        # With only a few boxes too many, merge them: stages would hide their names.
        if _is_long(units, most) and (not spans or len(units) > 1.6 * most):
            stages = wiring.by_resolution(units)
            if _are_stages(stages):
                units = [box for each in stages for box in self._stage(_merged(each))]
        for box in units if is_u_net else ():
            box.is_narrow = True
        return _merged(units, most, keeps_shortcuts=is_u_net)

    def _inside(self, boxes: Sequence[Box], prefix: str) -> list[Box]:
        return self.arrange(boxes, prefix, _MOST_INNER_RANKS)

    def _named(self, key: str, boxes: Sequence[Box]) -> Box:
        children = self._inside(boxes, key)
        is_numbered = any(each.isdigit() for each in key[-2:])
        is_stage = block_count(children) > 1
        return group("stage" if is_stage else "block" if is_numbered else "group", key, children)

    def _block(self, boxes: Sequence[Box], whole: int) -> Box:
        if len(boxes) == 1:
            return boxes[0]
        if not _MOST_INNER_RANKS < len(boxes) < whole or not (key := self._block_key(boxes)):
            return self._new_block(boxes, whole)
        if key not in self._blocks:
            self._blocks[key] = boxes, self._new_block(boxes, whole)
            return self._blocks[key][1]
        first, block = self._blocks[key]
        return _grouped_like(block, dict(zip(first, boxes, strict=True)))

    def _block_key(self, boxes: Sequence[Box]) -> Hashable:
        """Return all that decides how these ops are grouped. None if any has a name or contents."""
        if any([box.scope or box.children or box.layer for box in boxes]):  # noqa: C419
            return None
        places: dict[object, int] = collections.defaultdict(itertools.count().__next__)
        read = [each for box in boxes for each in (box, *box.sources, None, *box.weights, None)]
        shapes = [box.shape for box in boxes]
        return *map(self._exact.one, boxes), *map(places.__getitem__, read), *shapes

    def _new_block(self, boxes: Sequence[Box], whole: int) -> Box:
        if len(boxes) == whole or not _is_long(boxes, _MOST_INNER_RANKS):
            children = _merged(boxes)
        else:
            inner = Blocks(self._exact, self._loose, is_in_block=True)
            children = inner.arrange(boxes, most=_MOST_INNER_RANKS)
        return group("group" if self._is_in_block else "block", "", children)

    def _stage(self, boxes: Sequence[Box]) -> Sequence[Box]:
        is_plain = sum(box.has_matrix for box in boxes) < 2 and not any(map(_is_composite, boxes))
        if len(boxes) <= 1 + is_plain:
            return boxes
        if is_plain or self._is_in_block or not any(box.weights for box in boxes):
            return [group("group", "", boxes)]
        return [group("stage", "", boxes)]

    def _by_wiring(self, pieces: Sequence[Sequence[Box]]) -> list[Box]:
        whole = sum(map(len, pieces))
        has_matrix = [any(box.has_matrix for box in piece) for piece in pieces].__getitem__
        patterns = repeats(
            [self._loose.of(piece) for piece in pieces],
            has_matrix,
            lambda each: any(map(has_matrix, range(each.start, each.start + each.period))),
        )
        starts = {span.start: span.stop for pattern in patterns for span in pattern.spans()}
        units, place = [], 0
        while place < len(pieces):
            stop = starts.get(place, place + 1)
            # A layer with no kernel after a block, such as its activation, joins the block.
            while (
                place not in starts
                and len(pieces[place]) > 1
                and stop < len(pieces)
                and stop not in starts
                and not has_matrix(stop)
                and pieces[stop][-1].shape == pieces[place][-1].shape
            ):
                stop += 1
            boxes = [box for piece in pieces[place:stop] for box in piece]
            # Folded blocks are the main part of a model, and stay visible.
            units += boxes if any(b.item.copies for b in boxes) else [self._block(boxes, whole)]
            place = stop
        return units

    def _folded(self, boxes: Sequence[Box], is_needed: bool) -> list[Box]:
        """Fold identical neighbours that each have their own weights into one box."""
        if not _may_fold(boxes, is_needed):
            return list(boxes)

        def is_wanted(repeat: Repeat) -> bool:
            copies = [boxes[span] for span in repeat.spans()]
            weights = [{path for box in copy for path in box.weights} for copy in copies]
            if not weights[0] or len(set().union(*weights)) < sum(map(len, weights)):
                return False
            if len({self._exact.of(copy) for copy in copies}) > 1:
                return False
            if not any(feeders([group("group", "", copy) for copy in copies])):
                return repeat.times >= _LEAST_SIDE_BY_SIDE
            is_block = any(map(_is_composite, copies[0]))
            return (is_needed and is_block) or (repeat.times > 2 and (is_needed or is_block))

        tokens = list(map(self._exact.one, boxes))
        folded, done = [], 0
        for repeat in repeats(tokens, lambda place: boxes[place].has_matrix, is_wanted):
            copies = [
                group("block", "", each) if len(each := boxes[span]) > 1 else each[0]
                for span in repeat.spans()
            ]
            folded += [*boxes[done : repeat.start], fold_copies("", copies)]
            done = repeat.stop
        return [*folded, *boxes[done:]]


def _grouped_like(model: Box, twins: Mapping[Box, Box]) -> Box:
    """Group the twins of a block's ops in the same way as those ops."""
    if model.members:
        children = [_grouped_like(each, twins) for each in model.children]
        item = model.item
        box = fold_copies("", children) if item.copies else group(item.role, item.title, children)
    else:
        box = twins[model]
    box.is_narrow = model.is_narrow
    return box


def _merged(
    boxes: Sequence[Box], most: int = _MOST_INNER_RANKS, keeps_shortcuts: bool = False
) -> list[Box]:
    """Join the smallest neighbours until the boxes fit. This is the last resort."""
    if not _is_long(boxes, most):
        return list(boxes)
    size = -(-len(boxes) // (10 * MOST_RANKS))
    spans = [list(boxes[start : start + size]) for start in range(0, len(boxes), size)]
    joined = _joined(spans, keeps_shortcuts)
    return [group("group", "", _merged(span)) if len(span) > 1 else span[0] for span in joined]


def _joined(spans: list[list[Box]], keeps_shortcuts: bool) -> list[list[Box]]:
    """Join the smallest neighbours. With `keeps_shortcuts`, avoid hiding a skip connection."""
    spans = [list(each) for each in spans]
    sizes = [sum(len(box.originals) + 2 * box.has_matrix for box in span) for span in spans]

    def cost(place: int) -> int:
        """Rate a join. A group should begin at a kernel, and the last layer stay visible."""
        layers = sizes[place] + sizes[place + 1]
        if keeps_shortcuts and wiring.has_shortcut(spans[place], spans[place + 1]):
            return sum(sizes) + layers
        return layers + 4 * spans[place + 1][0].has_matrix + 8 * (place + 2 == len(spans))

    costs = list(map(cost, range(len(spans) - 1)))
    while len(spans) > MOST_RANKS - keeps_shortcuts:
        place = costs.index(min(costs))
        spans[place] += spans.pop(place + 1)
        sizes[place] += sizes.pop(place + 1)
        del costs[place]
        for each in range(max(0, place - 1), min(place + 1, len(costs))):
            costs[each] = cost(each)
    return spans


def fold_copies(title: str, copies: Sequence[Box]) -> Box:
    """Return one box that stands for these identical boxes."""
    box = group("repeat", title, copies)
    box.item.label, box.item.copies = f"× {len(copies):,}", len(copies)
    return box


def _are_stages(spans: Sequence[Sequence[Box]]) -> bool:
    return 3 <= len(spans) <= min(1.5 * MOST_RANKS, sum(map(len, spans)) / 1.5)
