import pytest

from cases import CASES
from run import compare


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.gpu] if case.gpu_only else []) for name, case in CASES.items()],
)
def test_case_matches_eager(name, device):
    compare(CASES[name], "fuser", device)
