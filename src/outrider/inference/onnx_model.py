"""Conversion of a policy to an ONNX model, by jax2onnx."""

import importlib
from typing import Any

import jax.numpy as jnp

from outrider.errors import UsageError, make_missing_extra_error
from outrider.inference.policy import Policy
from outrider.inference.simplification import simplify_function
from outrider.inference.stateless_policy import StatelessPolicy

_OPSET = 26  # the first with BitCast, which the hash of an observation needs


def convert_policy(policy: Policy) -> bytes:
    try:
        jax2onnx = importlib.import_module("jax2onnx")
    except ImportError as error:
        raise make_missing_extra_error("export", "onnx") from error
    if (noise := policy.actor.agent.network.noise) and noise.evaluation_noise:
        raise UsageError("A policy with evaluation_noise is random, so it cannot be exported.")
    function = StatelessPolicy(policy)
    inputs, cumsum = list(function.inputs.values()), jnp.cumsum
    try:
        model = jax2onnx.to_onnx(simplify_function(function, inputs), inputs, opset=_OPSET)
    except NotImplementedError as error:
        raise UsageError(f"jax2onnx cannot convert an operation of this policy: {error}") from error
    finally:
        jnp.cumsum = cumsum  # jax2onnx 0.20 leaves its own, which rejects a positional axis
    _add_batch_axis(model, list(function.inputs), function.output_names)
    return bytes(model.SerializeToString())


def _add_batch_axis(model: Any, input_names: list[str], output_names: list[str]) -> None:
    """Run the graph for each row. The converter's symbolic axes fail on gathers and reshapes."""
    helper, body = importlib.import_module("onnx.helper"), model.graph

    def describe_batch(name: str, row: Any) -> Any:
        tensor = row.type.tensor_type
        shape = ["batch", *(dimension.dim_value for dimension in tensor.shape.dim)]
        return helper.make_tensor_value_info(name, tensor.elem_type, shape)

    # onnxruntime would warn of each unused constant.
    used_names = {
        *(name for node in body.node for name in node.input),
        *(x.name for x in body.output),
    }
    if not any(attribute.HasField("g") for node in body.node for attribute in node.attribute):
        for tensor in [x for x in body.initializer if x.name not in used_names]:
            body.initializer.remove(tensor)
    scan = helper.make_node(
        "Scan", input_names, output_names, body=body, num_scan_inputs=len(input_names)
    )
    inputs = list(map(describe_batch, input_names, body.input, strict=True))
    outputs = list(map(describe_batch, output_names, body.output, strict=True))
    model.graph.CopyFrom(helper.make_graph([scan], "policy", inputs, outputs))
