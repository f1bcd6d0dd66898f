"""The codec and the chain."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayledger_proto.base import Position
from rayledger_storage import chain, codec

quick = settings(max_examples=60, derandomize=True, deadline=None)
positions = st.builds(Position, st.integers(0, 2**62), st.integers(0, 2**62))
ZSTD_DICTIONARY_MAGIC = b"\x37\xa4\x30\xec"


@quick
@given(st.lists(st.tuples(st.integers(0, 2), st.binary(max_size=200), st.booleans()), min_size=40, max_size=60))
def test_every_event_comes_back_exactly_from_a_bounded_number_of_rows(events):
    encoder, raws, depths = codec.Encoder(), {None: None}, {None: -1}
    for number, (owner, tail, looks_like_a_dictionary) in enumerate(events):
        raws[number] = ZSTD_DICTIONARY_MAGIC * looks_like_a_dictionary + tail
        base, body = encoder.encode(number, raws[number], owner, ["all"])
        depths[number] = depths[base] + 1
        assert codec.decompress(codec.ZSTD, body, raws[base]) == raws[number]
    assert max(depths.values()) <= codec.MAX_DEPTH


@quick
@given(st.binary(min_size=1), st.data())
def test_a_cut_or_padded_body_is_refused(raw, data):
    body = codec.compress(raw, None)
    for damaged in (body[: data.draw(st.integers(0, len(body) - 1))], body + b"\0"):
        with pytest.raises(codec.Undecodable):
            codec.decompress(codec.ZSTD, damaged, None)


@quick
@given(st.lists(st.tuples(st.binary(min_size=32, max_size=32), positions, st.binary()), min_size=2, max_size=2))
def test_a_link_depends_on_each_of_its_three_parts(pair):
    one, other = pair
    for part in range(3):
        mixed = (*one[:part], other[part], *one[part + 1 :])
        assert (chain.link(*mixed) == chain.link(*one)) == (mixed == one)


def test_the_formula_does_not_change():
    assert chain.link(chain.ORIGIN, Position(1, 2), b"{}").hex() == (
        "a5afd11e3d5f50b458d99f9b03f79eb4a864657a732c9c9f11c590e68b9b0fcd"
    )
