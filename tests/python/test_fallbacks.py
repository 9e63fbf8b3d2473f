import pytest
import torch
import torch.nn.functional as F

import fuser
from checks import assert_matches_eager, compile_with_fuser, fallbacks, gpu_kernels


@torch.library.custom_op("fuser_test::awkward", mutates_args=())
def awkward(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Its results are not laid out as its fake kernel says: one is transposed, and the other misaligned."""
    return x.t().contiguous().t() * 2, torch.cat([x.new_zeros(1), x.flatten()])[1:]


@awkward.register_fake
def _(x):
    return x.new_empty(x.shape), x.new_empty(x.numel())


@torch.library.custom_op("fuser_test::longer", mutates_args=())
def longer(x: torch.Tensor) -> torch.Tensor:
    return x.repeat(2)


longer.register_fake(torch.empty_like)


@torch.library.custom_op("fuser_test::double_", mutates_args=["x"])
def double_(x: torch.Tensor) -> None:
    x.mul_(2)


def test_an_operator_without_a_rule_is_listed_and_logged(device, log):
    read_log = log("fallback")
    x = torch.randn(4, 5, device=device)
    assert_matches_eager(lambda x: (x + 1).logcumsumexp(1) * 2, x, falls_back=["aten.logcumsumexp.default"])
    assert "aten.logcumsumexp.default runs in PyTorch: fuser has no rule for it" in read_log()
    assert __file__ in read_log()
    assert {boundary.reason for boundary in fuser.programs()[0].boundaries} == {"extern"}


def test_products_convolutions_and_attention_are_not_fallbacks(device):
    def fn(x, weight):
        y = F.conv2d(x * 2, weight, padding=1)
        return F.scaled_dot_product_attention(y, y, y).relu(), (y[0, 0] @ y[1, 1].t()).relu()

    assert_matches_eager(fn, torch.randn(2, 3, 8, 8, device=device), torch.randn(4, 3, 3, 3, device=device) / 8)


def test_a_cat_of_over_a_thousand_tensors_is_left_to_pytorch(device):
    x = torch.randn(3, device=device)
    assert_matches_eager(lambda x: torch.cat([x] * 1025) + 1, x, falls_back=["aten.cat.default"])


def test_several_results_of_which_some_are_unused(device):
    x = torch.randn(4, 5, device=device)
    assert_matches_eager(lambda x: x.sort(1).indices + 1, x, falls_back=["aten.sort.default"])


def test_results_get_the_promised_layout(device):
    x = torch.randn(4, 8, device=device)
    outputs = compile_with_fuser(lambda x: [result + 1 for result in awkward(x)])(x)
    torch.testing.assert_close(outputs, [x * 2 + 1, x.flatten() + 1])
    assert fallbacks() == ["fuser_test.awkward.default"]


def test_a_wrong_fake_kernel_is_an_error(device):
    with pytest.raises(fuser.InputError, match=r"returned f32\[6\], where its fake kernel gave f32\[3\]"):
        compile_with_fuser(lambda x: longer(x) + 1)(torch.randn(3, device=device))


def test_a_custom_operator_that_mutates(device):
    def fn(x):
        double_(x)
        return x + 1

    assert_matches_eager(fn, torch.randn(5, device=device), falls_back=["auto_functionalized_v2"])


def test_complex_tensors_pass_between_pytorchs_operators(device):
    def fn(x, rotation):
        return torch.view_as_real(torch.view_as_complex(x * 2) / rotation) + 1

    args = torch.randn(5, 2, device=device), torch.randn(5, dtype=torch.complex64, device=device)
    operators = ["aten.view_as_complex.default", "aten.div.Tensor", "aten.view_as_real.default"]
    assert_matches_eager(fn, *args, falls_back=operators)
    assert len(gpu_kernels(fuser.programs()[0])) == 2


def test_a_branch_on_data(device):
    def fn(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x * 2,)) + 1

    assert_matches_eager(fn, torch.randn(5, device=device), falls_back=["cond"])


def test_a_shape_that_depends_on_data_leaves_the_whole_graph_to_pytorch(device, log):
    read_log = log("fallback")
    x = torch.randn(20, device=device)
    torch.testing.assert_close(compile_with_fuser(lambda x: x[x > 0] * 2)(x), x[x > 0] * 2)
    (program,) = fuser.programs()
    assert (program.ir, program.kernels) == ("", [])
    assert "aten.mul.Tensor" in program.fallbacks
    assert "the whole graph runs in PyTorch" in read_log()
    assert "depends on data" in read_log()


def test_the_gradient_of_a_value_filled_in_at_repeated_positions(device):
    x, index, value = (
        torch.zeros(5, device=device),
        torch.tensor([0, 2, 2], device=device),
        torch.ones((), device=device),
    )
    compile_with_fuser(lambda *args: x.index_fill(0, *args))(index, value.requires_grad_()).sum().backward()
    assert value.grad == 2


def test_a_model_on_the_cpu_runs_in_pytorch(log):
    read_log = log("fallback")
    assert_matches_eager(lambda x: x.sin(), torch.randn(3), falls_back=["sin"], options={"executor": "cuda"})
    assert "no tensor on a GPU" in read_log()


@pytest.mark.gpu
def test_work_on_cpu_tensors_beside_work_on_the_gpu():
    def fn(on_cpu, scale, x):
        return (on_cpu * 2).cuda() + x * (scale + 1), x.sum().cpu()

    args = torch.randn(5), torch.tensor(2.0), torch.randn(5, device="cuda")
    assert_matches_eager(fn, *args, falls_back=["aten.mul.Tensor", "aten._to_copy.default"])
