"""CTS's loss (Eq. 1) and the alternatives in its ablations.

Outputs have the shape (kind, view, n, d): kind 0 is the normal images and kind 1 their A-OOD twins.
"""

import torch
from torch import Tensor
from torch.nn import functional


def student_loss(name: str, student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    student, teacher = functional.normalize(student, dim=-1), functional.normalize(teacher.detach(), dim=-1)
    if name in ("ts", "difference"):
        similarity = (student * teacher).sum(-1).mean((1, 2))  # (kind,)
        return 1 - similarity[0] + (similarity[1] if name == "difference" else 0)
    # logits[k, v, i, l, w, j] compares the student's output (k, v, i) with the teacher's (l, w, j).
    logits = torch.einsum("kvid,lwjd->kvilwj", student, teacher) / temperature
    if name == "two_terms":
        terms = logits.flatten(3).logsumexp(-1) - torch.stack([_agreement(logits, 0), _agreement(logits, 1)])
        return (terms[0] - terms[1]).sum(0).mean()
    if name == "one_way":
        return _equation_1(logits)
    return _equation_1(logits) + _equation_1(logits.permute(3, 4, 5, 0, 1, 2))


def _agreement(logits: Tensor, kind: int) -> Tensor:
    """(view, n): the log of the numerator, an image against both of its own views."""
    return logits[kind, :, :, kind].diagonal(dim1=1, dim2=3).logsumexp(1)


def _equation_1(logits: Tensor) -> Tensor:
    # The denominator sets an image and its twin against all 4n outputs of the other network.
    return (logits.logsumexp((0, 3, 4, 5)) - _agreement(logits, 0)).sum(0).mean()
