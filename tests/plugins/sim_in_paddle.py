"""Run by Paddle's interpreter. Each of sim's kernels gives there what Paddle's own gives on the CPU.

That checks the order of their arguments, and so the order in which oarlock passes them.
"""

import ctypes
import os

import numpy as np
import paddle
import paddle.nn.functional as F

CALLS = {
    "matmul": lambda x, w: paddle.matmul(x, x, transpose_y=True),
    "conv2d": lambda x, w: F.conv2d(x, w, stride=[2, 1], padding=[1, 0, 2, 1], dilation=[1, 2]),
    "depthwise_conv2d": lambda x, w: paddle._C_ops.depthwise_conv2d(
        x, w.reshape([16, 1, 3, 3]), [1, 2], [1, 1], "EXPLICIT", 4, [2, 1], "NCHW"
    ),
    "conv2d_transpose": lambda x, w: F.conv2d_transpose(
        x, w, stride=2, padding=1, output_padding=1, groups=2
    ),
    "pool2d": lambda x, w: F.avg_pool2d(x, 3, 2, 1, exclusive=False),
    "softmax": lambda x, w: F.softmax(x, 1),
    "add": lambda x, w: paddle.add(x, x),
    "relu": lambda x, w: F.relu(x),
    "hardsigmoid": lambda x, w: F.hardsigmoid(x, 0.3, 0.4),
    "leaky_relu": lambda x, w: F.leaky_relu(x, 0.3),
    "gelu": lambda x, w: F.gelu(x, True),
    "clip": lambda x, w: paddle.clip(x, -0.2, 0.7),
    "scale": lambda x, w: paddle.scale(x, 2, 3),
    "transpose": lambda x, w: paddle.transpose(x, [0, 2, 3, 1]),
    "concat": lambda x, w: paddle.concat([x, x], 2),
    "embedding": lambda x, w: F.embedding(paddle.to_tensor([2, 1]), w.reshape([4, 36]), padding_idx=1),
    "sum": lambda x, w: paddle.sum(x, [1, 3], keepdim=True),
    "mean": lambda x, w: paddle.mean(x, 2),
}

paddle.set_flags({"FLAGS_use_stride_kernel": False})
sim = ctypes.CDLL(os.path.join(os.environ["CUSTOM_DEVICE_ROOT"], "libsim.so"))
generator = np.random.default_rng(0)
operands = [generator.normal(size=shape).astype("f4") for shape in [(2, 4, 7, 8), (4, 4, 3, 3)]]
for name, call in CALLS.items():
    answers, before = [], sim.sim_counter(name.encode())
    for device in ["cpu", "sim:1"]:
        paddle.set_device(device)
        answers.append(call(*map(paddle.to_tensor, operands)).numpy())
    assert sim.sim_counter(name.encode()) == before + 1, f"{name} did not run on sim"
    np.testing.assert_allclose(*answers, rtol=1e-4, atol=1e-5, err_msg=name)
print("agreed on", *CALLS)
