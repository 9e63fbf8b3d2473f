#!/usr/bin/env python3
"""Five models of other families. It takes the arguments of models.py."""

import models  # first: it points the caches at an empty folder

# isort: split
import torch
import transformers as hf


def t5_train():
    config = hf.T5Config(dropout_rate=0, decoder_start_token_id=0, use_cache=False)
    return models.language_model(config, hf.AutoModelForSeq2SeqLM, 16, 512)


def whisper_train():
    config = hf.WhisperConfig(use_cache=False)
    sound, words = torch.randn(8, 80, 3000, device="cuda"), torch.randint(config.vocab_size, (8, 128), device="cuda")
    model = hf.WhisperForConditionalGeneration(config)
    return model, (lambda model: model(input_features=sound, labels=words).loss)


def poolformer_train():
    return models.image_model("poolformer_s12", 64)


def convnext_train():
    return models.image_model("convnext_tiny", 64)


def efficientnet_train():
    return models.image_model("efficientnet_b0", 64)


MODELS = [t5_train, whisper_train, poolformer_train, convnext_train, efficientnet_train]

if __name__ == "__main__":
    models.main(MODELS)
