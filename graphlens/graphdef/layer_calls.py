"""Finds the line that made a layer in the user's source, if no recording saw it being made."""

from __future__ import annotations

import ast
import collections
import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from graphlens.ir.layer_names import unnumbered
from graphlens.ir.model import Layer
from graphlens.location import Source
from graphlens.source.slicing import SourceCall, calls_behind

# Keras keeps another value for these than the one that was given.
_CONVERTED = ("initializer", "regularizer", "constraint", "dtype")
_ALIASES = (("MaxPooling", "MaxPool"), ("AveragePooling", "AvgPool"), ("Conv", "Convolution"))


def with_lines(roots: tuple[Layer, ...], lines: Iterable[Source]) -> tuple[Layer, ...]:
    """Give each layer the one call that can have made it, among those that lead to `lines`."""
    layers = [each for each in _written_by_users(roots) if not each.is_container]
    if all(each.source for each in layers):
        return roots
    classes = {name: each.class_name for each in layers for name in spellings(each.class_name)}
    sites = [each._replace(callee=classes[each.callee]) for each in calls_behind(lines, classes)]
    # The LSTM in `Bidirectional(LSTM(4))` is a part of that layer, and not one of `layers`.
    built_in = {each.class_name for each in layers if not each.has_user_call}
    parts = {part for site in sites if site.callee in built_in for part in site.call.args}
    by_class: dict[str, list[SourceCall]] = collections.defaultdict(list)
    for site in (each for each in sites if each.call not in parts):
        by_class[site.callee].append(site)
    parents = {
        each: layer for root in roots for layer in root.flattened() for each in layer.sublayers
    }
    fitting = {
        layer: [
            site for site in by_class[layer.class_name] if _fits(site, layer, parents.get(layer))
        ]
        for layer in layers
    }
    # A model with a layer that nothing here can have made comes from elsewhere, such as a file.
    foreign = {
        parents[layer]
        for layer in layers
        if not fitting[layer] and layer in parents and parents[layer].is_container
    }
    found: dict[Layer, Source] = {}
    for name, sites in by_class.items():
        own = [e for e in layers if e.class_name == name and parents.get(e) not in foreign]
        for layer, site in _in_order(own, sites):
            fitting[layer] = [site] if site in fitting[layer] else fitting[layer]
        for layer in own:
            if len({site.source for site in fitting[layer]}) == 1:
                found[layer] = fitting[layer][0].source

    @functools.cache
    def rebuilt(layer: Layer) -> Layer:
        sublayers = tuple(map(rebuilt, layer.sublayers))
        return replace(layer, source=layer.source or found.get(layer), sublayers=sublayers)

    return tuple(map(rebuilt, roots))


def spellings(class_name: str) -> set[str]:
    """Return a class's name with Keras's other names for it, such as `MaxPool2D`."""
    return {class_name, *(class_name.replace(*each) for each in _ALIASES)}


def _written_by_users(roots: Sequence[Layer]) -> list[Layer]:
    """Return the layers, without those that Keras makes for a model or inside another layer."""
    found = dict.fromkeys(each for each in roots if not each.is_optimizer)
    for layer in (pending := list(found)):
        if layer.is_container or layer.has_user_call:
            new = [each for each in layer.sublayers if each not in found]
            found |= dict.fromkeys(new)
            pending += new
    return [each for each in found if not each.is_implicit]


def _fits(site: SourceCall, layer: Layer, parent: Layer | None) -> bool:
    """True if the call's literal arguments, and the attribute that it sets, match the layer."""
    if site.attribute and parent and site.attribute[0] == parent.class_name:
        is_held = layer.title != layer.name
        if is_held and site.attribute[1] != layer.title:
            return False
    given = dict(zip(layer.parameters, site.call.args, strict=False))
    if any(isinstance(each, ast.Starred) for each in site.call.args):
        given = {}
    given |= {each.arg or "**": each.value for each in site.call.keywords}
    if not given.keys() & {"name", "**"} and not layer.has_generated_name:
        return False
    kept = {**dict(layer.config), "name": layer.name}
    return all(
        _agrees(node, kept.get(k)) for k, node in given.items() if not k.endswith(_CONVERTED)
    )


def _agrees(node: ast.expr, kept: object) -> bool:
    try:
        value = ast.literal_eval(node)
    except (ValueError, TypeError):
        return True
    if isinstance(value, str) and isinstance(kept, str):
        return value.lower().replace("swish", "silu") == kept.lower().replace("swish", "silu")
    if isinstance(value, int | float) and isinstance(kept, int | float | tuple):
        return {value} == set(kept if isinstance(kept, tuple) else [kept])
    return not (isinstance(value, tuple) and isinstance(kept, tuple)) or value == kept


def _in_order(layers: list[Layer], sites: list[SourceCall]) -> Iterable[tuple[Layer, SourceCall]]:
    """Pair calls that each ran once with their layers, which Keras numbers as they are made."""
    layers = [each for each in layers if each.has_generated_name]
    sites = [each for each in sites if all(k.arg != "name" for k in each.call.keywords)]
    numbers = {int(each.name[len(unnumbered(each.name)) + 1 :] or 0): each for each in layers}
    if not len(numbers) == len(layers) == len(sites) or len({e.branch for e in sites}) != 1:
        return ()
    return zip((numbers[each] for each in sorted(numbers)), sites, strict=True)
