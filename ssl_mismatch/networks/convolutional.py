"""The built-in encoders. Each maps normalized (N, 3, H, W) images to pooled features."""

from itertools import pairwise

from torch import Tensor, nn

from ssl_mismatch.messages import require

LEAK = 0.1


def _convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    return layer


def _activation(channels: int) -> nn.Sequential:
    return nn.Sequential(nn.BatchNorm2d(channels), nn.LeakyReLU(LEAK, inplace=True))


class GlobalAverage(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.mean((2, 3))


class SmallCNN(nn.Sequential):
    """Five convolutions, for digits and quick experiments."""

    def __init__(self) -> None:
        layers: list[nn.Module] = []
        for (inputs, outputs), stride in zip(pairwise((3, 16, 32, 64, 64, 128)), (1, 2, 2, 1, 2), strict=True):
            layers += [_convolution(inputs, outputs, stride=stride), _activation(outputs)]
        super().__init__(*layers, GlobalAverage())


class ResidualUnit(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, activate_shortcut: bool) -> None:
        super().__init__()
        self.activation = _activation(inputs)
        self.residual = nn.Sequential(
            _convolution(inputs, outputs, stride=stride), _activation(outputs), _convolution(outputs, outputs)
        )
        self.shortcut = _convolution(inputs, outputs, 1, stride) if inputs != outputs else nn.Identity()
        self.activate_shortcut = activate_shortcut

    def forward(self, maps: Tensor) -> Tensor:
        activated = self.activation(maps)
        return self.residual(activated).add_(self.shortcut(activated if self.activate_shortcut else maps))


class WideResNet(nn.Sequential):
    """Zagoruyko and Komodakis (2016), in the form that the FixMatch authors use."""

    def __init__(self, depth: int, width: int) -> None:
        require(
            10 <= depth <= 1000 and depth % 6 == 4 and 1 <= width <= 64,
            f"There is no wrn_{depth}_{width}: the depth is 10, 16, 22, 28, ... and the width 1 to 64.",
        )
        layers: list[nn.Module] = [_convolution(3, 16)]
        for stage, (inputs, outputs) in enumerate(pairwise((16, 16 * width, 32 * width, 64 * width))):
            layers.append(ResidualUnit(inputs, outputs, stride=2 if stage else 1, activate_shortcut=not stage))
            layers += [ResidualUnit(outputs, outputs, 1, False) for _ in range((depth - 4) // 6 - 1)]
        super().__init__(*layers, _activation(64 * width), GlobalAverage())
