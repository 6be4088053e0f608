"""Links and redirects are read as a browser reads them."""

import pytest

from raydata.web import locations


@pytest.mark.parametrize(
    "location, wanted",
    [  # as the WHATWG URL standard resolves them against /my%20pics//a%2Fb/c?x=%20
        ("b.jpg", "http://h/my%20pics//a%2Fb/b.jpg"),
        ("../b c.jpg?q=a b", "http://h/my%20pics//b%20c.jpg?q=a%20b"),
        ("?y=%3D", "http://h/my%20pics//a%2Fb/c?y=%3D"),
        ("#top", "http://h/my%20pics//a%2Fb/c?x=%20"),
        ("/../a/./b/%2e%2E/é%2F", "http://h/a/%C3%A9%2F"),
        ("..", "http://h/my%20pics//"),
        ("//Other.test:81\\a\\b?c\\d", "http://other.test:81/a/b?c\\d"),
        ("HTTPS://bücher.test/a", "https://xn--bcher-kva.test/a"),
        ("http:b.jpg", "http://h/my%20pics//a%2Fb/b.jpg"),
    ],
)
def test_a_redirect_leads_where_it_would_in_a_browser(location, wanted):
    base = locations.parse("http://h/my%20pics//a%2Fb/c?x=%20")
    assert str(locations.redirect_target(base, location)) == wanted
