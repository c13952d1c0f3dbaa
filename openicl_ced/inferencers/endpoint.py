"""One model behind an OpenAI-compatible endpoint: a prompt in, a text out."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any
from urllib.parse import urlsplit

import openai
from openai.resources import Completions
from openai.resources.chat import Completions as ChatCompletions

from openicl_ced.errors import EndpointError, InputError, require_choice, require_integer

_NOT_FOR_USERS = {"self", "model", "messages", "prompt", "stream", "stream_options", "n", "echo"}


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    model: str
    base_url: str | None
    api: str
    system_prompt: str | None
    generation_kwargs: Mapping[str, Any]
    api_key_env: str
    max_retries: int
    timeout: float

    def __post_init__(self) -> None:
        if not isinstance(self.model, str) or not self.model:
            raise InputError(f"model_name must be the endpoint's name for it, not {self.model!r}")
        require_choice("api", self.api, ("chat", "completions"))
        require_integer("max_retries", self.max_retries, minimum=0)
        if not isinstance(self.timeout, Real) or not self.timeout > 0:
            raise InputError(f"timeout must be a positive number of seconds, not {self.timeout!r}")
        if self.base_url is not None and not _is_web_address(self.base_url):
            raise InputError("base_url must be an address such as http://localhost:8000/v1")
        if self.system_prompt is not None and self.api != "chat":
            raise InputError('system_prompt needs api="chat"')
        # The value is not shown, since a key passed here by mistake must not reach a log.
        if not isinstance(self.api_key_env, str) or not self.api_key_env.isidentifier():
            raise InputError("api_key_env must be the name of an environment variable, not a key")
        create = (ChatCompletions if self.api == "chat" else Completions).create
        allowed = inspect.signature(create).parameters.keys() - _NOT_FOR_USERS
        if unknown := sorted(self.generation_kwargs.keys() - allowed):
            raise InputError(
                f"generation_kwargs cannot hold {unknown}: the length is max_tokens, a server's "
                "own options go in extra_body, and each prompt gets one whole answer"
            )

    @property
    def settings(self) -> dict[str, Any]:
        """Everything but the model and the prompt that an answer depends on."""
        return {
            "base_url": self.base_url and self.base_url.rstrip("/"),
            "api": self.api,
            "system_prompt": self.system_prompt,
            "generation_kwargs": dict(self.generation_kwargs),
        }

    def connect(self) -> openai.OpenAI:
        key = os.environ.get(self.api_key_env, "").strip()
        if not key and self.base_url is None:
            raise InputError(
                "put a key in the environment variable that api_key_env names (OPENAI_API_KEY by "
                "default), or give the base_url of a server that needs none"
            )
        if not (key.isascii() and key.isprintable()):
            raise InputError("the API key holds a character that no HTTP header can carry")
        return openai.OpenAI(
            api_key=key or "no-key",  # the client insists on one
            base_url=self.base_url,
            max_retries=self.max_retries,
            timeout=self.timeout,
        )

    def ask(self, client: openai.OpenAI, prompt: str) -> str:
        options: dict[str, Any] = {"model": self.model, **self.generation_kwargs}
        try:
            if self.api == "completions":
                return _text_of(client.completions.create(prompt=prompt, **options))
            messages: list[Any] = [{"role": "user", "content": prompt}]
            if self.system_prompt is not None:
                messages.insert(0, {"role": "system", "content": self.system_prompt})
            return _text_of(client.chat.completions.create(messages=messages, **options))
        except (openai.OpenAIError, ValueError) as error:
            cause = f"{type(error).__name__}: {error}".replace(client.api_key, "[key]")
        # Raised out here to leave the client's error behind: servers quote a key that they reject.
        raise EndpointError(
            f"{client.base_url.host} did not answer the prompt that ends {prompt[-60:]!r} "
            f"({cause[:500]}). The answers so far are saved, so running again resumes."
        )


def _is_web_address(url: object) -> bool:
    try:
        parts = urlsplit(url) if isinstance(url, str) else None
    except ValueError:
        return False
    return parts is not None and parts.scheme in ("http", "https") and bool(parts.hostname)


def _text_of(reply: Any) -> str:
    """The client does not check a reply's shape, so any part of it may be missing."""
    choices = getattr(reply, "choices", None)
    choice = choices[0] if isinstance(choices, list) and choices else None
    text = getattr(choice, "text", None) or getattr(getattr(choice, "message", None), "content", "")
    if text and isinstance(text, str):
        return text
    if not text and getattr(choice, "finish_reason", None) in ("stop", "length", "content_filter"):
        return ""  # the model ran, and said nothing
    raise ValueError("the reply holds no answer")
