"""The architectures of bench/yardstick/models.py and of some other families, at a small size."""

import copy
import re

import pytest
import timm
import torch
import torch.nn.functional as F
import transformers as hf

import fuser
from checks import fallbacks

WORDS = 101
SIZES = {"vocab_size": WORDS, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
WHISPER = {"layers": 1, "attention_heads": 4, "ffn_dim": 64}


def language_model(config, device, kind=hf.AutoModelForCausalLM):
    ids = torch.randint(3, WORDS, (2, 16), device=device)
    return kind.from_config(config), lambda model: model(input_ids=ids, labels=ids).loss


def image_model(name, device, **sizes):
    images, labels = torch.randn(4, 3, 64, 64, device=device), torch.randint(10, (4,), device=device)
    model = timm.create_model(name, num_classes=10, **sizes).to(memory_format=torch.channels_last)
    return model, lambda model: F.cross_entropy(model(images), labels)


def gpt2(device):
    config = hf.GPT2Config(**SIZES, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, use_cache=False)
    return language_model(config, device)


def llama(device):
    return language_model(hf.LlamaConfig(**SIZES, intermediate_size=64, num_key_value_heads=2, use_cache=False), device)


def resnet(device):
    return image_model("resnet50", device, layers=(1, 1, 1, 1), channels=(8, 8, 16, 16), zero_init_last=False)


def vit(device):
    return image_model("vit_small_patch16_224", device, img_size=64, depth=1, embed_dim=48)


def bert(device):
    config = hf.BertConfig(**SIZES, intermediate_size=64, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    return language_model(config, device, hf.AutoModelForMaskedLM)


def t5(device):
    config = hf.T5Config(**SIZES, d_kv=8, d_ff=64, num_layers=1, dropout_rate=0, decoder_start_token_id=0)
    return language_model(config, device, hf.AutoModelForSeq2SeqLM)


def swin(device):
    sizes = {"img_size": 64, "window_size": 4, "depths": (2,), "num_heads": (2,), "embed_dim": 16}
    return image_model("swin_tiny_patch4_window7_224", device, **sizes, drop_path_rate=0)


def mixtral(device):
    config = hf.MixtralConfig(
        **SIZES, intermediate_size=32, num_key_value_heads=2, num_local_experts=4, use_cache=False
    )
    return language_model(config, device)


def mobilenet(device):
    return image_model("mobilenetv3_small_050", device)


def convnext(device):
    return image_model("convnext_atto", device, depths=(1, 1, 1, 1), dims=(8, 8, 16, 16))


def whisper(device):
    sizes = {f"{half}_{key}": size for half in ("encoder", "decoder") for key, size in WHISPER.items()}
    tokens = {f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")}
    config = hf.WhisperConfig(**sizes, **tokens, vocab_size=WORDS, d_model=32, max_source_positions=16, use_cache=False)
    sound, ids = torch.randn(2, 80, 32, device=device), torch.randint(3, WORDS, (2, 16), device=device)
    return hf.WhisperForConditionalGeneration(config), lambda model: model(sound, labels=ids).loss


def gradients(model, run, device, autocast):
    model.zero_grad()
    with torch.autocast(device, torch.bfloat16, enabled=autocast):
        loss = run(model)
    loss.backward()
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])


OTHERS = (llama, vit, bert, t5, swin, mixtral, mobilenet, convnext, whisper)


@pytest.mark.parametrize("build", [gpt2, resnet, *(pytest.param(other, marks=pytest.mark.slow) for other in OTHERS)])
def test_gradients_under_autocast_are_as_exact_as_eagers(build, device):
    model, run = build(device)
    model.to(device).train()
    exact = gradients(model, run, device, autocast=False)
    compiled = torch.compile(run, backend="fuser")
    own_error, eager_error = ((gradients(model, step, device, True) - exact).norm() for step in (compiled, run))
    assert own_error <= 1.2 * eager_error
    assert fuser.programs()
    # Routing to experts sorts, and ends in an operator of transformers' own.
    assert not [name for name in fallbacks() if not re.search("topk|sort|histc|grouped_mm", name)]


@pytest.mark.slow
def test_the_loss_follows_eagers_for_a_hundred_steps(device):
    model, run = llama(device)
    model.to(device).train()

    def losses(model, run):
        optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
        for _ in range(100):
            optimizer.zero_grad()
            loss = run(model)
            loss.backward()
            optimizer.step()
            yield loss.detach()

    own, expected = (
        torch.stack([*losses(copy.deepcopy(model), step)]) for step in (torch.compile(run, backend="fuser"), run)
    )
    assert expected[-1] < expected[0] / 10
    torch.testing.assert_close(own, expected, rtol=1e-3, atol=0)
