"""torch's fused Adam. Its class in torch.optim imports the compiler, which takes seconds."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

STATE = ("exp_avg", "exp_avg_sq", "step")


class Adam:
    def __init__(
        self, parameters: Iterable[nn.Parameter], lr: float | Tensor, weight_decay: float
    ) -> None:
        """With `lr` as a tensor on the GPU, a step can be captured in a CUDA graph."""
        self.parameters, self.lr, self.weight_decay = list(parameters), lr, weight_decay
        self.state = {
            f"{kind}/{index}": p.new_zeros(()) if kind == "step" else torch.zeros_like(p)
            for index, p in enumerate(self.parameters)
            for kind in STATE
        }

    def set_lr(self, lr: float) -> None:
        self.lr = self.lr.fill_(lr) if isinstance(self.lr, Tensor) else lr

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        grads = {i: p.grad for i, p in enumerate(self.parameters) if p.grad is not None}
        means, squares, steps = ([self.state[f"{kind}/{i}"] for i in grads] for kind in STATE)
        adam(
            [self.parameters[i] for i in grads],
            list(grads.values()),
            means,
            squares,
            [],
            steps,
            fused=True,
            capturable=isinstance(self.lr, Tensor),
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.lr,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )
