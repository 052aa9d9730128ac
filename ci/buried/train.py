"""A training script for `gradsift check`: python train.py HOST [BUG] [--precision P] [--depth N]

The hosts are Hugging Face and timm models, small unless they are pretrained. A bug is a few lines of ordinary code,
put in place of one layer, that PyTorch 2.14.1 compiles wrongly.
"""

import argparse
import importlib
from collections.abc import Callable
from typing import Any

import torch
from layers import BUGS
from torch import nn

Batch = dict[str, Any]
VOCABULARY = 100


def language_model(name: str, depth: int) -> tuple[nn.Module, Callable[[], Batch]]:
    import transformers

    sizes = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": depth, "vocab_size": VOCABULARY}
    kind = transformers.AutoModelForMaskedLM if name == "bert" else transformers.AutoModelForCausalLM
    if name == "distilgpt2":
        model = kind.from_pretrained("distilbert/distilgpt2")
    else:
        model = kind.from_config(transformers.AutoConfig.for_model(name, intermediate_size=64, **sizes))

    def batch() -> Batch:
        tokens = torch.randint(VOCABULARY, (2, 16))
        return {"input_ids": tokens, "labels": tokens}

    return model, batch


def image_model(name: str, depth: int) -> tuple[nn.Module, Callable[[], Batch]]:
    import timm

    narrow = {"channels": (8, 16, 16, 32), "layers": (1, 1, 1, 1)}
    model = {
        "resnet": lambda: timm.create_model("resnet18", num_classes=10, **narrow),
        "vit": lambda: timm.models.VisionTransformer(64, 16, num_classes=10, embed_dim=32, depth=depth, num_heads=2),
        "resnet18": lambda: timm.create_model("resnet18.a1_in1k", pretrained=True),
    }[name]()
    return model, lambda: {"x": torch.randn(4, 3, 64, 64)}


HOSTS = dict.fromkeys(["gpt2", "llama", "bert", "distilgpt2"], language_model)
HOSTS |= dict.fromkeys(["resnet", "vit", "resnet18"], image_model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("host", choices=HOSTS)
    parser.add_argument("bug", choices=BUGS, nargs="?")
    parser.add_argument("--precision", choices=["float32", "bfloat16", "autocast"], default="float32")
    parser.add_argument("--depth", type=int, default=2)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--fallback-random", action="store_true", help="Inductor then draws eager's numbers.")
    chosen = parser.parse_args()
    importlib.import_module("torch._inductor.config").fallback_random = chosen.fallback_random
    torch.manual_seed(0)
    model, batch = HOSTS[chosen.host](chosen.host, chosen.depth)
    if bug := BUGS.get(chosen.bug):
        model.set_submodule(bug.path, bug.layer(model.get_submodule(bug.path)))
    dtype = torch.bfloat16 if chosen.precision == "bfloat16" else torch.float32
    model = torch.compile(model.to(dtype).train())
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for _ in range(chosen.steps):
        inputs = {name: each.to(dtype) if each.is_floating_point() else each for name, each in batch().items()}
        with torch.autocast("cpu", torch.bfloat16, enabled=chosen.precision == "autocast"):
            result = model(**inputs)
        loss = nn.functional.cross_entropy(result.float(), torch.arange(4)) if "x" in inputs else result.loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main()
