"""What a program should do: its torch source, its JAX meaning, and the rules that compare results."""

from ..strategies import Program

__all__ = ["to_python"]


def to_python(program: Program) -> str:
    """A script that defines the model and runs it once, eagerly, forward and backward."""
    # Rendering the caller needs torch, which importing this package must not.
    from .render.listing import listing

    return listing(program)
