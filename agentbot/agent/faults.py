"""The ways in which a request to the model fails, sorted by what to do next."""

import re
from typing import TYPE_CHECKING

from agentbot.text import redact, shorten

if TYPE_CHECKING:
    import anthropic


class ModelError(Exception):
    """Trying again will not help. The text is fit to show in the chat."""


class Passing(ModelError):
    def __init__(self, why: str, retry_after: float = 0) -> None:
        super().__init__(why)
        self.retry_after = retry_after


class Overflow(ModelError):
    """The history is too large."""


class Rejected(ModelError):
    """The API finds fault with the request, most likely with its history."""


class Unsupported(Rejected):
    """The server or the model lacks an optional feature that the request asked for."""


def classify(error: "anthropic.APIStatusError", model: str) -> ModelError:
    """Codes come first. Many causes have none, on this API or on its imitations, so the wording has to serve."""
    status, kind = error.status_code, str(error.type)
    detail = shorten(redact(str(error.api_message or error.message)), 300)
    clues = f"{error.error_code} {kind} {detail}".lower()
    if status == 401 or kind == "authentication_error":
        return ModelError("The model's service rejected the API key. The owner must set a valid ANTHROPIC_API_KEY.")
    if status == 402 or re.search(r"spend.limit|billing|credit balance|usage limit", clues):
        return ModelError(f"The API account is out of credit or at its spend limit; its owner can raise that. {detail}")
    if status == 404:
        return ModelError(
            f"The model's service does not know `{model}`. Choose another with /model, or check model.base_url."
        )
    if status == 403 or "retention" in clues:
        return ModelError(f"The API account may not use `{model}`: {detail}")
    if status == 413 or re.search(
        r"prompt is too long|exceed.{0,30}context|context.{0,30}exceed|body_too_large", clues
    ):
        return Overflow(f"The conversation is too large for the model: {detail}")
    if status in (400, 422) and kind != "overloaded_error":
        feature = r"display|beta|adaptive|thinking\.type|^thinking|cache_control|output_config|effort"
        about_feature = re.search(feature, detail.lower()) and not detail.startswith(("messages.", "tools."))
        return (Unsupported if about_feature else Rejected)(f"The model's service rejected the request: {detail}")
    if "not supported" in clues:  # llama.cpp answers 500 to a picture
        return Rejected(f"The model's service rejected the request: {detail}")
    if status in (200, 408, 409, 429) or status >= 500:
        wait = error.response.headers.get("retry-after", "")
        why = "rate limited" if status == 429 else "overloaded" if kind == "overloaded_error" else f"failing ({detail})"
        return Passing(f"The model's service is {why}", float(wait) if re.fullmatch(r"\d+(\.\d+)?", wait) else 0)
    return ModelError(f"The model's service answered {status}: {detail}")
