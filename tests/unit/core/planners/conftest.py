"""Lets pytest explain the failures of the assertions that all the tables share."""

import pytest

pytest.register_assert_rewrite("tests.support.planning")
