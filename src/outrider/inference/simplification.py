"""Rewriting a traced function as a flat sequence of the primitives that its result needs.

A converter to ONNX handles fewer primitives than XLA does, and no array with an empty axis.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend.core import Literal
from jax.interpreters.partial_eval import dce_jaxpr

# The primitives that only call a jaxpr, and the parameter that holds it.
_CALL_PARAMETERS = {
    "jit": "jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}


def simplify_function(
    function: Callable[..., Sequence[Array]], inputs: Sequence[jax.ShapeDtypeStruct]
) -> Callable[..., Sequence[Array]]:
    """`function` with its calls inlined, its constants folded and its unused results removed."""
    traced = jax.make_jaxpr(function)(*inputs)
    flat = jax.make_jaxpr(lambda *arrays: _evaluate_jaxpr(traced, arrays))(*inputs)
    jaxpr, _ = dce_jaxpr(flat.jaxpr, [True] * len(flat.out_avals), instantiate=True)
    return lambda *arrays: jax.core.eval_jaxpr(jaxpr, flat.consts, *arrays)


def _evaluate_jaxpr(closed: Any, arguments: Sequence[Any]) -> list[Any]:
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read_values(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        outputs = _evaluate_equation(equation, read_values(equation.invars))
        values |= zip(equation.outvars, outputs, strict=True)
    return read_values(jaxpr.outvars)


def _evaluate_equation(equation: Any, operands: list[Any]) -> Sequence[Any]:
    primitive, shapes = equation.primitive, [variable.aval for variable in equation.outvars]
    if all(0 in x.shape for x in shapes):
        return [np.zeros(x.shape, x.dtype) for x in shapes]
    if primitive.name in _CALL_PARAMETERS:
        return _evaluate_jaxpr(equation.params[_CALL_PARAMETERS[primitive.name]], operands)
    if primitive.name == "optimization_barrier":
        return operands
    if primitive.name == "cond":
        results = [_evaluate_jaxpr(x, operands[1:]) for x in equation.params["branches"]]
        return [jax.lax.select_n(operands[0], *cases) for cases in zip(*results, strict=True)]
    if primitive.name == "concatenate":
        operands = [x for x in operands if np.size(x)]

    def bind_primitive() -> Sequence[Any]:
        outputs = primitive.bind(*operands, **equation.params)
        return outputs if primitive.multiple_results else [outputs]

    if any(isinstance(x, jax.core.Tracer) for x in operands):
        return bind_primitive()
    with jax.ensure_compile_time_eval():
        return bind_primitive()
