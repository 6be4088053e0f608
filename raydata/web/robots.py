"""A server can ask that an image be left out of datasets."""

import re
from collections.abc import Iterable

_OPT_OUTS = {"noai", "noimageai", "noindex", "noimageindex", "none"}
_RULES_WITH_VALUES = ("max-snippet", "max-image-preview", "max-video-preview", "unavailable_after")


def opt_out(headers: Iterable[str], user_agent: str) -> str | None:
    """Return the rule, if any, by which X-Robots-Tag headers exclude this client."""
    tokens = {"raydata", *re.findall(r"[\w.-]+", user_agent.lower())}
    for header in headers:
        applies = True
        for rule in header.lower().split(","):
            agent, colon, rest = (part.strip() for part in rule.partition(":"))
            if colon and re.fullmatch(r"[\w*.-]+", agent) and agent not in _RULES_WITH_VALUES:
                applies, rule = agent == "*" or agent in tokens, rest
            elif colon:
                continue
            if applies and (found := _OPT_OUTS.intersection(rule.split())):
                return min(found)
    return None
