"""One tool's running process: for each path on stdin, it prints the address that shows that file.

An empty line asks it to tidy up, which is never timed. The peers run this in an environment of
their own, so it imports nothing of the project's at the top.
"""

import gc
import json
import os
import socket
import sys
import threading
import time
import urllib.parse
from pathlib import Path

HOST = "127.0.0.1"


def _stay_on_loopback(event, arguments):
    """Model Explorer's server would ask PyPI for its latest version."""
    if event == "socket.getaddrinfo" and arguments[0] != HOST:
        raise OSError("The benchmark allows loopback only.")


def clear_our_caches():
    """Drops all that graphlens has learnt from a file. Only the packed viewer stays."""
    for name, module in list(sys.modules.items()):
        if name.startswith("graphlens.") and name != "graphlens.viewer.assets":
            for value in list(vars(module).values()):
                if getattr(value, "__module__", "") == name and hasattr(value, "cache_clear"):
                    value.cache_clear()


class Graphlens:
    def __init__(self, folder):
        import graphlens

        self._show = graphlens.show
        self._page = folder / "graphlens.html"
        self._explorer = None

    def open(self, path):
        self._explorer = self._show(path)
        return self._explorer.save(self._page).as_uri()

    def tidy(self):
        if self._explorer:
            self._explorer.close()
        self._explorer = None
        clear_our_caches()


class GraphlensCommand:
    def __init__(self, folder):
        from graphlens import cli

        self._main = cli.main
        self._page = folder / "command.html"

    def open(self, path):
        if status := self._main(["show", str(path), "--html", str(self._page)]):
            raise RuntimeError(f"graphlens show ended with status {status}")
        return self._page.as_uri()

    def tidy(self):
        clear_our_caches()


class Netron:
    def __init__(self, _folder):
        import netron

        self._netron = netron

    def open(self, path):
        file = path / "saved_model.pb" if path.is_dir() else path
        _, port = self._netron.start(str(file), (HOST, 0), browse=False)
        return f"http://{HOST}:{port}/"

    def tidy(self):
        self._netron.stop()


class ModelExplorer:
    def __init__(self, _folder):
        from model_explorer import server

        with socket.create_server((HOST, 0)) as free:
            self._port = free.getsockname()[1]
        options = {"host": HOST, "port": self._port, "no_open_in_browser": True}
        threading.Thread(target=server.start, kwargs=options, daemon=True).start()
        while not self._is_listening():
            time.sleep(0.005)

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self._port)) == 0

    def open(self, path):
        # Its default adapter for a SavedModel goes through MLIR, and needs the weights.
        if path.is_dir():
            model = {"url": str(path / "saved_model.pb"), "adapterId": "builtin_tf_direct"}
        else:
            model = {"url": str(path), "adapterId": "builtin_graphdef"}
        data = urllib.parse.quote(json.dumps({"models": [model]}))
        return f"http://{HOST}:{self._port}/?data={data}"

    def tidy(self):
        """It keeps nothing between pages."""


def main(kind, folder):
    # The tools print too, so the answers get a stream of their own.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    sys.addaudithook(_stay_on_loopback)
    tool = globals()[kind](Path(folder))
    for line in sys.stdin:
        try:
            if path := line.rstrip("\n"):
                answer = {"url": tool.open(Path(path))}
            else:
                tool.tidy()
                gc.collect()
                answer = {}
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
