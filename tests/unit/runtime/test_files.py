import codecs
import io
import random

import pytest

from rayledger_runtime.files import UnreadableFile, read_text

TEXT = "# Müller's café\ncluster: Zürich\n"


def read(data, limit=2**20):
    return read_text(io.BytesIO(data), limit)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be", "cp1252", "latin-1"]
)
def test_files_are_read_as_they_were_saved(encoding, newline):
    assert read(TEXT.replace("\n", newline).encode(encoding)) == TEXT


def test_big_endian_utf_16():
    assert read(codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be")) == TEXT


def test_valid_utf_8_is_never_taken_for_anything_else():
    chance = random.Random(1)
    heads = ["", "# coding: cp1252\n", '<?xml version="1.0" encoding="koi8-r"?>', "+ADw-", "~{", "Ã©"]
    for _ in range(500):
        tail = (chr(chance.randint(32, chance.choice([126, 0x2FF, 0xD7FF]))) for _ in range(chance.randint(1, 20)))
        text = chance.choice(heads) + "".join(tail)
        assert read(text.encode()) == text


@pytest.mark.parametrize("data", [b"", codecs.BOM_UTF8])
def test_an_empty_file_is_empty_text(data, caplog):
    assert read(data) == "" and not caplog.records


@pytest.mark.parametrize("data", [TEXT.encode("utf-16-le")[:-1], TEXT.encode("utf-16")[:-1], b"\x1f\x8b\x08\x00\x81"])
def test_what_is_not_text_is_refused_with_the_remedy(data):
    with pytest.raises(UnreadableFile, match="save it as UTF-8"):
        read(data)


def test_size_and_absence_are_named(tmp_path):
    with pytest.raises(UnreadableFile, match="larger than 1 MiB"):
        read(b"a" * (2**20 + 1))
    with pytest.raises(UnreadableFile, match="No such file"):
        read_text(tmp_path / "absent", 2**20)
