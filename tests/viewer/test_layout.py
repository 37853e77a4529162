"""Runs the viewer's layout code and real Graphviz in Node, on random nested graphs."""

import collections
import json
import math
import subprocess
from pathlib import Path

import networkx as nx
import pytest
import tensorflow as tf

from tests import pictures, stories
from tests.programs import random_nest

pytestmark = pytest.mark.subprocess

JS = Path(__file__).parents[2] / "js"
SLACK = 1.5
STATES = [
    {"mode": mode, "share": share, "usesDot": uses_dot, "isFocused": is_focused}
    for mode in ("folded", "full")
    for share, uses_dot, is_focused in [
        (0, True, False),
        (0.5, True, False),
        (0.8, True, False),
        (1, True, False),
        (0.8, True, True),
        (0.8, False, False),
    ]
]


@pytest.fixture(scope="module")
def scenes_of(tmp_path_factory):
    program = tmp_path_factory.mktemp("layout") / "scenes.mjs"
    options = ["--bundle", "--platform=node", "--format=esm", f"--outfile={program}"]
    subprocess.run([JS / "node_modules/.bin/esbuild", JS / "test/scenes.ts", *options], check=True)

    def scenes_of(target, seed):
        request = {
            "parts": pictures.texts(target),
            "seed": seed,
            "states": STATES,
        }
        printed = subprocess.check_output(["node", program], input=json.dumps(request), text=True)
        result = json.loads(printed)
        assert result["failures"] == 0
        return result["scenes"]

    return scenes_of


def depth_in(point, rect):
    """Return the distance to the border: positive inside, and negative outside."""
    left, top, right, bottom = rect
    return min(point["x"] - left, right - point["x"], point["y"] - top, bottom - point["y"])


def check_boxes(scene, rects):
    assert sorted(set(rects) - {scene["root"]}) == sorted(scene["expected"]["boxes"])
    families = collections.defaultdict(list)
    for box in scene["boxes"]:
        families[box["parent"]].append(box)
    for parent, children in families.items():
        for child in children if parent in rects else ():
            left, top, right, bottom = child["rect"]
            for corner in ({"x": left, "y": top - 20}, {"x": right, "y": bottom}):
                assert depth_in(corner, rects[parent]) > 0, f"{child['id']} leaves {parent}"
        above = []
        for child in sorted(children, key=lambda each: each["rect"][1]):
            left, top, right, _ = child["rect"]
            above = [other for other in above if other["rect"][3] > top]
            for other in above:
                is_apart = other["rect"][2] <= left or right <= other["rect"][0]
                assert is_apart, f"{child['id']} overlaps {other['id']}"
            above.append(child)


def check_edges(scene, rects):
    assert len(scene["edges"]) == scene["expected"]["edges"]
    for edge in scene["edges"]:
        name = f"{edge['from']} to {edge['to']}"
        legs = [leg["points"] for leg in edge["legs"]]
        chain = nx.DiGraph()
        for index, leg in enumerate(legs):
            if abs(depth_in(leg[0], rects[edge["from"]])) < SLACK:
                chain.add_edge("from", index)
            if abs(depth_in(leg[-1], rects[edge["to"]])) < SLACK:
                chain.add_edge(index, "to")
            for following, other in enumerate(legs):
                if math.dist(leg[-1].values(), other[0].values()) < SLACK:
                    chain.add_edge(index, following)
        assert {"from", "to"} <= set(chain), f"{name} dangles"
        assert len(nx.shortest_path(chain, "from", "to")) == len(legs) + 2, f"{name} has a gap"


def check(scenes):
    for scene in scenes:
        rects = {box["id"]: box["rect"] for box in scene["boxes"]}
        assert len(rects) == len(scene["boxes"])
        check_boxes(scene, rects)
        check_edges(scene, rects)


def tall_chain():
    """Return a chain of ops that all differ, so that it is cut into chunks and not folded."""
    graph_def = tf.compat.v1.GraphDef()
    for number in range(2400):
        graph_def.node.add(name=f"n{number}", op=f"Step{number}", input=[f"n{number - 1}"])
    return graph_def


@pytest.mark.parametrize("seed", range(12))
def test_in_any_state_no_boxes_overlap_and_every_edge_is_connected(scenes_of, seed):
    check(scenes_of(random_nest(seed), seed))


@pytest.mark.parametrize(
    "build",
    [
        stories.train_step,
        stories.tf_keras_lstm,
        stories.pipeline,
        lambda: stories.unrolled_rnn(40),
        tall_chain,
        lambda: stories.v1_graph(control_flow_v2=False),
    ],
)
def test_the_same_holds_for_gradients_datasets_hubs_chains_and_cycles(scenes_of, build):
    check(scenes_of(build(), 0))
