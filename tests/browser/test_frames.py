"""A real kernel whose outputs each get a frame of their own, as in Colab.

`make test-colab` runs this on Colab's versions. Colab's own page cannot be had, so a few lines
stand in for its widget manager.
"""

import base64
import os

import pytest
from jupyter_client.manager import start_new_kernel
from playwright.sync_api import expect

from tests.browser.lab import REPOSITORY
from tests.browser.picture import Picture
from tests.forked_python import forked_kernel

WIDGET = "application/vnd.jupyter.widget-view+json"
_RENDER = """async ([state, buffers]) => {
  for (const [path, text] of buffers) {
    const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
    path.slice(0, -1).reduce((at, key) => at[key], state)[path.at(-1)] = new DataView(bytes.buffer);
  }
  const ignore = () => {};
  const model = { on: ignore, off: ignore, send: ignore, save_changes: ignore };
  model.get = (name) => state[name];
  model.set = (name, value) => { state[name] = value };
  const module = new Blob([state._esm], { type: "text/javascript" });
  const widget = await (await import(URL.createObjectURL(module))).default();
  widget.initialize({ model });
  widget.render({ model, el: document.body.appendChild(document.createElement("div")) });
}"""


@pytest.fixture
def run(tmp_path):
    """Runs a cell, and gives its outputs, each with its widget's state."""
    environment = {**os.environ, "PYTHONPATH": str(REPOSITORY), "IPYTHONDIR": str(tmp_path)}
    manager, client = start_new_kernel(kernel_name=forked_kernel(), cwd=tmp_path, env=environment)

    def run(code):
        content = {"code": code, "silent": False, "store_history": True, "allow_stdin": True}
        request = client.session.msg("execute_request", content, metadata={"colab": {}})
        client.shell_channel.send(request)
        states, outputs = {}, []
        while True:
            message = client.get_iopub_msg(timeout=120)
            kind, content = message["msg_type"], message["content"]
            is_reply = message["parent_header"].get("msg_id") == request["msg_id"]
            assert kind != "error", content
            if kind == "comm_open":
                buffers = [base64.b64encode(each).decode() for each in message["buffers"]]
                named = list(zip(content["data"]["buffer_paths"], buffers, strict=True))
                states[content["comm_id"]] = [content["data"]["state"], named]
            elif kind in ("display_data", "execute_result") and WIDGET in content["data"]:
                outputs.append((content["data"], states[content["data"][WIDGET]["model_id"]]))
            elif content.get("execution_state") == "idle" and is_reply:
                return outputs

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_each_explorer_shows_once_and_draws_in_its_own_frame(run, page):
    run("%load_ext graphlens\nimport tensorflow as tf\nfrom tests.stories import *")
    outputs = [
        *run("nested = nested_control_flow()\n\nnested(4)\n%graphlens nested\n"),
        *run("%graphlens text_lstm()"),
        *run("%%graphlens\nscale = tf.function(lambda x: 2 * x)\nfor n in range(8): scale(n)"),
    ]
    assert len(outputs) == 3
    assert all("data:image/svg+xml" in data["text/html"] for data, _ in outputs)
    assert "Cell [4] line 3" in outputs[2][0]["text/plain"]

    page.set_viewport_size({"width": 1100, "height": 1500})
    page.set_content('<iframe sandbox="allow-scripts" width="1000" height="700"></iframe>' * 2)
    for frame, (_, state) in zip(page.frames[1:], outputs, strict=False):
        frame.evaluate(_RENDER, state)
    nested, lstm = (Picture(frame.locator(".graphlens")) for frame in page.frames[1:])
    expect(nested.sites).to_contain_text("Cell [2] line 3")
    for picture, inside in ((nested, "If i % 2"), (lstm, "f = Sigmoid")):
        picture.entries("While").first.click()
        expect(picture.surface).to_contain_text(inside)
