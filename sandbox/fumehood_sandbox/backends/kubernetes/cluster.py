"""Calls the Kubernetes API through the official client, in plain JSON: its models take a second to load."""
# mypy: disable-error-code="no-untyped-call"

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import urllib3
import websocket
from kubernetes.client import ApiClient, Configuration
from kubernetes.client.exceptions import ApiException
from kubernetes.config import incluster_config, kube_config
from kubernetes.config.config_exception import ConfigException
from kubernetes.stream import ws_client

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.policy import KubernetesSection

from ..base import root_cause
from .manifest import Json

_CONNECT_AND_READ_SECONDS = (5, 10)
_PAGE_SIZE = 200
_OWN_NAMESPACE = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace")
_AUTHENTICATION = ["BearerToken"]
# The fix to suggest, by words in the API server's message. The first match wins.
_FIXES = {
    " quota:": "Close sandboxes, lower [limits] or the requests in [kubernetes], or raise the ResourceQuota.",
    "RuntimeClass": "Create that RuntimeClass, or change sandbox.runtime.",
    "usage per": "Change [limits] or the requests in [kubernetes] to fit the namespace's LimitRange.",
    'namespaces "': "Create the namespace, or change kubernetes.namespace.",
    " cannot ": (
        'Check that the namespace "{namespace}" exists, and give the account a Role there with create, get, '
        "list and delete on pods, and get and create on pods/exec."
    ),
    "Unauthorized": "The credentials are wrong or have expired. Renew those in KUBECONFIG.",
    "is invalid": "Correct that value in the policy's [kubernetes] or [sandbox].",
}


class ApiRefusal(SandboxError):
    """The API server answered with an error. The message adds a fix where one is known."""

    def __init__(self, status: int, body: bytes, namespace: str) -> None:
        try:
            message = str(json.loads(body)["message"])
        except (ValueError, KeyError, TypeError):
            message = " ".join(body.decode(errors="replace").split())[:300] or f"status {status}"
        fix = next((fix for words, fix in _FIXES.items() if words in message), "")
        super().__init__(
            f"Kubernetes refused: {message.rstrip('.')}. {fix.format(namespace=namespace)}".strip()
        )
        self.status = status


class Cluster:
    """A connection to the API server, for the namespace in which the sandboxes run."""

    def __init__(self, settings: KubernetesSection) -> None:
        self._configuration = Configuration()
        default_namespace = _load_credentials(self._configuration, settings.context)
        self.namespace = settings.namespace or default_namespace
        self.pods = f"/api/v1/namespaces/{self.namespace}/pods"
        self._configuration.connection_pool_maxsize = 64
        # A busy API server asks for a pause with status 429.
        self._configuration.retries = urllib3.Retry(
            connect=0, read=1, other=0, status=3, allowed_methods=None, raise_on_status=False
        )
        try:
            self._client = ApiClient(self._configuration)
        except Exception as error:
            raise self._unreachable(error) from None

    def call(self, method: str, path: str, body: Json | None = None, **query: object) -> Json:
        """Make one request, and return its JSON. Raise ApiRefusal if the server answers with an error."""
        try:
            _, url, headers, *_ = self._request(method, path, list(query.items()))
            response = self._client.call_api(
                method, url, headers, body, _request_timeout=_CONNECT_AND_READ_SECONDS
            )
            content = response.read()
            if response.status >= 300:
                raise ApiRefusal(response.status, content, self.namespace)
            return dict(json.loads(content))
        except (urllib3.exceptions.HTTPError, ApiException, OSError, ValueError) as error:
            raise self._unreachable(error) from None

    def each(self, path: str, **query: object) -> Iterator[Json]:
        """Yield every item of a list, fetching it page by page."""
        while True:
            page = self.call("GET", path, None, limit=_PAGE_SIZE, **query)
            yield from page["items"]
            if not (more := page["metadata"].get("continue")):
                return
            query["continue"] = more

    def execute(self, pod: str, container: str, command: list[str]) -> websocket.WebSocket:
        """Start a command, and return its bare websocket. The client's wrapper would buffer without limit."""
        query: list[tuple[str, object]] = [("container", container)]
        query += [(stream, "true") for stream in ("stdin", "stdout", "stderr")]
        query += [("command", word) for word in command]
        try:
            _, url, headers, *_ = self._request("GET", f"{self.pods}/{pod}/exec", query)
            opened: websocket.WebSocket = ws_client.create_websocket(
                self._configuration, ws_client.get_websocket_url(url), headers
            )
        except websocket.WebSocketBadStatusException as error:
            raise ApiRefusal(error.status_code, error.resp_body or b"", self.namespace) from None
        except (websocket.WebSocketException, OSError) as error:
            raise self._unreachable(error) from None
        return opened

    def close(self) -> None:
        """Close the connections to the API server."""
        self._client.close()

    def _request(self, method: str, path: str, query: list[tuple[str, object]]) -> Any:
        headers = {"Accept": "application/json", "Content-Type": "application/json"}
        return self._client.param_serialize(
            method, path, query_params=query, header_params=headers, auth_settings=_AUTHENTICATION
        )

    def _unreachable(self, error: BaseException) -> SandboxError:
        error = root_cause(error)
        return SandboxError(
            f"No Kubernetes API answers at {self._configuration.host} "
            f"({getattr(error, 'strerror', None) or error}). Check that the cluster is up, and that "
            "KUBECONFIG and kubernetes.context name the right one."
        )


def _load_credentials(configuration: Configuration, context: str | None) -> str:
    """Load the pod's service account or a kubeconfig into `configuration`, and return its namespace."""
    named = os.environ.get("KUBECONFIG")
    # The client reads the variable only once, on import.
    files = named or os.path.expanduser("~/.kube/config")
    in_cluster = "KUBERNETES_SERVICE_HOST" in os.environ and not (named or context or os.path.exists(files))
    try:
        if in_cluster:
            incluster_config.load_incluster_config(configuration)
            return _OWN_NAMESPACE.read_text().strip()
        kube_config.load_kube_config(files, context, configuration, persist_config=False)
        content = kube_config.KubeConfigMerger(files).config
        chosen = content["contexts"].get_with_name(context or content["current-context"])
        return str(chosen["context"].safe_get("namespace") or "default")
    except Exception as error:  # The loader lets YAML's errors through, and those of a malformed file.
        # YAML's errors quote the file, which holds credentials.
        reason = str(error) if isinstance(error, ConfigException | OSError) else "it is malformed"
        source = "the pod's service account" if in_cluster else files
        raise SandboxError(
            f"No Kubernetes credentials could be read from {source} ({reason.rstrip('.')}). Set KUBECONFIG "
            "to a kubeconfig file, and kubernetes.context, if you use it, to one of its contexts."
        ) from None
