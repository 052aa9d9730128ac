"""What is compiled: its name, and what it shares Dynamo's cache with."""

import functools
import inspect
from typing import Any

import torch


def _behind(model: Any) -> Any:
    while isinstance(model, functools.partial):
        model = model.func
    owner = getattr(model, "__self__", None)
    # `Module.compile` compiles this method.
    if isinstance(owner, torch.nn.Module) and model.__name__ == "_call_impl":
        return owner
    return inspect.unwrap(model) if inspect.isfunction(model) else model


def name_of(model: Any) -> str:
    model = _behind(model)
    if inspect.isbuiltin(model):
        return model.__name__
    name = model.__qualname__ if inspect.isroutine(model) else type(model).__name__
    return name.rpartition("<locals>.")[2]


def code_of(model: Any) -> object:
    model = _behind(model)
    return getattr(model, "__code__", model) if inspect.isroutine(model) else type(model)
