"""A repro as a test in the form of PyTorch's own suite, which fails while the bug is there."""

import ast
import re

from ...oracles.render import jax_model
from ...oracles.render.torch_model import imports, preludes
from ...strategies.ir.text import blocks, indented, used_imports
from .repro import Repro
from .repro_body import CPU, GPU_IF_ANY

# A name that pytest does not collect, since an output folder may lie among a user's tests.
FILE = "regression.py"


class _AsAssertions(ast.NodeTransformer):
    """Turns what a script prints and exits with into what a test asserts."""

    def visit_Expr(self, node: ast.Expr) -> ast.stmt | None:
        text = ast.unparse(node)
        if text == "sys.exit(0)":
            return ast.Return()
        return None if text.startswith(("print(", "signal.")) else node

    def visit_If(self, node: ast.If) -> ast.AST:
        if ast.unparse(node.body[-1]) != "sys.exit(1)" or not isinstance(node.test, ast.UnaryOp):
            return self.generic_visit(node)
        return ast.parse(_assertion(node.test.operand)).body[0]

    def visit_Try(self, node: ast.Try) -> ast.AST | list[ast.stmt]:
        # An error fails a test by itself.
        return node.body if "sys.exit(1)" in ast.unparse(node.handlers[0]) else self.generic_visit(node)


def _assertion(agreement: ast.expr) -> str:
    if isinstance(agreement, ast.Call) and ast.unparse(agreement.func) == "torch.allclose":
        return f"self.assertEqual({', '.join(map(ast.unparse, [*agreement.args, *agreement.keywords]))})"
    if isinstance(agreement, ast.Compare) and isinstance(agreement.ops[0], ast.Eq):
        return f"self.assertEqual({ast.unparse(agreement.left)}, {ast.unparse(agreement.comparators[0])})"
    return f"self.assertTrue({ast.unparse(agreement)})"


def regression_test(repro: Repro) -> str | None:
    """None for a bug that needs earlier programs, or a choice that only gradsift can make for the autotuner."""
    body, program = repro.body, repro.body.case.program
    definitions, ending = body.parts()
    if repro.history or body.needs.autotuner:
        return None
    steps = ast.unparse(_AsAssertions().visit(ast.parse("\n".join(ending)))).splitlines()
    name = "_".join(re.findall("[a-z0-9]+", repro.title.lower().rpartition(" for ")[2])[:8])
    on_gpu = ['@unittest.skipUnless(torch.cuda.is_available(), "needs CUDA")'] if body.device != CPU else []
    text = blocks(
        'device = "cuda"' if body.device == GPU_IF_ANY else "",
        *preludes(program),
        *definitions,
        ["class ReproTests(TestCase):", *indented([*on_gpu, f"def test_{name}(self):", *indented(steps)])],
        ['if __name__ == "__main__":', "    run_tests()"],
    )
    suite = "_inductor" if body.case.config.backend == "inductor" else "_dynamo"
    modules = [f"import {module}" for module in sorted({"unittest", *body.needs.modules})]
    head = used_imports([*modules, *imports(program), *(jax_model.IMPORTS if body.needs.jax else [])], text)
    return blocks(
        [f"# {' '.join(repro.title.split())}", *head, f"from torch.{suite}.test_case import TestCase, run_tests"], text
    )
