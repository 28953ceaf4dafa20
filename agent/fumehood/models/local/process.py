"""The engine's process: reads its settings on stdin, prints its address, and serves until stdin closes."""

import contextlib
import json
import os
import sys
import threading


def main() -> None:
    """Serve the model until the parent process closes stdin."""
    import xllamacpp

    settings = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, args=(settings["socket"],), daemon=True).start()
    # llama.cpp logs to stdout too.
    parent = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    params = xllamacpp.CommonParams()
    params.model.path, params.n_ctx = settings["weights"], settings["window"]
    params.hostnames, params.port = [settings["socket"] or "127.0.0.1"], 0
    params.api_keys, params.cors_origins, params.cors_credentials = [settings["key"]], "", False
    params.ui, params.endpoint_slots, params.offline = False, False, True
    # One reply at a time, since on a CPU two take twice as long. Waiting prompts stay in the cache.
    params.n_parallel, params.cache_ram_mib = 1, 512
    # A stop is noticed only between batches.
    params.n_batch = params.n_ubatch = 256
    params.n_predict = min(settings["window"] // 4, 2048)
    params.sampling.temp = 0.2
    # Thinking would take minutes for each step.
    params.use_jinja, params.default_template_kwargs = True, {"enable_thinking": "false"}
    server = xllamacpp.Server(params)
    print(server.listening_address, file=parent, flush=True)
    # Later lines may quote the user's data.
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    threading.Event().wait()


def _exit_with_parent(socket: str | None) -> None:
    sys.stdin.read()
    if socket:
        with contextlib.suppress(OSError):
            os.unlink(socket)
            os.rmdir(os.path.dirname(socket))
    os._exit(0)


if __name__ == "__main__":
    main()
