import pytest
import tensorflow as tf
from playwright.sync_api import expect

import graphlens
from tests.importers.samples import PUBLIC_FILES, public_rows

_OPEN_ALL = """async (root) => {
  const list = root.querySelector("[role=tree]");
  const frame = () => new Promise((done) => setTimeout(done));
  for (let opened = 0; ; ) {
    const closed = list.querySelector("[aria-expanded=false]");
    if (closed) {
      closed.click();
      opened++;
      while (root.dataset.state === "loading") await frame();
      if (root.dataset.state !== "ready") return -1;
    } else if (list.scrollTop + list.clientHeight < list.scrollHeight - 2) {
      list.scrollTop += list.clientHeight;
      await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
    } else {
      return opened;
    }
  }
}"""


def open_all(picture):
    assert picture.root.evaluate(_OPEN_ALL) >= 0
    expect(picture.entries(expanded=False)).to_have_count(0)
    return picture.ready()


@pytest.mark.parametrize("row", public_rows(without="not_a_graph"))
def test_a_public_file_is_ready_with_all_boxes_open(row, exported):
    picture = open_all(exported(graphlens.show(PUBLIC_FILES / row["name"])))
    assert picture.entries().count() and picture.shapes("op") + picture.shapes("input")


def test_a_v1_saved_model_shows_nested_loops_raw_ops_and_its_other_meta_graph(samples, exported):
    picture = exported(graphlens.show(samples["v1/model"]))
    picture.click(r"While \(outer\)").click(r"While \(inner\)")
    outer, inner = picture.shapes("open loop")
    assert outer.holds(inner)
    picture.click("^Mul")
    picture.root.get_by_label("All ops").check()
    expect(picture.ready().entries(selected=True)).to_contain_text("Mul")
    assert picture.entries("NextIteration").count() == 4 and not picture.entries("While").count()
    picture.root.get_by_label("All ops").uncheck()
    picture.chooser.select_option(label="look_up(words: string[?])")
    assert picture.ready().find(r"hash_table \(words.txt\)")
    expect(picture.root.get_by_role("region", name="File")).to_contain_text("words.txt")


def test_the_magic_opens_a_file_and_fetches_a_function_from_the_kernel(samples, notebook_of):
    notebook = notebook_of("%load_ext graphlens", f'%graphlens "{samples["module"]}"')
    notebook.run(0, 1)
    picture = notebook.picture(1)
    assert picture.find(r"table \(words.txt\)")
    picture.chooser.select_option(label="scale(x: float32[2], times=1) · trace 1 of 2")
    assert picture.ready().find("factor")


def test_a_long_load_shows_progress_and_then_takes_it_back(notebook_of, lab, shared_page):
    graph = tf.compat.v1.GraphDef(node=[{"name": "x", "op": "Placeholder"}])
    # A file this large is announced at once, however quickly it is read.
    weights = graph.node.add(name="weights", op="Const")
    weights.attr["dtype"].type = tf.uint8.as_datatype_enum
    weights.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(tf.ones(101 << 20, tf.uint8)))
    (lab.folder / "work/long.pb").write_bytes(graph.SerializeToString())
    frames = []
    with shared_page.expect_websocket(lambda socket: "/channels" in socket.url) as kernel:
        notebook = notebook_of('import graphlens\ngraphlens.show("long.pb")')
    kernel.value.on("framereceived", lambda frame: frames.append(frame))
    notebook.run(0)
    assert notebook.picture(0).find("^x")
    assert any("reading long.pb" in str(frame) for frame in frames)
    expect(notebook.cell(0).locator(".jp-OutputArea")).not_to_contain_text("reading long.pb")
