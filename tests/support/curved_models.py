"""Small models of two inputs that have each kind of step without an exact MILP."""

import ncet_dsl as nd
from tests.support.verification import random_layers

(W1, B1), (W2, B2), (W3, _) = random_layers(5, (2, 4, 3, 1))


def deep(first, second):
    return lambda x: nd.linear(second(nd.linear(first(nd.linear(x, W1, B1)), W2, B2)), W3)[0]


MODELS = {
    "tanh": deep(nd.tanh, nd.tanh),
    "relu and sine": deep(nd.relu, nd.sin),
    "gelu and clamp": deep(nd.gelu, lambda z: nd.clamp(z, -1, 0.5)),
    "product": deep(nd.relu, lambda z: z * nd.flip(z, 0)),
    "softmax": deep(nd.relu, nd.softmax),
    "maximum": deep(nd.tanh, lambda z: nd.maximum(z, -nd.flip(z, 0))),
    "sign": deep(nd.sign, nd.relu),
    "round": deep(nd.relu, nd.round),
}
