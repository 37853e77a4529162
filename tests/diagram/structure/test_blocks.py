"""Blocks and stages, found by names and by wiring."""

import random

import keras
import networkx as nx
import pytest
import tensorflow as tf
from keras import layers

from graphlens.diagram.drawing import draw
from tests import real_models
from tests.pictures import children, levels, main_diagram, titles


def staged_network(name_of_sum=lambda stage, block: None):
    image = x = keras.Input((16, 16, 4))
    for stage, filters in ((1, 8), (2, 16), (3, 32)):
        x = layers.Conv2D(filters, 1, 2, name=f"stage{stage}_down")(x)
        for block in range(1, 5):
            name = f"stage{stage}_unit{block}"
            y = layers.Conv2D(filters, 3, padding="same", name=f"{name}_conv")(x)
            y = layers.BatchNormalization(name=f"{name}_bn")(y)
            x = layers.Add(name=name_of_sum(stage, block))([x, layers.ReLU(name=f"{name}_relu")(y)])
    return keras.Model(image, layers.Dense(2, name="head")(x))


@pytest.mark.slow
@pytest.mark.parametrize("is_stored", [False, True])
def test_names_give_stages_and_identical_blocks_fold_in_files_too(is_stored):
    model = staged_network()
    traced = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec([1, 16, 16, 4]))
    diagram = main_diagram(traced.graph.as_graph_def(add_shapes=True) if is_stored else traced)
    stages = [item for item in diagram.items if item.role == "stage"]
    assert [(item.title, item.label) for item in stages] == [
        (f"stage{number}", "(4 blocks)") for number in (1, 2, 3)
    ]
    assert [item.copies for item in diagram.items if item.copies] == [4, 4, 4]
    assert not [item for item in diagram.items if item.kind == "loop"]
    assert stages[1].notes[0].startswith("1×4×4×16")


@pytest.mark.slow
def test_layers_that_share_another_name_do_not_split_a_stage():
    diagram = main_diagram(staged_network(lambda stage, block: f"sum{block}_of_{stage}"))
    stages = [item.title for item in diagram.items if item.role == "stage"]
    assert stages == ["stage1", "stage2", "stage3"]


@pytest.mark.slow
def test_wiring_alone_gives_a_transformers_blocks():
    diagram = main_diagram(*real_models.functional_transformer())
    _, _, blocks, logits, _ = children(diagram)
    assert (blocks.title, blocks.label, logits.title) == ("block", "× 6", "logits")
    assert blocks.notes == ("numbered 1 to 6 · 2×12×32 · 8.5 k params each, 51 k in all",)
    assert [item.step for item in children(diagram, blocks.title)] == list(range(6))
    assert len(children(diagram, blocks.title, "block 4")) == 7


def test_a_u_net_is_cut_where_its_resolution_changes():
    stages = [item for item in children(main_diagram(*real_models.u_net())) if item.role]
    assert [int(item.notes[0].split("×")[1]) for item in stages] == [32, 16, 8, 4, 8, 16, 32]


@pytest.mark.slow
def test_an_encoder_and_its_decoder_fold_apart():
    diagram = main_diagram(*real_models.encoder_decoder())
    assert [item.copies for item in children(diagram) if item.role] == [4, 3]


def test_blocks_that_differ_or_share_their_weights_are_not_folded():
    def chain(makers):
        image = x = keras.Input((8, 8, 2))
        for make in makers:
            x = layers.ReLU()(make(x))
        return [item.copies for item in main_diagram(keras.Model(image, x)).items if item.copies]

    def conv(dilation):
        return layers.Conv2D(2, 3, padding="same", dilation_rate=dilation)

    assert chain([conv(1) for _ in range(8)]) == [8]
    assert chain([conv(1 + (n == 4)) for n in range(8)]) == [4, 3]
    assert chain([conv(1)] * 8) == []


def test_identical_parallel_branches_fold_and_are_not_a_loop():
    columns = [keras.Input((1,), dtype="int32") for _ in range(12)]
    branches = [layers.Flatten()(layers.Embedding(9, 4)(each)) for each in columns]
    (subgraph,) = levels(keras.Model(columns, layers.Concatenate()(branches)))
    assert subgraph.runs == []
    assert [item.copies for item in draw(subgraph, "folded").items if item.copies] == [12]


def test_a_short_model_keeps_all_its_layers_visible():
    names = [f"layer_{number}" for number in range(5)]
    model = keras.Sequential([keras.Input((4,)), *(layers.Dense(4, name=n) for n in names)])
    assert titles(main_diagram(model))[1:-1] == names


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_grouping_any_model_loses_no_op_makes_no_cycle_and_keeps_the_top_short(seed):
    choose = random.Random(seed)
    made = [keras.Input((4,))]
    for number in range(60):
        name = f"part{choose.randrange(number // 8 + 1)}_{number}" if seed % 2 else None
        if choose.random() < 0.3 and number > 2:
            made.append(layers.Add(name=name)([made[-1], choose.choice(made[-20:-1])]))
        else:
            made.append(layers.Dense(4, choose.choice([None, "relu"]), name=name)(made[-1]))
    (subgraph,) = levels(keras.Model(made[0], made[-1]))
    full, folded = draw(subgraph, "full"), draw(subgraph, "folded")
    assert sorted(i.row for i in full.items if i.row is not None) == list(range(len(subgraph.rows)))
    ways = {"": ()}
    for item in folded.items:
        assert item.id not in ways
        ways[item.id] = (*ways[item.parent], item.id)
    siblings = nx.DiGraph(
        next(pair for pair in zip(ways[e.source], ways[e.target], strict=False) if len({*pair}) > 1)
        for e in folded.edges
    )
    assert nx.is_directed_acyclic_graph(siblings)
    assert len(children(folded)) <= 12
