"""Decides which model to ask, at which address and with which key, and saves the user's choice."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import tomli_w

from fumehood.policy import Policy
from fumehood.utils.stored_json import write_private
from fumehood_sandbox import paths
from fumehood_sandbox.errors import ModelError, UsageError
from fumehood_sandbox.log import notice, notice_once

APIS = ("chat", "responses", "fenced")
LOCAL = "local"
"""The built-in model's name, and what it has in place of a base URL."""
_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Preset:
    """A provider that `fumehood setup` offers, with its default address and model."""

    title: str
    base_url: str
    model: str
    needs_key: bool = True


PRESETS: Mapping[str, Preset] = {
    "openai": Preset("OpenAI", "https://api.openai.com/v1", "gpt-5.4-mini"),
    "deepseek": Preset("DeepSeek", "https://api.deepseek.com/v1", "deepseek-flash"),
    "qwen": Preset("Qwen, mainland China", "https://dashscope.aliyuncs.com/compatible-mode/v1", "qwen-plus"),
    "ollama": Preset("Ollama", "http://localhost:11434/v1", "qwen3:8b", needs_key=False),
    "custom": Preset("Any OpenAI-compatible endpoint", "", "", needs_key=False),
    "local": Preset("The built-in model: no key, and your data stays here", LOCAL, LOCAL, needs_key=False),
    "qwen-intl": Preset(
        "Qwen, international", "https://dashscope-intl.aliyuncs.com/compatible-mode/v1", "qwen-plus"
    ),
    "anthropic": Preset("Anthropic", "https://api.anthropic.com/v1", "claude-opus-5-5"),
    "gemini": Preset("Gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "gemini-3.6-flash"),
    "openrouter": Preset("OpenRouter", "https://openrouter.ai/api/v1", "openai/gpt-6-sol"),
    "azure": Preset("Azure OpenAI: https://RESOURCE.openai.azure.com, and a deployment's name", "", ""),
    "vllm": Preset("vLLM", "http://localhost:8000/v1", "", needs_key=False),
    "lmstudio": Preset("LM Studio", "http://localhost:1234/v1", "", needs_key=False),
}
_OPENAI_URL = PRESETS["openai"].base_url
_HOSTED_PROVIDERS = {
    each.base_url: each.title.partition(",")[0] for each in PRESETS.values() if each.needs_key
}
_AZURE_DOMAINS = (".openai.azure.com", ".services.ai.azure.com", ".cognitiveservices.azure.com")


@dataclass(frozen=True)
class Endpoint:
    """A model's name, with the address, key and API by which it is reached."""

    model: str
    base_url: str
    api_key: str | None = field(default=None, repr=False)
    api: str = "chat"
    context_window: int | None = None
    """The size in tokens that the server reported to `fumehood setup`."""

    @property
    def is_local(self) -> bool:
        """Whether this is the built-in model."""
        return self.base_url == LOCAL

    def __post_init__(self) -> None:
        if not isinstance(self.model, str) or not self.model.strip():
            raise UsageError(f'The model must be a name such as "qwen-plus", not {self.model!r}.')
        if self.api not in APIS:
            raise UsageError(f"The api must be one of {', '.join(APIS)}, not {self.api!r}.")
        if self.context_window is not None and self.context_window < 1024:
            raise UsageError("The context window must be at least 1,024 tokens.")
        object.__setattr__(self, "base_url", LOCAL if self.is_local else _normalize_url(self.base_url))
        if (key := self.api_key) is not None:
            if not isinstance(key, str) or not all("!" <= character <= "~" for character in key.strip()):
                raise UsageError("The API key holds a space or a character that no key has. Copy it again.")
            object.__setattr__(self, "api_key", key.strip() or None)


def is_hosted(base_url: str) -> bool:
    """Return whether this is the address of a hosted provider that has a preset."""
    return base_url in _HOSTED_PROVIDERS or (urlsplit(base_url).hostname or "").endswith(_AZURE_DOMAINS)


def resolve_endpoint(
    policy: Policy,
    *,
    model: str | None = None,
    base_url: str | None = None,
    api_key: str | None = None,
    api: str | None = None,
) -> Endpoint:
    """Return the endpoint to use. Arguments win, then the environment, the policy and the saved settings."""
    saved = _load_saved()
    configured = os.environ.get("FUMEHOOD_MODEL") or policy.model.name
    is_argument = bool(model) and model != configured
    model = model or configured or (saved.model if saved else None)
    if not model:
        raise ModelError(
            "No model is configured. Run `fumehood setup` to choose one, or `fumehood setup --local` for the "
            "built-in model (--model local), which needs no key. Or set FUMEHOOD_MODEL together with "
            "OPENAI_API_KEY (a hosted model) or OPENAI_BASE_URL (your own server)."
        )
    if base_url == LOCAL or (not base_url and _is_built_in(model, policy, saved, is_argument)):
        if policy.model.base_url:
            raise UsageError(
                f"The policy binds the endpoint to {_normalize_url(policy.model.base_url)} (model.base_url), "
                "so the built-in model cannot be used. Name another model, or change the policy."
            )
        return Endpoint(model, LOCAL, None, api or policy.model.api or "chat")
    saved = None if saved and saved.is_local else saved
    address = _choose_address(policy, base_url, saved)
    if saved and saved.base_url != address:
        saved = None
    api_key = api_key or _choose_key(policy, address, saved, named=bool(base_url))
    if not api_key and address in _HOSTED_PROVIDERS:
        raise ModelError(
            f"{_HOSTED_PROVIDERS[address]} needs an API key. Run `fumehood setup`, or set OPENAI_API_KEY. "
            "For a server of your own, set OPENAI_BASE_URL."
        )
    api = api or policy.model.api or (saved.api if saved else "chat")
    return Endpoint(
        model, address, api_key, api, saved.context_window if saved and saved.model == model else None
    )


def save_endpoint(endpoint: Endpoint) -> Path:
    """Make `endpoint` this user's default, in a file that only they can read."""
    path = _settings_path()
    fields = {name: value for name, value in asdict(endpoint).items() if value is not None}
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(path, tomli_w.dumps({"version": _FORMAT_VERSION, "endpoint": fields}))
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. Set FUMEHOOD_HOME to a folder that you can write to."
        ) from None
    return path


def _is_built_in(model: str, policy: Policy, saved: Endpoint | None, is_argument: bool) -> bool:
    """Return whether a name means the built-in model, and not a server's model of the same name."""
    server = policy.model.base_url or os.environ.get("OPENAI_BASE_URL")
    if saved and saved.is_local and saved.model == model:
        return True
    if str(model).endswith(".gguf") and not server and (not saved or saved.is_local):
        return True
    if str(model).partition(":")[0] != LOCAL:
        return False
    if not server:
        return not (saved and saved.model == model)
    # Someone who asks for `local` must never have data sent to a hosted provider.
    if is_hosted(_normalize_url(server)) or (is_argument and _normalize_url(server).startswith("https:")):
        return True
    notice_once(
        f"The model {model} is asked for at {_normalize_url(server)}, so the built-in one is not used."
    )
    return False


def _choose_address(policy: Policy, argument: str | None, saved: Endpoint | None) -> str:
    variable = os.environ.get("OPENAI_BASE_URL")
    if not policy.model.base_url:
        return _normalize_url(argument or variable or (saved.base_url if saved else _OPENAI_URL))
    bound = _normalize_url(policy.model.base_url)
    if argument and _normalize_url(argument) != bound:
        raise UsageError(
            f"The policy binds the endpoint to {bound} (model.base_url), so {_normalize_url(argument)} "
            "cannot be used. Leave out the base URL, or change the policy."
        )
    if variable and _normalize_url(variable) != bound:
        notice(f"OPENAI_BASE_URL is ignored: the policy binds the endpoint to {bound}.")
    return bound


def _choose_key(policy: Policy, address: str, saved: Endpoint | None, *, named: bool) -> str | None:
    if policy.model.api_key and address == _normalize_url(policy.model.base_url or _OPENAI_URL):
        return policy.model.api_key
    saved_key = saved.api_key if saved else None
    if variable := os.environ.get("OPENAI_BASE_URL"):
        # The two variables are a pair. Only the caller may point that key somewhere else.
        meant_for_another = _normalize_url(variable) != address and not named
    else:
        # An OpenAI key in the environment must not displace the one saved for DeepSeek or Qwen.
        meant_for_another = bool(saved_key) and address in _HOSTED_PROVIDERS and address != _OPENAI_URL
    return saved_key if meant_for_another else os.environ.get("OPENAI_API_KEY") or saved_key


def _normalize_url(url: str) -> str:
    """Return the canonical form of a base URL. Errors do not quote it, since it may hold a secret."""
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except (ValueError, TypeError, AttributeError):
        valid = False
    if not valid or " " in url.strip() or not url.strip().isprintable():
        raise UsageError("The base URL is not a web address. Write one like http://localhost:11434/v1.")
    # Azure's portal shows the resource's address, or a deployment's with an api-version.
    if parts.netloc.lower().endswith(_AZURE_DOMAINS) and "@" not in parts.netloc and "/v1" not in parts.path:
        return f"{parts.scheme}://{parts.netloc.lower()}/openai/v1"
    if "@" in parts.netloc or parts.query:
        raise UsageError("The base URL cannot hold a password or a query. Give the key as the API key.")
    path = parts.path.rstrip("/").removesuffix("/chat/completions").removesuffix("/responses")
    return f"{parts.scheme}://{parts.netloc.lower()}{path}"


def _settings_path() -> Path:
    return paths.home() / "settings.toml"


def _load_saved() -> Endpoint | None:
    path = _settings_path()
    try:
        stored = tomllib.loads(path.read_text(encoding="utf-8"))
        if stored["version"] == _FORMAT_VERSION:
            return Endpoint(**stored["endpoint"])
        problem = "another version of fumehood wrote it"
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        problem = str(error.strerror)
    except (ValueError, TypeError, KeyError, UsageError):
        problem = "it is damaged"
    notice(f"{path} is ignored: {problem}. `fumehood setup` writes a new one.")
    return None
