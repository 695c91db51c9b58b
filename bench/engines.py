"""One constructor per engine. Each returns `run(feeds) -> outputs`, with float32 arrays in and out."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]
Outputs = list[NDArray[Any]]
Run = Callable[[Feeds], Outputs]

# Both peers report usage over the network unless told not to.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


@dataclass(frozen=True)
class Spec:
    program: str
    params: str
    onnx: str
    threads: int
    fixed_shapes: dict[str, tuple[int, ...]] | None
    fast: bool = False
    quantised: bool = False


def oarlock(spec: Spec) -> Run:
    import oarlock

    precision: Literal["fast", "exact"] = "fast" if spec.fast else "exact"
    return oarlock.load(spec.program, params=spec.params, threads=spec.threads, precision=precision).run


def _paddle(spec: Spec, onednn: bool, optimize: bool) -> Run:
    from paddle import inference

    config = inference.Config(spec.program, spec.params)
    config.disable_glog_info()
    config.switch_ir_optim(optimize)
    config.set_cpu_math_library_num_threads(spec.threads)
    if onednn:
        config.enable_mkldnn()
        if spec.quantised:
            config.enable_mkldnn_int8()
    else:
        config.disable_mkldnn()
    predictor = inference.create_predictor(config)

    def run(feeds: Feeds) -> Outputs:
        for name, value in feeds.items():
            predictor.get_input_handle(name).copy_from_cpu(value)
        predictor.run()
        return [predictor.get_output_handle(n).copy_to_cpu() for n in predictor.get_output_names()]

    return run


def paddle(spec: Spec) -> Run:
    return _paddle(spec, onednn=True, optimize=True)


def reference(spec: Spec) -> Run:
    """Paddle's plain kernels: the right answer that every engine is checked against."""
    return _paddle(spec, onednn=False, optimize=False)


def onnxruntime(spec: Spec) -> Run:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = spec.threads
    options.log_severity_level = 3
    session = ort.InferenceSession(spec.onnx, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def openvino(spec: Spec) -> Run:
    """Compiled for the exact shape where the workload has one: OpenVINO's best case."""
    import openvino as ov

    core = ov.Core()
    # Its reader for Paddle's format refuses these quantised exports.
    model = core.read_model(spec.onnx if spec.quantised else spec.program)
    if spec.fixed_shapes:
        model.reshape({name: list(shape) for name, shape in spec.fixed_shapes.items()})
    settings = {"INFERENCE_NUM_THREADS": spec.threads, "PERFORMANCE_HINT": "LATENCY"}
    if not spec.fast:  # Its own default is bfloat16 where the processor has it.
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda feeds: list(request.infer(feeds, share_inputs=True).to_tuple())


ENGINES: dict[str, Callable[[Spec], Run]] = {
    f.__name__: f for f in (oarlock, paddle, onnxruntime, openvino, reference)
}
