"""These functions read a link, and the target of a redirect, as a browser does."""

import re
import string
from urllib.parse import quote

from yarl import URL

from raydata.core.errors import BadInput, one_line

# RFC 3986, appendix B. The fragment is never sent.
_PARTS = re.compile(r"(?:([a-zA-Z][a-zA-Z0-9+.-]*):)?(?://([^/?#]*))?([^?#]*)(\?[^#]*)?")
_ENCODED = re.compile(r"[!-~]*")
_PLAIN_AUTHORITY = re.compile(r"[a-z0-9.-]+(:[0-9]+)?")
_IGNORED = str.maketrans("", "", "\t\r\n")


def parse(link: str) -> URL:
    """Read a link. What is encoded already goes out byte for byte, or a signed URL would break."""
    if not (link := link.strip()):
        raise BadInput("bad_url", "the URL is empty")
    return _url(*_split(link))


def redirect_target(base: URL, location: str) -> URL:
    before, mark, query = location.strip().partition("?")
    scheme, authority, path, query = _split(before.replace("\\", "/") + mark + query)
    if authority is None and scheme in ("", base.scheme):
        authority = base.raw_authority
        if not path:
            path, query = base.raw_path, query or f"?{base.raw_query_string}"
        elif not path.startswith("/"):
            path = f"{base.raw_path.rpartition('/')[0]}/{path}"
    return _url(scheme or base.scheme, authority, _without_dots(path), query)


def _split(text: str) -> tuple[str, str | None, str, str]:
    parts = _PARTS.match(text if text.isprintable() else text.translate(_IGNORED))
    assert parts  # each part is optional
    scheme, authority, path, query = parts.groups()
    return (scheme or "").lower(), authority, path, query or ""


def _url(scheme: str, authority: str | None, path: str, query: str) -> URL:
    if scheme not in ("http", "https") or not authority:
        raise BadInput("bad_url", "not an http or https URL")
    try:
        if not _PLAIN_AUTHORITY.fullmatch(authority):  # capitals, a password or another script
            authority = URL(f"{scheme}://{authority}").raw_authority
        if not _ENCODED.fullmatch(target := path + query):
            # A header's bytes that are not UTF-8 reach us as surrogates.
            target = quote(target.encode("utf-8", "surrogateescape"), safe=string.punctuation)
        url = URL(f"{scheme}://{authority}{target}", encoded=True)
        if url.raw_host and url.port:
            return url
    except ValueError as error:
        raise BadInput("bad_url", one_line(error)) from None
    raise BadInput("bad_url", "it has no host or no port")


def _without_dots(path: str) -> str:
    kept: list[str] = []
    dots = ""
    for segment in path.split("/")[1:]:
        dots = segment.lower().replace("%2e", ".")
        if dots == "..":
            del kept[-1:]
        elif dots != ".":
            kept.append(segment)
    return "/".join(["", *kept, *([""] if dots in (".", "..") else [])])
