"""A package mirror on loopback that wants a password, and serves tiny wheels."""

import base64
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest import mock

from fumehood_sandbox.image import wheel_cache

PASSWORD = "open-sesame-4711"


def add_wheel(folder, name, *, requires=(), version="1.0", tag="py3-none-any", files=(), extras=()):
    info = f"{name}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Provides-Extra: {extra}" for extra in extras]
    files = {
        f"{name}.py": f"NAME = {name!r}\nVERSION = {version!r}\nTAG = {tag!r}\nclass Thing: pass\n",
        f"{info}/METADATA": "\n".join(metadata + [f"Requires-Dist: {other}" for other in requires]) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        **dict(files),
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    path = folder / "simple" / name.replace("_", "-") / f"{name}-{version}-{tag}.whl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)
    return path


class Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        self.server.on_request(self.path)
        if self.headers["Authorization"] == "Basic " + base64.b64encode(f"ada:{PASSWORD}".encode()).decode():
            return super().send_head()
        return self.send_error(401)

    def log_message(self, *_):
        pass


@contextmanager
def serve(folder, on_request=lambda path: None):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.on_request = on_request
        server.handle_error = lambda *_: None  # A client that is stopped hangs up.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://ada:{PASSWORD}@127.0.0.1:{server.server_port}/simple"
        server.shutdown()


@contextmanager
def own_cache(folder):
    """Keep the wheels of `%pip install` out of the developer's cache, which still has the libraries."""
    with mock.patch.object(wheel_cache, "paths", SimpleNamespace(cache=lambda: folder)):
        yield folder / "packages"
