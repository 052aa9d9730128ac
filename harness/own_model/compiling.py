"""How a user's model is compiled: by the user's own settings, or by a change to them."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import torch

from ..run.pipelines import BackendConfig, Pipeline, bisection_order
from ..under_test import cures, torch_internals
from . import internals
from .internals import compile_for_real
from .running import Compiler

_BUILT_IN = ("eager", "aot_eager", "aot_eager_decomp_partition", "inductor")
_OF_INDUCTOR = ("mode", "options")
_WITH_CUDA_GRAPHS = ("reduce-overhead", "max-autotune")


@dataclass(frozen=True)
class Settings:
    # The keyword arguments of `torch.compile`.
    options: Mapping[str, Any]
    top: BackendConfig
    config: internals.Config = field(default_factory=dict)
    # Whether compiled graphs may come from the caches on disk.
    caches: bool = False
    # Sources, by the name of a known finding.
    cures: Mapping[str, str] = field(default_factory=dict)
    uncompiled: tuple[torch.nn.Module, ...] = ()

    @classmethod
    def of(
        cls, options: Mapping[str, Any], device: str, compiled_autograd: bool, below: str = "aot_eager"
    ) -> "Settings":
        """A user's own backend is taken to build on `below`."""
        backend, kernels = options.get("backend", "inductor"), "cpp" if device == "cpu" else "triton"
        name = backend if isinstance(backend, str) else getattr(backend, "__name__", type(backend).__name__)
        own = None if backend in _BUILT_IN else name if name.isidentifier() else "own"
        cudagraphs = device == "cuda" and not own and options.get("mode") in _WITH_CUDA_GRAPHS
        base: Any = below if own else backend
        top = BackendConfig(base, compiled_autograd, kernels if base == "inductor" else "cpp", (), cudagraphs, own)
        return cls(options, top, internals.changed_config())

    @property
    def pipeline(self) -> Pipeline:
        return "cudagraphs" if self.top.cudagraphs else self.top.kernels if self.top.backend == "inductor" else "aot"

    def stages(self) -> list["Settings"]:
        """From the cheapest up to these, each adding one stage."""
        if self.top.backend == "eager":
            return [self.at(BackendConfig("eager")), self] if self.top.compiled_autograd else [self]
        return [self.at(config) for config in bisection_order(self.top)]

    def at(self, config: BackendConfig) -> "Settings":
        options = dict(self.options)
        if (config.backend, config.own) != (self.top.backend, self.top.own):
            options = {key: value for key, value in options.items() if key not in _OF_INDUCTOR}
            options["backend"] = config.backend
        elif config.cudagraphs != self.top.cudagraphs:
            options["mode"] = "max-autotune-no-cudagraphs" if options["mode"] == "max-autotune" else "default"
        return replace(self, options=options, top=config)

    def with_top(self, **changes: Any) -> "Settings":
        return replace(self, top=msgspec.structs.replace(self.top, **changes))

    def with_options(self, **changes: Any) -> "Settings":
        return replace(self, options={**self.options, **changes})

    def with_config(self, config: internals.Config) -> "Settings":
        return replace(self, config={**self.config, **config})

    def each_without_one(self) -> Iterator[tuple[str, "Settings"]]:
        """With the source of what is left out."""
        for key in self.options.keys() - {"backend"}:
            rest = {other: value for other, value in self.options.items() if other != key}
            yield f"{key}={self.options[key]!r}", replace(self, options=rest)
        for path, line in zip(self.config, self.config_lines(), strict=True):
            yield line, replace(self, config={other: value for other, value in self.config.items() if other != path})

    def config_lines(self) -> list[str]:
        return [f"torch.{path} = {value!r}" for path, value in self.config.items()]

    def arguments(self, *without: str) -> str:
        """Those of `torch.compile`, as source."""
        given = {key: value for key, value in self.options.items() if key not in without}
        return ", ".join(
            f"{key}={value.__name__ if hasattr(value, '__name__') else repr(value)}" for key, value in given.items()
        )

    @contextlib.contextmanager
    def applied(self, parts: list[str]) -> Iterator[Compiler]:
        """Adds to `parts` the passes, decompositions and lowerings that a compile meets."""
        config = {**internals.default_config(internals.changed_config()), **self.config, **internals.MANY_VERSIONS}
        with contextlib.ExitStack() as stack:
            stack.enter_context(internals.configured(config | ({} if self.caches else internals.NO_CACHES)))
            stack.enter_context(internals.counting_graphs_run())
            stack.enter_context(torch_internals.switching_off(list(self.top.disabled), parts))
            if self.cures:
                stack.enter_context(torch_internals.with_empty_caches())
                stack.enter_context(cures.applying(dict(self.cures)))
            if self.top.compiled_autograd:
                # Its graph may always break.
                options = {**self.options, "fullgraph": False}
                stack.enter_context(internals.compiled_autograd(functools.partial(compile_for_real, **options)))
            yield self._compile

    def _compile(self, model: Any) -> Any:
        # The snapshot takes this back after the run.
        for module in self.uncompiled:
            module.forward = torch.compiler.disable(module.forward)
        compiled = compile_for_real(model, **self.options)
        if self.top.cudagraphs:
            torch.compiler.cudagraph_mark_step_begin()
        return compiled
