"""A small vision transformer, with a pydantic config and attention written by hand."""

import math

import numpy as np
from jaxtyping import Float
from pydantic import BaseModel, ConfigDict, Field, model_validator

import ncet_dsl as nd
from ncet_dsl import Ref
from ncet_dsl.layers import Conv2d, Linear, Sequential


class Config(BaseModel):
    model_config = ConfigDict(frozen=True)

    image: int = 8
    patch: int = 4
    channels: int = 3
    width: int = Field(default=12, gt=0)
    heads: int = 2
    head_width: int = 6
    ratio: float = 1.5
    depth: int = 2
    classes: int = 7

    @model_validator(mode="after")
    def _check(self) -> "Config":
        if self.image % self.patch:
            raise ValueError("the patches must tile the image")
        return self

    @property
    def tokens(self) -> int:
        return (self.image // self.patch) ** 2


def positions(count: int, width: int) -> Float[np.ndarray, "count width"]:
    angles = np.arange(count)[:, None] / 100 ** (np.arange(0, width, 2) / width)
    table = np.zeros((count, width))
    table[:, 0::2], table[:, 1::2] = np.sin(angles), np.cos(angles)
    return table


class Attention(nd.Module):
    def __init__(self, cfg: Config) -> None:
        super().__init__()
        self.heads, self.head_width = cfg.heads, cfg.head_width
        self.qkv = Linear(cfg.width, 3 * cfg.width)
        self.out = Linear(cfg.width, cfg.width)

    def _split(self, x: Float[Ref, "t d"]) -> Float[Ref, "heads t k"]:
        return x.reshape(x.shape[0], self.heads, self.head_width).permute(1, 0, 2)

    def forward(self, x: Float[Ref, "t d"]) -> Float[Ref, "t d"]:
        t, d = x.shape
        q, k, v = map(self._split, nd.chunk(self.qkv(x), 3, dim=-1))
        scores = q @ nd.transpose(k, 1, 2) / math.sqrt(self.head_width)
        mixed = nd.softmax(scores, -1, mask=np.tril(np.ones((t, t), dtype=bool))) @ v
        return self.out(nd.reshape(nd.transpose(mixed, 0, 1), (t, d)))


class Block(nd.Module):
    def __init__(self, cfg: Config) -> None:
        super().__init__()
        hidden = int(cfg.width * cfg.ratio)
        self.attention = Attention(cfg)
        self.scale = nd.Parameter((cfg.width,), init=1.0)
        self.mlp = Sequential(Linear(cfg.width, hidden), nd.gelu, Linear(hidden, cfg.width))

    def forward(self, x: Float[Ref, "t d"]) -> Float[Ref, "t d"]:
        x = x + self.attention(nd.layer_norm(x, x.shape[-1], self.scale))
        return x + self.mlp(x)


class Transformer(nd.Module):
    def __init__(self, cfg: Config) -> None:
        super().__init__()
        self.embed = Conv2d(cfg.channels, cfg.width, cfg.patch, stride=cfg.patch)
        self.token = nd.Parameter(np.zeros((1, cfg.width)))
        self.register_buffer("table", positions(cfg.tokens + 1, cfg.width))
        self.table: Ref
        self.blocks = nd.ModuleList(Block(cfg) for _ in range(cfg.depth))
        self.head = Linear(cfg.width, cfg.classes)

    def forward(self, image: Float[Ref, "c h w"]) -> Float[Ref, "classes"]:
        x = nd.concat([self.token, self.embed(image).flatten(1).T]) + self.table
        for block in self.blocks:
            x = block(x)
        return self.head(x[0])


def build(cfg: Config | None = None) -> nd.Graph:
    cfg = cfg or Config()
    b = nd.Builder()
    return b.build(y=Transformer(cfg)(b.input("image", (cfg.channels, cfg.image, cfg.image))))
