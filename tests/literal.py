"""A small case for any method, and the pieces from which tests write its equations out."""

import itertools

import numpy as np
import torch
import torch.nn.functional as F

from czsl import methods
from czsl.backbones.parts import Parts
from czsl.data.vocabulary import Vocabulary
from czsl.methods import Images, Labels, PromptStates, Task, Tokens

A, O, D, SCALE = 3, 4, 16, 7.0  # noqa: E741
S, W, L, WT = 5, 24, 3, 8  # the count and width of an image's tokens, and of a prompt's
SEEN = [(0, 0), (0, 1), (1, 1), (1, 2), (2, 0), (2, 3)]
VAL, TEST = [(0, 0), (0, 2)], [(1, 1), (2, 2)]
ALL = list(itertools.product(range(A), range(O)))
CANDIDATES = [*SEEN, (0, 2), (1, 3)]
LABELS = [(0, 1), (2, 3), (1, 1)]
ASSIGNMENT = [0, 1, 0, 1, 1, 0, 1]


def parts(x):
    """Two of unequal width."""
    return Parts(output=x[:, :3], block=x[:, 3:])


class Case:
    def __init__(self, name, shared_space=True, **params):
        pairs = {"train": np.array(SEEN), "val": np.array(VAL), "test": np.array(TEST)}
        self.inputs = {
            "memberships": torch.rand(A + O, 2).softmax(1),
            "assignment": torch.tensor(ASSIGNMENT),
        }
        self.words = torch.randn(A + O, D)
        self.lengths = 1 + torch.rand(A + O)
        self.image_head, self.text_head = torch.randn(W, D), torch.randn(WT, D)
        task = Task(
            Vocabulary(list("abc"), list("wxyz"), pairs),
            SCALE,
            self.words,
            {"output": 3, "block": 2},
            self.inputs,
            shared_space,
            lambda pairs: self.c[pairs[:, 0], pairs[:, 1]],
            lambda: self.lengths,
            lambda _blocks=1: Tokens(S, W, lambda x: x @ self.image_head),
            lambda: Tokens(L, WT, lambda x: x[:, -1] @ self.text_head),
        )
        method = methods.get(name)
        params = (
            method.Params.automatic({"follow": "paper", "tuning": "adapters"} | params, "custom")
            | params
        )
        scoring = {k: params.pop(k) for k in method.ScoringParams.model_fields if k in params}
        self.method = method(method.Params(**params), task).double().eval()
        self.method.scoring = method.ScoringParams(**scoring)
        for module in self.method.modules():
            if isinstance(module, torch.nn.BatchNorm1d):
                module.running_mean.normal_(0, 0.1), module.running_var.uniform_(0.5, 2)
        self.images = Images(torch.randn(len(LABELS), D), parts(torch.randn(len(LABELS), 5)))
        self.a, self.o, self.c = (
            F.normalize(torch.randn(*n, D), dim=-1) for n in [(A,), (O,), (A, O)]
        )
        tokens = tuple(torch.randn(len(LABELS), S, W) for _ in range(self.method.token_blocks))
        self.images = self.images._replace(patches=tokens[-1][:, 1:], tokens=tokens)
        self.states, self.outputs = torch.randn(A, O, L, WT), torch.randn(A, O, D)

    def text(self, pairs, chunk=4):
        if self.method.reads_states:
            pairs = torch.tensor(pairs)
            both = ((self.outputs[*own.T], self.states[*own.T]) for own in pairs.split(chunk))
            return self.method.read_states(itertools.starmap(PromptStates, both), pairs)
        return {
            "attributes": self.a,
            "objects": self.o,
            "pairs": torch.stack([self.c[p] for p in pairs]),
        }

    def losses(self):
        labels = Labels(*torch.tensor([(*pair, SEEN.index(pair)) for pair in LABELS]).T)
        return {k: v.item() for k, v in self.method(self.images, self.text(SEEN), labels).items()}

    def scores(self):
        return self.method.scorer(self.text(CANDIDATES), torch.tensor(CANDIDATES))(self.images)


def cos(x, y):
    return x @ y / (x.norm() * y.norm())


def softmax(values):
    values = torch.stack(list(values))
    return values.exp() / values.exp().sum()


def nll(logits, index):
    return -softmax(logits)[index].log().item() / len(LABELS)


def mlp(module, f):
    linear, norm = module[0], module[1]
    x = (linear.weight @ f - norm.running_mean) / (norm.running_var + norm.eps).sqrt()
    return (x * norm.weight + norm.bias).clamp(min=0)


def unsettle(module):
    """So that no bias is 0 and no LayerNorm is the same as another."""
    for parameter in module.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)


def layer_norm(module, x):
    return (x - x.mean()) / (x.var(correction=0) + module.eps).sqrt() * module.weight + module.bias


def clip_mlp(module, x):
    norm, up, *_, down = module
    hidden = up(layer_norm(norm, x))
    return down(hidden * torch.sigmoid(1.702 * hidden))


def attention(query, keys, values, heads):
    """Of one projected query: the heads' outputs side by side, and their mean weights."""
    outputs, weights = [], []
    for own in torch.arange(len(query)).chunk(heads):
        weights.append(softmax(query[own] @ key[own] / len(own) ** 0.5 for key in keys))
        outputs.append(sum(w * value[own] for w, value in zip(weights[-1], values, strict=True)))
    return torch.cat(outputs), sum(weights) / heads
