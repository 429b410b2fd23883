"""What a request costs: by the config's prices, or else by those in the genai-prices library."""

import functools
import re
from dataclasses import replace
from typing import TYPE_CHECKING

from agentbot.config.model import ModelSettings
from agentbot.config.providers import KNOWN, Route
from agentbot.store.usage import Cost, Tokens

if TYPE_CHECKING:
    from genai_prices import Usage
    from genai_prices.types import PriceCalculation

_WEB_SEARCH_USD = 0.01
_MILLION = 10**6


def price(
    settings: ModelSettings, model: str, tokens: Tokens, searches: int = 0, route: Route | None = None
) -> float | None:
    """In dollars; None if the model's price is not known. The first call blocks, while the library loads."""
    if own := settings.prices.get(model):
        read = own.input / 10 if own.cache_read is None else own.cache_read
        written = tokens.cache_write * 1.25 + tokens.long_cache_write * 0.75
        usd = (tokens.input + written) * own.input + tokens.output * own.output + tokens.cache_read * read
        return usd / _MILLION + searches * _WEB_SEARCH_USD
    from genai_prices import Usage

    usage = Usage(
        input_tokens=tokens.total - tokens.output,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        cache_write_1h_tokens=tokens.long_cache_write,
        web_searches=searches,
    )
    return float(found.total_price) if (found := _look_up(usage, model, route)) else None


def window(route: Route) -> int | None:
    """The tokens that the model takes. Blocks, as `price` does."""
    from genai_prices import Usage

    return found.model.context_window if (found := _look_up(Usage(), route.model, route)) else None


def _look_up(usage: Usage, model: str, route: Route | None) -> PriceCalculation | None:
    from genai_prices import calc_price

    try:
        if route and (known := KNOWN.get(route.provider) or KNOWN.get(route.settings.api.removesuffix("_runtime"))):
            return calc_price(usage, route.model, provider_id=known.price_list) if known.price_list else None
        if route and route.settings.api != "messages":
            return calc_price(usage, route.model, provider_api_url=route.settings.base_url)
        # A gateway may put its own prefix before the name.
        return calc_price(
            usage, re.sub(r"^.*anthropic[./]", "", route.model if route else model), provider_id="anthropic"
        )
    except LookupError:
        return None


def cost(settings: ModelSettings, route: Route, tokens: Tokens, searches: int, folded: int) -> Cost | None:
    """`folded` tokens would also have been sent, if history were not folded."""
    of = functools.partial(price, settings, route.name, searches=searches, route=route)
    if (usd := of(tokens)) is None:
        return None
    uncached = Tokens(tokens.total - tokens.output, tokens.output)
    more = max(min(folded, settings.compact_at - tokens.total), 0)  # past that, it would have been compacted
    if tokens.cache_read > tokens.input + tokens.cache_write:
        unfolded = replace(tokens, cache_read=tokens.cache_read + more)
    elif tokens.cache_write:
        unfolded = replace(tokens, cache_write=tokens.cache_write + more)
    else:
        unfolded = replace(tokens, input=tokens.input + more)
    cache_saved, folding_saved = ((of(other) or 0) - usd if other != tokens else 0 for other in (uncached, unfolded))
    return Cost(usd, cache_saved, folding_saved)
