"""The linear probe is the yardstick that a method has to beat."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from czsl.config.schema import Positive
from czsl.layers import logistic
from czsl.layers.similarity import pair_sum
from czsl.methods import Images, Labels, Method, MethodParams, Scorer, Task, Text

NEVER = -1e4  # the logit of a primitive with no training image


class ProbeParams(MethodParams):
    """Holds the probe's params."""

    c: Positive = 0.003  # scikit-learn's C, the inverse strength of the L2 penalty


class Probe(Method):
    """Fits one logistic regression for attributes and one for objects, on frozen features."""

    Params = ProbeParams
    mode = "frozen"
    features = ("layers",)
    reads_text = False

    def __init__(self, params: ProbeParams, task: Task) -> None:
        super().__init__(params, task)
        self.sizes = list(task.vocabulary.shape)
        self.weight = nn.Buffer(torch.zeros(sum(self.sizes), task.layers_dim))
        self.bias = nn.Buffer(torch.full((sum(self.sizes),), NEVER))

    def prepare(self, images: Images, labels: Labels) -> None:
        """Fit one logistic regression for attributes and one for objects, on all training images.

        Their coefficients are stored in `weight` and `bias`, with the attributes' rows first.
        """
        attributes, attribute_targets = labels.attribute.unique(return_inverse=True)
        objects, object_targets = labels.object.unique(return_inverse=True)
        rows = torch.cat([attributes, self.sizes[0] + objects])
        self.weight[rows], self.bias[rows] = logistic.fit(
            images.layers.joined(),
            torch.stack([attribute_targets, object_targets], 1),
            [len(attributes), len(objects)],
            self.params.c,
        )

    def scorer(self, text: Text, pairs: Tensor) -> Scorer:
        """Return a function that gives log p(attribute) + log p(object) for `pairs`, [B, P]."""

        def score(images: Images) -> Tensor:
            a, o = F.linear(images.layers.joined(), self.weight, self.bias).split(self.sizes, dim=1)
            return pair_sum(a.log_softmax(1), o.log_softmax(1), pairs)

        return score


METHOD = Probe
