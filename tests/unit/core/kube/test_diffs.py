import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from rayledger_core.kube.diffs import as_yaml, changed_paths, unified

values = st.recursive(
    st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


def test_list_items_go_by_name_where_they_have_one():
    old = {"env": [{"name": "A", "value": "1"}], "args": ["x", "y"], "gone": 1, "flag": 1}
    new = {"env": [{"name": "B"}, {"name": "A", "value": "2"}], "args": ["x", "z"], "flag": True}
    assert changed_paths(old, new) == ["args[1]", "env[A].value", "env[B]", "flag", "gone"]
    assert changed_paths({"c": [{"name": "a"}, {"name": "b"}]}, {"c": [{"name": "b"}, {"name": "a"}]}) == ["c"]


def test_a_diff_shows_only_the_changed_line_of_a_long_text():
    diff = unified({"config": "a\nb\n"}, {"config": "a\nc\n"}, "then", "now")
    assert [line for line in diff.splitlines() if line[0] in "+-"] == ["--- then", "+++ now", "-  b", "+  c"]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(values)
def test_yaml_reads_back_and_holds_no_escape(value):
    text = as_yaml({"value": value})
    assert yaml.safe_load(text) == {"value": value}
    assert "\x1b" not in text
    assert (changed_paths(value, value), unified(value, value, "a", "b")) == ([], "")
