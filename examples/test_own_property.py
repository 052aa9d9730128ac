"""Properties of your own: pytest -n auto examples/test_own_property.py --gradsift-pipeline aot"""

from hypothesis import Phase, given, settings

from gradsift.strategies import programs


def test_checkpointed_functions_compile_correctly(gradsift_check):
    gradsift_check(programs(max_steps=6, focus=["checkpoint", "function", "tanh"], exclude=["hook", "dynamic"]))


# Under your own @given, leave the shrinking to gradsift, which needs far fewer compiles.
@settings(max_examples=2, deadline=None, phases=[Phase.generate], derandomize=True)
@given(programs(max_steps=2, focus=["tanh"]))
def test_small_programs_compile_correctly(gradsift_check, program):
    gradsift_check(program)
