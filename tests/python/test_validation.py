import gc
import weakref

import pytest
import torch
import torch.nn.functional as F

import fuser
from checks import compile_with_fuser


@pytest.fixture
def calls():
    seen = []
    fuser.set_comparison_callback(lambda *arguments: seen.append(arguments))
    yield seen
    fuser.set_comparison_callback(None)


def test_the_callback_follows_each_kernel(calls, device):
    def fn(x, weight):
        return F.dropout((x + 1) @ weight).t().softmax(0)

    x = torch.randn(4, 8, device=device, requires_grad=True)
    output = compile_with_fuser(fn)(x, torch.randn(8, 8, device=device))
    output.square().sum().backward()
    assert len(calls) == sum(len(program.kernels) for program in fuser.programs())
    for fused, unfused, text in calls:
        torch.testing.assert_close(fused, unfused)
        assert {tensor.device for tensor in fused} == {x.device}
        assert "= input(" in text
    assert any(tensor.shape == output.shape and tensor.equal(output) for call in calls for tensor in call[0])


def test_mutation_happens_once(calls, device):
    x = torch.ones(5, device=device)
    compile_with_fuser(lambda x: x.add_(1).mul_(3))(x)
    ((fused, unfused, _),) = calls
    assert x.tolist() == fused[-1].tolist() == unfused[-1].tolist() == [6] * 5


def test_the_unfused_version_is_prepared_once_and_only_on_request(calls, device, log):
    compiled = compile_with_fuser(lambda x: x.sin().cos())
    x = torch.ones(5, device=device)
    fuser.set_comparison_callback(lambda *arguments: calls.append(arguments), run_fallback=False)
    read = log("schedule")
    compiled(x)
    assert (len(calls[0][0]), calls[0][1], read().count(" GPU kernel")) == (1, [], 1)
    fuser.set_comparison_callback(lambda *arguments: calls.append(arguments))
    compiled(x)
    compiled(x)
    assert (len(calls), read().count(" GPU kernel")) == (3, 2)


def test_an_exception_reaches_the_caller_and_none_clears(calls, device):
    def callback(*_):
        raise KeyError("mine")

    compiled = compile_with_fuser(lambda x: x + 1)
    fuser.set_comparison_callback(callback)
    with pytest.raises(KeyError, match="mine"):
        compiled(torch.ones(2, device=device))
    fuser.set_comparison_callback(None)
    assert compiled(torch.ones(2, device=device)).tolist() == [2, 2]
    reference = weakref.ref(callback)
    del callback
    gc.collect()
    assert reference() is None
    with pytest.raises(TypeError, match="callable"):
        fuser.set_comparison_callback(3)


def test_the_check_names_the_line_that_first_makes_a_nan(device, monkeypatch, tmp_path):
    def fn(x):
        y = x.sin() - 2
        return y.log() * 2

    line = rf"log \({__file__}:{fn.__code__.co_firstlineno + 2}\) is nan at \[0\]"
    monkeypatch.setenv("FUSER_CHECK_DIR", str(tmp_path))
    monkeypatch.setenv("FUSER_CHECK", "1")
    with pytest.warns(RuntimeWarning, match=line):
        assert compile_with_fuser(fn)(torch.ones(3, device=device)).isnan().all()
    assert len(list(tmp_path.glob("*/inputs.safetensors"))) == 1
    monkeypatch.setenv("FUSER_CHECK", "finite")
    with pytest.raises(fuser.CheckError, match=line):
        compile_with_fuser(fn, options={"fuse": True})(torch.ones(4, device=device))


@pytest.mark.gpu
def test_the_check_screens_a_large_kernel_on_the_gpu(monkeypatch, log):
    monkeypatch.setenv("FUSER_CHECK", "finite")
    read = log("check")
    compile_with_fuser(lambda x: x.softmax(-1))(torch.randn(2048, 2048, dtype=torch.bfloat16, device="cuda"))
    assert "is right" in read()
    assert "elements are wrong" not in read()


@pytest.mark.gpu
def test_a_large_kernel_that_makes_a_nan_is_named_and_saved(monkeypatch, tmp_path):
    monkeypatch.setenv("FUSER_CHECK", "finite")
    monkeypatch.setenv("FUSER_CHECK_DIR", str(tmp_path))
    x = torch.ones(2048, 2048, device="cuda")
    x[5, 7] = -1
    with pytest.raises(fuser.CheckError, match=r"is nan at \[5, 7\]"):
        compile_with_fuser(lambda x: x.mul_(2).log())(x)
    (saved,) = fuser.load_tensors(next(tmp_path.glob("*/inputs.safetensors"))).values()
    assert saved[5, 7] == -1
