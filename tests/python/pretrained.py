#!/usr/bin/env python3
"""Generate text greedily with pretrained models, in eager and compiled, and compare. It downloads the models."""

import argparse
import os
import sys

import torch
import transformers as hf

import fuser


def matches(name, tokens, device):
    torch.compiler.reset()
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device).eval()
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()  # in a mapped file, they may lie at any byte
    prompt = tokenizer("A compiler is a program that", return_tensors="pt").to(device)

    def text():
        return tokenizer.decode(model.generate(**prompt, max_new_tokens=tokens, do_sample=False)[0])

    expected = text()
    model.forward = torch.compile(model.forward, backend="fuser")
    own = text()
    programs = fuser.programs()
    fallbacks = sorted({operator for program in programs for operator in program.fallbacks})
    print(f"{name}: {len(programs)} graphs, fallbacks {fallbacks}\n  eager: {expected!r}\n  fuser: {own!r}")
    return own == expected and bool(programs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
    parser.add_argument("--tokens", type=int, default=24)
    options = parser.parse_args()
    executor = os.environ.setdefault("FUSER_EXECUTOR", "cuda" if torch.cuda.is_available() else "emulator")
    verdicts = [matches(name, options.tokens, "cuda" if executor == "cuda" else "cpu") for name in options.models]
    print(f"{verdicts.count(True)} passed, {verdicts.count(False)} failed")
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())
