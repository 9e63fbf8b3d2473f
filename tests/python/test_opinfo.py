"""A seeded share of PyTorch's own samples. opinfo.py runs the rest."""

import pytest


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("arguments", ["--dtypes float32 --gradients --seed 1", "--dtypes bfloat16 int64 --seed 2"])
def test_no_sample_is_wrong(arguments, device):
    import opinfo  # which takes seconds, and so is left to the one process that needs it

    counts, _ = opinfo.run(opinfo.parse(f"{arguments} --share 0.08 --samples 1".split()), device)
    assert counts["failed"] == 0
    assert counts["generated"] >= 20
