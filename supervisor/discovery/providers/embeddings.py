"""A provider's /v1/embeddings."""

import asyncio

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from supervisor.discovery.providers.models import ask
from supervisor.discovery.providers.provider import Provider
from supervisor.runtime.fetch import DownloadFailed, read_json
from supervisor.runtime.jsontext import MOST_DEPTH

_SECONDS = 120.0  # A model on a CPU is slow.
_MOST_BYTES = 32 * 1024 * 1024


class _Entry(BaseModel):
    index: int = 0
    embedding: list[FiniteFloat] = Field(min_length=1)


class _Answer(BaseModel):
    data: list[_Entry]


async def embed(provider: Provider, model: str, texts: list[str]) -> list[list[float]]:
    """One vector for each text. Raises `DownloadFailed`."""
    url, body = provider.endpoint("embeddings"), {"model": model, "input": texts}
    try:
        async with asyncio.timeout(_SECONDS):
            data = await ask(provider, url, _SECONDS, _MOST_BYTES, body)
    except TimeoutError:
        raise DownloadFailed("timeout") from None
    try:
        entries = _Answer.model_validate(await read_json(data, MOST_DEPTH)).data
    except (DownloadFailed, ValidationError):
        entries = []
    if len(entries) != len(texts):
        raise DownloadFailed("not_embeddings", "its answer is not one vector for each text")
    return [entry.embedding for entry in sorted(entries, key=lambda entry: entry.index)]
