"""Finds the Keras layers that each op is in, from its name scopes and the weights it reads."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Sequence

from graphlens.ir.layer_names import unnumbered
from graphlens.ir.model import Function, Layer, Node

# Outermost first. None stands for a scope that fits several layers.
LayerChain = tuple[Layer | None, ...]


def explaining_layer(chain: LayerChain) -> Layer | None:
    """Return the layer whose source line is shown for the ops at the end of the chain.

    A layer that Keras made for another, such as an LSTM's cell, counts as part of that one.
    """
    found: Layer | None = None
    for layer in reversed(chain):
        if layer is None or (layer is not chain[-1] and layer.has_user_call):
            break
        if layer.is_container:
            if found or not layer.source:
                return found
            # Its line explains an op only if it made all the layers too, as `ResNet50()` does.
            return layer if all(each.source == layer.source for each in layer.sublayers) else None
        if found and layer.source != found.source:
            break
        found = layer if layer.source else None
    return found


class LayerScopes:
    """Resolves name scopes to layers.

    TensorFlow numbers a scope that it has seen before, so `dense_1` can be the layer of that name
    or the second call of `dense`.
    """

    def __init__(self, functions: Sequence[Function]) -> None:
        self._functions, roots = functions, functions[0].layers
        self._named: dict[str, list[Layer]] = collections.defaultdict(list)
        for layer in dict.fromkeys(each for root in roots for each in root.flattened()):
            if not layer.is_optimizer:
                self._named[layer.name].append(layer)
        self._callers: dict[int, list[tuple[int, Node]]] = collections.defaultdict(list)
        for number, function in enumerate(self._functions):
            for node in function.nodes:
                for body in node.bodies:
                    self._callers[body.function].append((number, node))
        self._chains: dict[tuple[int, str], LayerChain] = {}
        self._inside: dict[Layer, tuple[set[Layer], set[Layer], set[str]]] = {}
        self._scopes: dict[int, tuple[dict[str, set[str]], set[str]]] = {}
        self._variables: dict[int, dict[int, str]] = {}

    def chain(self, function: int, name: str) -> LayerChain:
        """Return the layers around the named op of the numbered function, outermost first."""
        return self._chain(function, name.rpartition("/")[0])

    def _chain(self, function: int, scope: str) -> LayerChain:
        if (function, scope) not in self._chains:
            # Ends the search in a recursive function.
            self._chains[function, scope] = ()
            if scope:
                outer = self.chain(function, scope)
                chain = outer + self._layer(function, scope, outer)
            else:
                chains = [self.chain(n, node.name) for n, node in self._callers[function]]
                chain = _shared(chains)
            self._chains[function, scope] = chain
        return self._chains[function, scope]

    def _layer(self, function: int, scope: str, outer: LayerChain) -> LayerChain:
        """Return the scope's layer as a chain of one, or an empty chain if it is not a layer."""
        label = scope.rpartition("/")[2]
        stem = unnumbered(label)
        found = [each for name in {label, stem} for each in self._named.get(name, ())]
        found = self._nearest(found, outer[-1] if outer else None) if found else found
        if len(found) > 1:
            weights, renumbered = self._scopes_of(function)
            read = weights.get(scope, set())
            found = [each for each in found if read & self._contents(each)[2]] or found
            if scope not in renumbered:
                # If this were a second call of `stem`, the layer `label` would be renumbered.
                found = [each for each in found if each.name == label] or found
            elif unnumbered(scope) not in weights:
                # Keras 3.12 numbers the scope of every layer.
                found = [each for each in found if each.name == stem] or found
        if len(found) > 1 and len({each.source for each in found}) > 1:
            return (None,)
        return tuple(found[:1])

    def _nearest(self, layers: list[Layer], around: Layer | None) -> list[Layer]:
        if around is None:
            return layers
        direct, below, _ = self._contents(around)
        inside = [e for e in layers if e in direct] or [e for e in layers if e in below]
        # Only a user's `call` can use a layer that is not one of its sublayers.
        return inside or [each for each in layers if around.has_user_call and each is not around]

    def _contents(self, layer: Layer) -> tuple[set[Layer], set[Layer], set[str]]:
        """Return a layer's direct sublayers, its sublayers at any depth, and its weight paths."""
        if layer not in self._inside:
            paths = {each.path for each in layer.all_weights()}
            self._inside[layer] = set(layer.sublayers), set(layer.flattened()) - {layer}, paths
        return self._inside[layer]

    def _scopes_of(self, function: int) -> tuple[dict[str, set[str]], set[str]]:
        """Return the weights read in each scope, and the scopes that also occur with a number."""
        if function not in self._scopes:
            variables = self._variables_of(function)
            weights: dict[str, set[str]] = {}
            for node in self._functions[function].nodes:
                read = [variables[ref.node] for ref in node.inputs if ref.node in variables]
                for scope in _prefixes(node.name):
                    weights.setdefault(scope, set()).update(read)
            renumbered = {unnumbered(each) for each in weights if unnumbered(each) != each}
            self._scopes[function] = weights, renumbered
        return self._scopes[function]

    def _variables_of(self, number: int) -> dict[int, str]:
        """Return the variable path of each node that is a variable, or a parameter fed by one."""
        if number not in self._variables:
            function = self._functions[number]
            nodes = enumerate(function.nodes)
            found = self._variables[number] = {i: n.variable.path for i, n in nodes if n.variable}
            for caller, node in self._callers[number][:1]:
                outer = self._variables_of(caller)
                body = next(each for each in node.bodies if each.function == number)
                for parameter, fed in zip(function.parameters, body.arguments, strict=False):
                    if fed is not None and (path := outer.get(node.inputs[fed].node)):
                        found[parameter] = path
        return self._variables[number]


def _prefixes(name: str) -> Iterable[str]:
    while name := name.rpartition("/")[0]:
        yield name


def _shared(chains: list[LayerChain]) -> LayerChain:
    """Return the layers that all callers of a function are in, then None if the callers differ."""
    if len(set(chains)) <= 1:
        return next(iter(chains), ())
    shared = itertools.takewhile(lambda each: len(set(each)) == 1, zip(*chains, strict=False))
    return (*(each[0] for each in shared), None)
