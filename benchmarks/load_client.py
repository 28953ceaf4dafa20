"""One caller of the load test. Its data holds its own mark, so another's mark in a reply is cross-talk."""

import asyncio
import collections
import random
import re
import socket
import time

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client

SPIN = "print(mark, flush=True)\nwhile True: pass"
HOARD = "def hoard():\n    held = []\n    while True: held.append(b'x' * 50_000_000)\nhoard()"
_MARK = re.compile(r"mark-\d+-end")
_PAUSE_SECONDS = 2.0


class Client:
    """One caller, who sends a random mix of requests and checks each reply."""

    def __init__(self, server, number, everyone):
        self._port, self._everyone = server.port, everyone
        self._http, self._random = server.client(f"client{number}"), random.Random(number)
        self._mark, self._conversation = f"mark-{number}-end", None
        self.box, self.done, self.problems = None, collections.Counter(), []

    def open(self):
        self.box = f"/v1/sandboxes/{self._send('POST', '/v1/sandboxes', 201, patient=True).json()['id']}"
        self._send("PUT", f"{self.box}/files/mine.txt", 201, content=self._mark)
        self._run("mark = open('mine.txt').read()", "ok")

    def close(self):
        for path in filter(None, [self.box, self._conversation]):
            self._send("DELETE", path, 204)

    def work_until(self, deadline):
        weights = {
            self.cell: 450,
            self.streamed_cell: 250,
            self.file: 100,
            self.trespass: 50,
            self.mcp_call: 50,
            self.timeout: 20,
            self.dropped_cell: 20,
            self.dropped_upload: 20,
            self.question: 20,
            self.out_of_memory: 10,
            self.new_sandbox: 5,
        }
        while time.monotonic() < deadline:
            (action,) = self._random.choices(list(weights), list(weights.values()))
            try:
                action()
            except AssertionError as error:
                self.problems.append(("Other wrong replies", f"{action.__name__}: {error}"))
            except httpx2.TransportError as error:
                self.problems.append(("Server errors", f"{action.__name__}: {error!r}"))
            self.done[action.__name__] += 1
            time.sleep(self._random.uniform(0, _PAUSE_SECONDS))

    def cell(self):
        number = self._random.randrange(10**9)
        assert (text := self._run(f"mark, {number}", "ok")["text"]) == repr((self._mark, number)), text

    def streamed_cell(self):
        reply = self._send("POST", f"{self.box}/run", 200, json={"code": "print(mark)", "stream": True})
        assert f'"stdout": "{self._mark}' in reply.text, reply.text

    def file(self):
        self._run("open('out.txt', 'w').write(mark * 20_000)", "ok")
        assert self._send("GET", f"{self.box}/files/out.txt", 200).text == self._mark * 20_000

    def trespass(self):
        other = self._random.choice([client for client in self._everyone if client is not self] or [None])
        if other:
            self._send("GET", f"{other.box}/files/mine.txt", 404)

    def mcp_call(self):
        async def call():
            async with (
                httpx2.AsyncClient(headers=self._http.headers, timeout=120, trust_env=False) as http,
                mcp.Client(
                    streamable_http_client(str(self._http.base_url.join("/mcp")), http_client=http)
                ) as client,
            ):
                return await client.call_tool(
                    "run_code", {"code": "mark", "sandbox": self.box.split("/")[-1]}
                )

        text = asyncio.run(call()).content[0].text
        self._check_marks("MCP", text)
        assert self._mark in text, text

    def timeout(self):
        self._run(SPIN, "timeout", timeout=0.3)

    def out_of_memory(self):
        self._run(HOARD, "out_of_memory")

    def dropped_cell(self):
        with self._http.stream("POST", f"{self.box}/run", json={"code": SPIN, "stream": True}) as reply:
            assert any(self._mark in line for line in reply.iter_lines())
        began = time.monotonic()
        self.cell()
        assert time.monotonic() - began < 50, "the cell ran on to its time limit"

    def dropped_upload(self):
        head = [
            f"PUT {self.box}/files/half.bin HTTP/1.1",
            "Host: localhost",
            f"Authorization: Bearer {self._http.token}",
            "Content-Length: 4000000",
        ]
        with socket.create_connection(("127.0.0.1", self._port)) as connection:
            connection.sendall("\r\n".join([*head, "", "x" * 2_000_000]).encode())
        self._send("GET", f"{self.box}/files/half.bin", 404)

    def question(self):
        if not self._conversation:
            self._conversation = (
                f"/v1/conversations/{self._send('POST', '/v1/conversations', 201).json()['id']}"
            )
            self._send("PUT", f"{self._conversation}/files/mine.txt", 201, content=self._mark)
        question = {"question": "What is in it?", "stream": True}
        reply = self._send("POST", f"{self._conversation}/ask", 200, json=question, patient=True)
        assert "event: answer" in reply.text, reply.text
        self._send("GET", self._conversation, 200)
        if self._random.random() < 0.5:
            self._send("DELETE", self._conversation, 204)
            self._conversation = None

    def new_sandbox(self):
        self._send("DELETE", self.box, 204)
        self.open()

    def _run(self, code, status, **fields):
        result = self._send("POST", f"{self.box}/run", 200, json={"code": code, **fields}).json()
        assert result["status"] == status and result["state"] != "lost", result
        return result

    def _send(self, method, path, status, *, patient=False, **options):
        """A `patient` request is sent again while the pool has no sandbox for it, up to five times."""
        for _ in range(5):
            reply = self._http.request(method, path, **options)
            if not (patient and '"code": "busy"' in reply.text):
                break
            self.done["told_to_wait"] += 1
        if reply.status_code >= 500:
            self.problems.append(("Server errors", f"{method} {path}: {reply.text}"))
        self._check_marks(f"{method} {path}", reply.text)
        assert reply.status_code == status, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply

    def _check_marks(self, source, text):
        if set(_MARK.findall(text)) - {self._mark}:
            self.problems.append(("Cross-talk", f"{source}: {text}"))
