"""Finds the layer of distilgpt2 in which a fault was planted.

    cutap run -- python examples/find_nan.py

Every layer after it goes bad too. The report names the first tap and step that were not finite.
"""

from __future__ import annotations

from typing import Any

import torch
import transformers

import cutap

MODEL = "distilbert/distilgpt2"
FAULTY_LAYER = 3
FAULTY_STEP = 5


def load() -> tuple[Any, torch.Tensor]:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MODEL)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    return model.eval(), tokenizer("The quickest way to find a bug is", return_tensors="pt").input_ids


@torch.no_grad()
def generate_with_fault(model: Any, tokens: torch.Tensor) -> None:
    taps = cutap.tap(model, ["h.*.attn", "h.*.mlp"])

    for step in range(8):
        if step == FAULTY_STEP:
            # What a flipped bit or an overflow in an optimiser leaves behind.
            model.transformer.h[FAULTY_LAYER].mlp.c_fc.weight[0, 0] = torch.nan
        tokens = torch.cat([tokens, model(tokens).logits[:, -1:].argmax(-1)], dim=1)

    for name, health in taps.health().items():
        if health.first_nonfinite_step is None:
            print(f"{name}: healthy, RMS {health.rms:.3g}")
        else:
            print(f"{name}: first non-finite at step {health.first_nonfinite_step}")


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, tokens = load()
    generate_with_fault(model.to(device), tokens.to(device))
