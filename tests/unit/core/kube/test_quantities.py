import pytest

from rayledger_core.kube import quantities


@pytest.mark.parametrize(
    ("given", "canonical"),
    [(1, "1"), (0.5, "500m"), ("1024Mi", "1Gi"), ("1.5Gi", "1536Mi"), ("1000M", "1G"), ("2e3", "2k"), ("0Gi", "0")],
)
def test_a_quantity_has_one_canonical_form(given, canonical):
    assert quantities.total([(given, 1)]) == canonical


@pytest.mark.parametrize("junk", ["", "1GB", "1e999999999", True, None, float("nan"), [1]])
def test_junk_is_not_a_quantity(junk):
    assert quantities.parse(junk) is None
