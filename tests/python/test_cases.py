import pytest

from cases import CASES
from run import compare

NEEDS_RANDOM_NUMBERS = {"one_dropout_mask_for_all_readers"}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.gpu] if case.gpu_only else [])
        for name, case in CASES.items()
        if name not in NEEDS_RANDOM_NUMBERS
    ],
)
def test_case_matches_eager(name, device):
    compare(CASES[name], "fuser", device)
