"""Exporting a layer with the installed Paddle, and asking Paddle what the export computes."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle import inference
from paddle.base.proto import framework_pb2

Arrays = dict[str, NDArray[Any]]
STACK_TRACE = "op_callstack"


def save(layer: Any, specs: list[Any], folder: Path) -> Path:
    """Exports for inference, and returns the program file."""
    layer.eval()
    paddle.jit.save(paddle.jit.to_static(layer, input_spec=specs, full_graph=True), str(folder / "model"))
    (folder / "model.pdiparams.info").unlink(missing_ok=True)
    (program,) = (path for path in folder.glob("model.*") if path.suffix in (".json", ".pdmodel"))
    strip_stack_traces(program)
    return program


def strip_stack_traces(program: Path) -> None:
    """They hold the exporting machine's paths, and are most of a small legacy file."""
    if program.suffix == ".json":

        def without_traces(node: dict[str, Any]) -> dict[str, Any]:
            for key in {"A", "OA"} & node.keys():
                node[key] = [a for a in node[key] if not (isinstance(a, dict) and a["N"] == STACK_TRACE)]
            return node

        document = json.loads(program.read_text(), object_hook=without_traces)
        program.write_text(json.dumps(document, separators=(",", ":")))
        return
    description = framework_pb2.ProgramDesc.FromString(program.read_bytes())
    for op in (op for block in description.blocks for op in block.ops):
        for attribute in [attribute for attribute in op.attrs if attribute.name == STACK_TRACE]:
            op.attrs.remove(attribute)
    program.write_bytes(description.SerializeToString())


def run(program: Path, inputs: Arrays) -> Arrays:
    """The outputs of Paddle's plain kernels, by name and in order."""
    config = inference.Config(str(program), str(program.with_suffix(".pdiparams")))
    config.disable_glog_info()
    config.disable_mkldnn()
    config.switch_ir_optim(False)
    predictor = inference.create_predictor(config)
    for name, array in inputs.items():
        predictor.get_input_handle(name).copy_from_cpu(np.ascontiguousarray(array))
    predictor.run()
    return {name: predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()}


def save_arrays(path: Path, arrays: Arrays) -> None:
    np.savez_compressed(path, **arrays)  # type: ignore[arg-type]
