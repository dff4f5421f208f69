"""Fitting a ReLU network to a simulation, for the examples that optimise over one."""

import numpy as np
import torch
from numpy.typing import NDArray

import ncet_dsl as nd
import ncet_import as ni

Array = NDArray[np.float64]


def fit_network(inputs: Array, targets: Array, width: int, steps: int = 1500) -> nd.Graph:
    """A network with two hidden layers of this width, trained on the rows of the two arrays."""
    torch.manual_seed(0)
    x, y = torch.tensor(inputs, dtype=torch.float32), torch.tensor(targets, dtype=torch.float32)
    model = torch.nn.Sequential(
        *(torch.nn.Linear(x.shape[1], width), torch.nn.ReLU()),
        *(torch.nn.Linear(width, width), torch.nn.ReLU()),
        torch.nn.Linear(width, y.shape[1]),
    )
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    for batch in torch.randint(len(x), (steps, 256)):
        optimizer.zero_grad()
        (model(x[batch]) - y[batch]).square().mean().backward()
        optimizer.step()
        schedule.step()
    graph = ni.from_torch(model.eval(), (x.shape[1],))
    error = np.sqrt(np.mean((graph.run(inputs)["output"] - targets) ** 2))
    print(f"the network's error is {error:.4f}, root mean square")
    return graph
