#!/usr/bin/env python3
"""Time torch.compile backends side by side on whole models, built with random weights.

    models.py --backends eager inductor inductor-graphs fuser fuser-graphs [--only REGEX] [--json FILE]

step_ms   one step (forward, or forward and backward), from back-to-back steps
first_s   the first step, tracing included, with empty caches and a started compiler
peak_mb   the most memory that PyTorch's allocator held in a step (says nothing with -graphs)
error     ||out - ref|| / ||ref|| over the gradients or the output; ref is eager in float32

Steps run under bfloat16 autocast. Dropout is off, so that results can be compared.
"""

import argparse
import json
import re
import statistics

from measure import compiled, fallbacks, fuser_first, seconds  # first: it points the caches at an empty folder

# isort: split
import timm
import torch
import transformers as hf


def language_model(config, kind, batch, length):
    ids = torch.randint(config.vocab_size, (batch, length), device="cuda")
    return kind.from_config(config), (lambda model: model(input_ids=ids, labels=ids).loss)


def image_model(name, batch):
    images, labels = torch.randn(batch, 3, 224, 224, device="cuda"), torch.randint(1000, (batch,), device="cuda")
    model = timm.create_model(name).to(memory_format=torch.channels_last)
    return model, (lambda model: torch.nn.functional.cross_entropy(model(images), labels))


def llama_config():
    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 8}
    return hf.LlamaConfig(**sizes, num_attention_heads=16, num_key_value_heads=4, use_cache=False)


def gpt2_train():
    config = hf.GPT2Config(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, use_cache=False)
    return language_model(config, hf.AutoModelForCausalLM, 8, 1024)


def llama_train():
    return language_model(llama_config(), hf.AutoModelForCausalLM, 4, 2048)


def resnet50_train():
    return image_model("resnet50", 64)


def vit_train():
    return image_model("vit_small_patch16_224", 64)


def bert_infer_batch1():
    ids = torch.randint(30000, (1, 128), device="cuda")
    return hf.AutoModel.from_config(hf.BertConfig()), (lambda model: model(input_ids=ids).last_hidden_state)


MODELS = [gpt2_train, llama_train, resnet50_train, vit_train, bert_infer_batch1]


def stepper(model, run, training, autocast):
    def step():
        model.zero_grad()
        with torch.set_grad_enabled(training), torch.autocast("cuda", torch.bfloat16, enabled=autocast):
            result = run(model)
        if not training:
            return [result]
        result.backward()
        return [p.grad for p in model.parameters() if p.grad is not None]

    return step


def flat(tensors):
    return torch.cat([t.float().flatten() for t in tensors])


def measure(step, reference):
    first_s = seconds(step)
    seconds(step, 3)
    torch.cuda.reset_peak_memory_stats()
    step_ms = statistics.median(seconds(step, 5) for _ in range(5)) * 1e3
    peak_mb = torch.cuda.max_memory_allocated() / 1e6
    error = ((flat(step()) - reference).norm() / reference.norm()).item()
    return {"step_ms": step_ms, "first_s": first_s, "peak_mb": peak_mb, "error": error}


def main(builders):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--backends", nargs="+", default=["eager", "inductor", "fuser"])
    parser.add_argument("--only", default="", help="a regular expression on the name")
    parser.add_argument("--json", help="append one JSON row a measurement here")
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    for backend in options.backends:
        compiled(lambda x: (x.sin() + 1).sum(0), backend)(torch.randn(33, 65, device="cuda"))

    for build in (b for b in builders if re.search(options.only, b.__name__)):
        training = build.__name__.endswith("_train")
        model, run = build()
        model.cuda().train(training)
        reference = flat(stepper(model, run, training, autocast=False)())
        for backend in fuser_first(options.backends):
            try:
                result = measure(
                    stepper(model, compiled(run, backend, fullgraph=False), training, autocast=True), reference
                )
                if backend.startswith("fuser"):
                    result["fallbacks"] = len(fallbacks())
                shown = " ".join(f"{k}={v:.4g}" for k, v in result.items())
            except Exception as error:
                result = {"failed": f"{type(error).__name__}: {error}"[:300]}
                shown = "FAILED " + result["failed"]
            print(f"{build.__name__:20} {backend:15} {shown}", flush=True)
            if options.json:
                with open(options.json, "a") as file:
                    print(json.dumps({"model": build.__name__, "backend": backend, **result}), file=file)


if __name__ == "__main__":
    main(MODELS)
