"""A convolutional autoencoder with a token mixer and a physics penalty, mostly unannotated."""

from functools import partial, reduce
from types import SimpleNamespace

import numpy as np

import ncet_dsl as nd
from ncet_dsl import layers

ACTIVATIONS = {"relu": nd.relu, "leaky": partial(nd.leaky_relu, negative_slope=0.2)}
DEFAULTS = {"size": 12, "base": 2, "latent": 5, "activation": "leaky"}


class Mixer(nd.Module):
    def __init__(self, tokens, width):
        super().__init__()
        self.across = layers.MLP([tokens, 7, tokens])
        self.within = layers.MLP([width, 7, width])

    def forward(self, x):
        x = x + self.across(x.T).T
        return x + self.within(x)


class Autoencoder(nd.Module):
    def __init__(self, cfg):
        super().__init__()
        self.act = ACTIVATIONS[cfg.activation]
        self.grid = (2 * cfg.base, cfg.size // 4, cfg.size // 4)
        flat = int(np.prod(self.grid))
        self.down = [
            layers.Conv2d(a, b, 4, stride=2, padding=1)
            for a, b in [(1, cfg.base), (cfg.base, 2 * cfg.base)]
        ]
        self.mixer = Mixer(self.grid[1] ** 2, self.grid[0])
        self.heads = {name: layers.Linear(flat, cfg.latent) for name in ("mean", "spread")}
        self.expand = layers.Linear(cfg.latent, flat)
        self.up1 = layers.ConvTranspose2d(2 * cfg.base, cfg.base, 4, stride=2, padding=1)
        self.up2 = layers.ConvTranspose2d(cfg.base, 1, 4, stride=2, padding=1)

    def encode(self, x):
        x = reduce(lambda value, conv: self.act(conv(value)), self.down, x)
        tokens = self.mixer(x.flatten(1).T)
        return [head(tokens.flatten()) for head in self.heads.values()]

    def decode(self, z):
        x = self.expand(z).view(*self.grid)
        for index in (1, 2):
            x = self.act(getattr(self, f"up{index}")(x))
        return x

    def forward(self, x, noise):
        mean, spread = self.encode(x)
        return self.decode(mean + nd.exp(spread) * noise)


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def build(**options):
    cfg = SimpleNamespace(**{**DEFAULTS, **options})
    b = nd.Builder()
    x = b.input("x", (1, cfg.size, cfg.size))
    y = Autoencoder(cfg)(x, b.input("noise", (cfg.latent,)))
    source = np.random.default_rng(0).normal(size=(cfg.size - 2, cfg.size - 2))
    return b.build(error=y - x, residual=laplacian(y[0]) - source)
