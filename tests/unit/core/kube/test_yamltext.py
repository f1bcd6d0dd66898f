import contextlib
import json
import time
import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayledger_core.kube import yamltext
from rayledger_core.kube.yamltext import YamlError, documents, dump, load

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("", None),
        ("# nothing\n---\n", None),
        ("---\na: 1\n---\n", {"a": 1}),
        (
            "[2024-01-02, 2024-01-02T03:04:05Z, 12:30, 1.2.3, =]",
            ["2024-01-02", "2024-01-02T03:04:05Z", "12:30", "1.2.3", "="],
        ),
        ("[1e3, 1.0, 0.5, 1_000, 0x10, 010, 0o10, 09, '1', !!str 1]", [1000, 1, 0.5, 1000, 16, 8, 8, 9, "1", "1"]),
        ("[yes, n, Off, ~, 1e999]", [True, False, False, None, "1e999"]),
        ("{1: a, on: b, 1.5: c}", {"1": "a", "true": "b", "1.5": "c"}),
        ("a: &a {p: 1, q: 1}\nb: {<<: *a, q: 2}", {"a": {"p": 1, "q": 1}, "b": {"p": 1, "q": 2}}),
        ("<<: [{p: 1}, {p: 2, q: 2}]\n'<<': 3", {"p": 1, "q": 2, "<<": 3}),
        ("!!python/object/apply:os.getcwd []", []),
        ("9" * 5000, "9" * 5000),
    ],
    ids=lambda value: str(value)[:30],
)
def test_values_are_those_that_kubernetes_would_read(text, value):
    assert json.dumps(load(text), sort_keys=True) == json.dumps(value, sort_keys=True)


@pytest.mark.parametrize(
    "line",
    ["b: CANARY: x", "b: *CANARY", 'b: "\\CANARY"', "b: !CANARY!x y", "\tb: CANARY", "b: CANARY\0", "b: CANARY\ud800",
     "b: {{ CANARY }}", "b: .inf", "b: &CANARY [*CANARY]", "<<: CANARY", "--- CANARY"],
    ids=ascii,
)  # fmt: skip
def test_an_error_has_a_place_and_never_quotes_the_input(line):
    with pytest.raises(YamlError) as raised:
        load(f"a: 1\n{line}\n")
    assert raised.value.line == 2
    assert "CANARY" not in "".join(traceback.format_exception(raised.value))


def laughs(levels):
    return "l0: &l0 [a]\n" + "".join(f"l{n + 1}: &l{n + 1} [{f'*l{n},' * 9}]\n" for n in range(levels))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[" * 1_000_000, "levels deep"),
        ("- " * 500_000, "levels deep"),
        ("a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)), "levels deep"),
        (laughs(30), "aliases expand"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 1000}]", "aliases expand"),
        ("a" * (yamltext.MAX_CHARACTERS + 1), "longer than"),
    ],
    ids=["flow", "block", "deep-aliases", "laughs", "long-aliases", "size"],
)
def test_input_past_a_limit_is_refused_quickly(text, problem):
    began = time.process_time()
    with pytest.raises(YamlError, match=problem):
        load(text)
    assert time.process_time() - began < 1


def test_documents_know_their_lines_and_repeated_keys():
    _, document = documents("a: 1\n---\nb:\n  - c: 1\n    c: |\n      text\n")
    place, rest = document.place.find(("b", 0, "c", "d"))
    assert (place.line, place.block_line, rest) == (5, 6, ("d",))
    assert document.repeated == (("b", 0, "c"),)


@quick
@given(st.text(alphabet="ab1.e:-[]{},&*!<|>'\"#%? \n\t\\"))
def test_any_text_gives_json_or_a_yaml_error(text):
    with contextlib.suppress(YamlError):
        json.dumps(load(text), allow_nan=False)


words = st.text() | st.sampled_from(["y", "1e3", "<<", "0o7", ".inf", "null", "1_0"])
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
)


@quick
@given(values)
def test_what_is_dumped_loads_again(value):
    assert load(dump(value)) == value
