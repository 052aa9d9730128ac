"""The places in the user's own loaded files that call `compile`, which say whether to wait for more to check."""

import ast
import functools
import linecache
import sys
from collections.abc import Collection

from ..reach import is_library


@functools.cache
def _sites(path: str) -> list[range]:
    """The lines of each call or decorator."""
    try:
        nodes = list(ast.walk(ast.parse("".join(linecache.getlines(path)))))
    except (SyntaxError, ValueError):
        return []
    bare = [each for node in nodes for each in getattr(node, "decorator_list", ()) if not isinstance(each, ast.Call)]
    uses = [(each, each) for each in bare] + [(node.func, node) for node in nodes if isinstance(node, ast.Call)]
    aliases = {name for node in nodes for name in _aliases_of_compile(node)}
    return [
        range(use.lineno, (use.end_lineno or use.lineno) + 1)
        for called, use in uses
        if _is_compile(called) or (isinstance(called, ast.Name) and called.id in aliases)
    ]


def _is_compile(node: ast.expr) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "compile" and ast.unparse(node.value) != "re"


def _aliases_of_compile(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom) and node.module == "torch":
        return [each.asname or each.name for each in node.names if each.name == "compile"]
    if isinstance(node, ast.Assign):
        # Itself, or a `functools.partial` of it.
        held = node.value.args[:1] if isinstance(node.value, ast.Call) else [node.value]
        if any(map(_is_compile, held)):
            return [each.id for each in node.targets if isinstance(each, ast.Name)]
    return []


def sites_not_reached(reached: Collection[str]) -> list[str]:
    """Both are given as `path:number`."""
    paths = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    own = dict.fromkeys(path for path in paths if isinstance(path, str) and not is_library(path))
    sites = ((path, lines) for path in own for lines in _sites(path))
    return [f"{path}:{lines[0]}" for path, lines in sites if not any(f"{path}:{line}" in reached for line in lines)]
