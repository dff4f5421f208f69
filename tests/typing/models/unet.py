"""A U-Net in plain classes, with a stack of skip connections."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from jaxtyping import Float

import ncet_dsl as nd
from ncet_dsl import Ref
from ncet_dsl.layers import BatchNorm, Conv2d, Sequential


@dataclass(frozen=True)
class Config:
    channels: int = 1
    classes: int = 3
    size: tuple[int, int] = (8, 12)
    widths: list[int] = field(default_factory=lambda: [2, 4, 8])
    kernel: int = 3
    residual: bool = True


class DoubleConv:
    def __init__(self, name: str, cin: int, cout: int, k: int, residual: bool = False) -> None:
        self.residual = residual
        self.body = Sequential(
            Conv2d(cin, cout, k, padding=k // 2),
            BatchNorm(cout),
            lambda x: nd.leaky_relu(x, 0.1),
            Conv2d(cout, cout, k, padding=k // 2),
            name=name,
        )

    def __call__(self, x: Float[Ref, "cin h w"]) -> Float[Ref, "cout h w"]:
        y = self.body(x)
        if self.residual:
            y = y + x
        return nd.relu(y)


class Up:
    def __init__(self, b: nd.Builder, name: str, cin: int, cout: int, k: int) -> None:
        self.weight = b.param(f"{name}.up", (cin, cout, 2, 2))
        self.conv = DoubleConv(f"{name}.conv", cin, cout, k)

    def __call__(self, x: Float[Ref, "c h w"], skip: Float[Ref, "s 2*h 2*w"]) -> Ref:
        x = nd.conv_transpose2d(x, self.weight, stride=2)
        return self.conv(nd.concat([skip, x], dim=0))


class UNet:
    def __init__(self, b: nd.Builder, cfg: Config) -> None:
        widths: Sequence[int] = [cfg.channels, *cfg.widths]
        self.downs = []
        for i, (cin, cout) in enumerate(pairwise(widths)):
            self.downs.append(DoubleConv(f"down{i}", cin, cout, cfg.kernel))
        self.middle = DoubleConv("middle", widths[-1], widths[-1], cfg.kernel, cfg.residual)
        self.ups = [
            Up(b, f"up{i}", cfg.widths[i + 1], cfg.widths[i], cfg.kernel)
            for i in reversed(range(len(cfg.widths) - 1))
        ]
        self.head = Conv2d(cfg.widths[0], cfg.classes, 1, name="head")

    def encode(self, x: Ref) -> tuple[Ref, list[Ref]]:
        skips = []
        for down in self.downs[:-1]:
            x = down(x)
            skips.append(x)
            x = nd.max_pool2d(x, 2)
        return self.middle(self.downs[-1](x)), skips

    def __call__(self, x: Float[Ref, "c h w"]) -> Float[Ref, "classes h w"]:
        x, skips = self.encode(x)
        for up in self.ups:
            x = up(x, skips.pop())
        return self.head(x)


def build(cfg: Config | None = None) -> nd.Graph:
    if cfg is None:
        cfg = Config()
    b = nd.Builder()
    return b.build(mask=UNet(b, cfg)(b.input("x", (cfg.channels, *cfg.size))))
