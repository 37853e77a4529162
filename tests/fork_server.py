"""A stand-in for `python` that starts with TensorFlow and graphlens imported, to save seconds.

The server imports them and runs nothing. The client hands over its arguments, folder, environment
and standard streams, passes signals on, and exits as the forked process does.
"""

import json
import os
import signal
import socket
import sys

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def client(address, *arguments):
    with socket.socket(socket.AF_UNIX) as server, server.makefile() as answers:
        server.connect(address)
        socket.send_fds(server, [b"!"], [0, 1, 2])
        server.sendall(json.dumps([arguments, os.getcwd(), dict(os.environ)]).encode() + b"\n")
        process = int(answers.readline())
        for number in _SIGNALS:
            signal.signal(number, lambda number, _: os.kill(process, number))
        status = int(answers.readline())
    if status < 0:
        if -status in _SIGNALS:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)


def server(listening):
    import gc
    import importlib

    gc.disable()
    for name in ("tensorflow", "keras", "ipykernel.kernelapp", "pytest"):
        importlib.import_module(name)
    gc.freeze()
    # These hold a script's objects, so they must not be frozen: its open files would stay open.
    for name in ("magics", "cli.running", "cli.fixing", "viewer.explorer"):
        importlib.import_module(f"graphlens.{name}")
    importlib.import_module("graphlens.rules.registry").all_rules()
    gc.collect()
    gc.enable()
    with socket.socket(fileno=int(listening)) as listener:
        connection = _fork_for_each_client(listener)
    _, streams, _, _ = socket.recv_fds(connection, 1, 3)
    with connection.makefile() as requests:
        arguments, folder, environment = json.loads(requests.readline())
    if process := os.fork():
        _report_to_client(connection, process, streams)
    connection.close()
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.modules["tempfile"].tempdir = None
    _run(arguments)


def _fork_for_each_client(listener):
    import select

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # Standard input closes when the tests end.
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return connection
        connection.close()
    os._exit(0)


def _report_to_client(connection, process, streams):
    import contextlib
    import threading

    def kill_with_client():
        connection.recv(1)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process, signal.SIGKILL)

    try:
        for stream in streams:
            os.close(stream)
        connection.sendall(b"%d\n" % process)
        threading.Thread(target=kill_with_client, daemon=True).start()
        connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]))
    finally:
        os._exit(0)


def _run(arguments):
    import runpy

    sys.path[:1] = ["", *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    match arguments:
        case ["-c", code, *rest]:
            sys.argv = ["-c", *rest]
            sys.modules["__main__"] = main = type(sys)("__main__")
            exec(code, vars(main))
        case ["-m", *rest]:
            sys.argv = rest
            sys.path[0] = os.getcwd()
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        case _:
            sys.argv = arguments
            sys.path[0] = os.path.dirname(os.path.abspath(arguments[0]))
            runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    {"client": client, "server": server}[sys.argv[1]](*sys.argv[2:])
