import pytest

from rayledger_prober.masker import Masker
from rayledger_runtime.secret_reader import SecretReader
from rayledger_runtime.settings import Settings


@pytest.fixture
def masker():
    return Masker(Settings(capture_logs=True), SecretReader(Settings()))
