"""X-Robots-Tag headers opt an image out."""

import pytest

from raydata.core.options import Download
from raydata.web.robots import opt_out


@pytest.mark.parametrize(
    "header, rule",
    [
        ("NoImageAI", "noimageai"),
        ("nofollow, noindex", "noindex"),
        ("raydata: noimageindex", "noimageindex"),
        ("max-image-preview: none", None),
        ("max-snippet: 5, noai", "noai"),
        ("googlebot: nofollow, noindex", None),
        ("unavailable_after: Friday, 25 Jun 2010 15:00:00 PST, noai", "noai"),
    ],
)
def test_opt_outs_apply_to_whom_they_address(header, rule):
    assert opt_out([header], Download.user_agent) == rule
