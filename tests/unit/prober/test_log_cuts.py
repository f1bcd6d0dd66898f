"""However a log is cut into chunks, it is masked as it would be whole."""

import random

import pytest

from rayledger_prober.logs import cuts
from rayledger_prober.logs.ray_files import FileWindow
from rayledger_prober.masker import Masker
from rayledger_runtime.secret_reader import SecretReader
from rayledger_runtime.settings import Settings

KNOWN = "Tr0ub4dor-made-up", "abc\ndefg\nhij"
KEY = "-----BEGIN RSA PRIVATE KEY-----\nMIIEvQ\nIBADAN\n-----END RSA PRIVATE KEY-----"


@pytest.mark.parametrize("seed", range(30))
def test_a_growing_log_is_masked_as_a_whole_one(seed, monkeypatch):
    for name, value in {"CHUNK_BYTES": 600, "CONTEXT_BYTES": 128, "STEP_BYTES": 16}.items():
        monkeypatch.setattr(cuts, name, value)
    chance, masker = random.Random(seed), Masker(Settings(), SecretReader(Settings()))
    masker.add(*KNOWN)
    ends = chance.choice([("\n", " ", "\r\n", "\r"), (" ",) * 60 + ("\n",)])
    words = *KNOWN, KEY, "größe 日本語 " * 5, "plain words " * 8
    raw = "".join(chance.choice(words) + " so" * 20 + chance.choice(ends) for _ in range(80)).encode()
    text, offset = "", 0
    for size in [*sorted(chance.sample(range(len(raw)), chance.choice((2, 100)))), len(raw)]:
        new = raw[offset:size]
        new = new if size == len(raw) else new[: cuts.settled_length(new, masker)]
        text += "".join(cuts.masked(new[start:end], masker) for start, end in cuts.stretches(new, masker))
        offset += len(new)
    assert text == cuts.masked(raw, masker)
    assert "IBADAN" not in text


@pytest.mark.parametrize("seed", range(30))
def test_a_window_keeps_the_same_bytes_whatever_the_pieces(seed):
    chance = random.Random(seed)
    raw, (start, stop, tail) = chance.randbytes(300), (chance.randrange(1, 320) for _ in range(3))
    window, borders = FileWindow(start, stop, tail), [0, *sorted(chance.sample(range(300), 8)), 300]
    for index in range(len(borders) - 1):
        window.add(raw[borders[index] : borders[index + 1]])
    assert (window.size, window.front, window.tail) == (300, raw[start:stop], raw[max(start, stop) :][-tail:])
