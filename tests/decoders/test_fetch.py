"""The members of an archive are read as they were listed, or not at all."""

import pytest
from support.checks import references
from support.layouts import archive

from raydata import ImageFolder
from raydata.core.errors import BadInput
from raydata.decoders.fetch import Files


@pytest.mark.parametrize("name", ["a.tar", "a.zip"])
def test_a_member_of_an_archive_that_was_replaced_is_not_read_in_part(tmp_path, name):
    path = archive(tmp_path / name, {"a.jpg": bytes(50_000), "b.jpg": bytes(50_000)})
    members = references(ImageFolder(path))
    archive(path, {"a.jpg": b"short"})
    for member in members:
        for read in (Files([]).read, Files([]).copy):
            with pytest.raises(BadInput, match="changed"):
                read(member.file)
