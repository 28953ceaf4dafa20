"""Bounds the headers of a request, which uvicorn would gather without end before the guard sees them."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADERS = 2**20


class BoundedConnection(HttpToolsProtocol):
    _gathered = 0

    def data_received(self, data: bytes) -> None:
        self._gathered += len(data)
        super().data_received(data)
        if self._gathered > MAX_HEADERS and not self.transport.is_closing():
            self.send_400_response("The request's headers are too long.")

    def on_body(self, body: bytes) -> None:
        self._gathered = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._gathered = 0
        super().on_message_complete()
