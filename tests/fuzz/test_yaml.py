"""YAML text."""

import json

from hypothesis import strategies as st

from rayledger_core.kube import yamltext
from tests.support.fuzzing import json_values, phrases, stretched, within

WORDS = (
    *("a", "a: ", "- ", "? ", ": ", ", ", "[", "]", "{", "}", "\n", "\n  ", "\t", "#", "'", '"', "\\", "|\n ", ">-\n "),
    *(
        "&a ",
        "*a",
        "&b ",
        "*b",
        "<<: ",
        "---\n",
        "...\n",
        "%YAML 1.1\n",
        "%TAG ! ",
        "!!int ",
        "!!binary ",
        "!",
        "!%ff ",
    ),
    *(
        "0x",
        "0o",
        "0b",
        "1",
        "_",
        "1e999",
        ".inf",
        "~",
        "no",
        '"\\ud800"',
        '"\\U00110000"',
        '"\\0"',
        "\ufeff",
        "\u2028",
    ),
)


def test_any_text_is_json_or_an_error_with_a_place(fuzz):
    def check(text):
        try:
            with within(2, 32):
                value = yamltext.load(str(text))
        except yamltext.YamlError as error:
            assert error.line >= 1 and error.column >= 1 and len(error.problem) < 200
        else:
            assert yamltext.load(yamltext.dump(value)) == json.loads(json.dumps(value, allow_nan=False))

    fuzz(check, phrases(*WORDS), examples=600)
    fuzz(check, stretched(*WORDS, length=20_000), examples=60)


def test_what_is_written_is_read_back(fuzz):
    def check(value):
        assert yamltext.load(yamltext.dump(value)) == value

    texts = phrases(*WORDS, "<<", most=3) | st.text(max_size=5)
    fuzz(check, json_values(texts, texts), examples=150)


def test_aliases_cannot_multiply_without_end(fuzz):
    def check(width, depth, merged):
        def level(number):
            aliases = ", ".join([f"*a{number - 1}"] * width)
            return f"{{<<: [{aliases}], k{number}: [{aliases}]}}" if merged else f"[{aliases}]"

        text = "a0: &a0 {k: v}\n" + "".join(f"a{n}: &a{n} {level(n)}\n" for n in range(1, depth))
        try:
            with within(1, 8):
                value = yamltext.load(text)
        except yamltext.YamlError as error:
            assert "more than" in error.problem
        else:
            assert len(json.dumps(value)) < 20 * yamltext.MAX_ALIASED_VALUES

    fuzz(check, st.integers(1, 30), st.integers(1, 120), st.booleans(), examples=40)
