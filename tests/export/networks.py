"""Small networks that together use every operator and attribute that oarlock imports."""

from typing import Any, ClassVar

import paddle
import paddle.nn.functional as F
from paddle import nn

Tensor = Any
Layer: Any = nn.Layer


class Network(Layer):  # type: ignore[misc]
    # The element type of each input, and its shape in each recorded call. Extents that vary are left open.
    inputs: ClassVar[dict[str, tuple[str, list[list[int]]]]]


def block(inputs: int, outputs: int, size: int, activation: Any, **options: Any) -> Any:
    convolution = nn.Conv2D(inputs, outputs, size, padding=size // 2, bias_attr=False, **options)
    return nn.Sequential(convolution, nn.BatchNorm2D(outputs), activation)


class Detector(Network):
    """The parts of a text detector: separable blocks, a gate, a feature pyramid and an upsampling head."""

    inputs: ClassVar = {"image": ("float32", [[1, 3, 16, 24], [2, 3, 8, 12]])}

    def __init__(self) -> None:
        super().__init__()
        self.stem = block(3, 10, 3, nn.Hardswish(), stride=2)
        self.down = nn.Sequential(
            block(10, 10, 5, nn.ReLU6(), stride=2, groups=10), block(10, 18, 1, nn.Silu())
        )
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2D(1), nn.Conv2D(18, 4, 1), nn.ReLU(), nn.Conv2D(4, 18, 1), nn.Hardsigmoid()
        )
        self.lateral = nn.Conv2D(10, 18, 1)
        self.head = nn.Sequential(
            block(28, 6, 3, nn.ReLU()), nn.Conv2DTranspose(6, 2, 2, stride=2), nn.BatchNorm2D(2), nn.Sigmoid()
        )

    def forward(self, image: Tensor) -> Tensor:
        fine = self.stem(image) * 1.5 - 0.25
        coarse = self.down(fine)
        coarse = coarse + coarse * self.gate(coarse)
        merged = self.lateral(fine) + F.interpolate(coarse, scale_factor=2, mode="nearest")
        return self.head(paddle.concat([merged, fine], axis=1))


class Encoder(Network):
    """A transformer layer, whose reshapes depend on the length of the input."""

    inputs: ClassVar = {"ids": ("int64", [[2, 7], [1, 12]])}

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(10, 12, padding_idx=0)
        self.layer = nn.TransformerEncoderLayer(12, 3, 20, activation="gelu")
        self.classes = nn.Linear(12, 5)

    def forward(self, ids: Tensor) -> Tensor:
        mask = (paddle.clip(ids, 0, 1).astype("float32").unsqueeze([1, 2]) - 1) * 1e4
        states = self.layer(self.words(ids), mask)
        logits = self.classes(states)
        return F.softmax(logits), paddle.argmax(logits, -1), F.normalize(states[:, 0])


class Windows(Network):
    """The less common attributes of convolution, pooling and resizing."""

    inputs: ClassVar = {"image": ("float32", [[1, 4, 9, 7], [2, 4, 6, 6]])}

    def __init__(self) -> None:
        super().__init__()
        self.branches = nn.LayerList(
            [
                nn.Conv2D(4, 6, 3, padding=[2, 0, 1, 2], dilation=2, groups=2),
                nn.Conv2D(4, 3, (2, 3), stride=(2, 1), padding="SAME"),
                nn.Conv2D(4, 8, 3, stride=2, padding="VALID", groups=4),
                nn.Conv2DTranspose(4, 2, 3, stride=2, padding=1, output_padding=1),
                nn.Conv2DTranspose(4, 2, 2, dilation=2, groups=2),
                nn.MaxPool2D(3, 2, 1),
                nn.MaxPool2D(2, ceil_mode=True),
                nn.AvgPool2D(3, 2, 1, exclusive=False),
                nn.AvgPool2D(3, 2, "SAME"),
                nn.AdaptiveAvgPool2D((4, 3)),
                nn.Upsample(scale_factor=1.5, mode="bilinear"),
                nn.Upsample((5, 4), mode="bilinear", align_corners=True),
                nn.Upsample((4, 8), mode="bilinear", align_mode=1),
                nn.Upsample((5, 9), mode="nearest"),
                nn.BatchNorm2D(4),
                nn.PReLU(4),
            ]
        )
        self.last = nn.Conv2D(4, 3, 3, padding=1, data_format="NHWC")

    def forward(self, image: Tensor) -> Tensor:
        results = [branch(image) for branch in self.branches]
        restored = F.interpolate(results[5], paddle.shape(image)[2:], mode="bilinear")
        return [*results, restored, self.last(image.transpose([0, 2, 3, 1]))]


class Arithmetic(Network):
    """Elementwise functions, reductions and products."""

    inputs: ClassVar = {"x": ("float32", [[2, 3, 5], [1, 3, 5]]), "n": ("int32", [[2, 4], [3, 4]])}

    def __init__(self) -> None:
        super().__init__()
        self.row = self.create_parameter([5])

    def forward(self, x: Tensor, n: Tensor) -> Tensor:
        positive, row = paddle.abs(x) + 0.5, self.row
        unary = [F.leaky_relu(x, 0.1), F.swish(x), F.gelu(x, True), paddle.tanh(x), paddle.exp(x), x**3]
        unary += [paddle.log(positive), paddle.sqrt(positive), paddle.rsqrt(positive), paddle.square(x)]
        unary += [paddle.clip(x, -0.5, 0.25), paddle.scale(x, 3, 1, bias_after_scale=False), paddle.assign(x)]
        unary += [F.dropout(x, 0.25, training=False, mode="downscale_in_infer"), F.log_softmax(x, 1)]
        binary = [row - x, row / positive, paddle.maximum(x, row), paddle.minimum(x, row), positive**x]
        binary += [paddle.add_n([x, positive, x]), paddle.cumsum(x, 1), F.layer_norm(x, [3, 5])]
        reduced = [x.sum([0, 2]), x.mean(1, keepdim=True), x.max(-1), x.min(1), x.prod(2), x.mean()]
        reduced += [paddle.linalg.norm(x, 1, axis=2), paddle.argmin(x, 1, dtype="int32"), paddle.argmax(x)]
        products = [paddle.matmul(x, x, transpose_x=True), x @ row, paddle.bmm(x, x.transpose([0, 2, 1]))]
        integers = [
            n < 4,
            n >= 4,
            x > row,
            n * 3 - 7,
            n.sum(1),
            paddle.clip(n, 2, 6),
            n.astype("float64") / 3,
        ]
        return [paddle.stack(unary), paddle.stack(binary), *reduced, *products, *integers]


class Shapes(Network):
    """Views, slices and constants, with extents that come from shapes and from data."""

    inputs: ClassVar = {"x": ("float32", [[2, 6, 4], [3, 6, 2]]), "count": ("int64", [[1], [1]])}

    def __init__(self) -> None:
        super().__init__()
        self.bias = self.create_parameter([6, 1])

    def forward(self, x: Tensor, count: Tensor) -> Tensor:
        x, shape = x + self.bias, paddle.shape(x)
        views = [
            x.reshape([shape[0] * 2, -1]),
            x.reshape([0, 3, -1]),
            x.flatten(1),
            x.unsqueeze([0, -1]).squeeze(0),
        ]
        parts = [*paddle.split(x, 2, axis=1), *paddle.split(x, [1, -1, 2], axis=1), x[:, -2:, 1], x[-1]]
        made = [
            paddle.full([shape[2], 2], 7, "int32"),
            paddle.full_like(x, 0.5),
            paddle.to_tensor([[1.5, -2.0]]),
        ]
        repeated = paddle.expand(x[:1] * 2, [count[0] + 1, -1, -1])
        return [*views, *parts, *made, paddle.concat([repeated, x]) + 1]


class Recurrence(Network):
    """A loop that carries two tensors and a counter, and reads a weight and an input from outside."""

    inputs: ClassVar = {"x": ("float32", [[2, 4], [3, 4]]), "count": ("int64", [[1], [1]])}

    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.Linear(4, 4)

    def forward(self, x: Tensor, count: Tensor) -> Tensor:
        step, state, total = paddle.zeros([1], "int64"), x * 0.5, x + 1
        while step <= count:
            state = paddle.tanh(self.cell(state) + x)
            total = total + state
            step = step + 1
        return state * 2, total, step


class Head(Network):
    """Only what the kernels of tests/plugins can do."""

    inputs: ClassVar = {"counts": ("int64", [[2, 4], [3, 4]])}

    def __init__(self) -> None:
        super().__init__()
        self.classes = nn.Linear(4, 3, bias_attr=False)

    def forward(self, counts: Tensor) -> Tensor:
        return F.relu(self.classes(counts.astype("float32")))


ALL = [Detector, Encoder, Windows, Arithmetic, Shapes, Recurrence, Head]
