"""`EmbedText` says what it could not embed."""

import raydata


def test_a_missing_caption_is_logged_once(t5, caplog):
    embed = raydata.EmbedText(t5)
    for _ in range(2):
        assert len(embed({"caption": ["a cat", ""]})) == 2
    assert caplog.text.count("EmbedText has met") == 1
