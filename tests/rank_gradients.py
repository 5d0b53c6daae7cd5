"""One training step's losses, gradients and queues. As a script, it is one rank under torchrun."""

import sys

import torch
from sections import training

from coreshift.config.params import defaults
from coreshift.trainer.detectors.base.registry import find_detector
from coreshift.trainer.training import ranks

SETUPS = {
    "shared": ("cts", {"backbone": "test_resnet", "size": 32}),
    "whole": ("cts", {"backbone": "test_resnet", "size": 32, "student": "fresh"}),
    "cvt": ("cvt", {"backbone": "test_vit", "size": 32, "hidden": 16}),
}


def step(setup):
    detector, changes = SETUPS[setup]
    settings = training(defaults({f"train.{detector}": changes}), detector)
    torch.manual_seed(0)
    objective = find_detector(detector).encoder(settings, False).objective(20)
    images, twins = torch.randint(256, (2, 7, 32, 32, 3), dtype=torch.uint8)  # seven do not divide evenly
    objective.eval()  # freezes batch norm, whose statistics are each rank's own
    synchronised = ranks.synchronised(objective)
    losses = synchronised(images, twins, torch.Generator().manual_seed(1))
    sum(losses.values()).backward()
    gradients = {name: value.grad for name, value in objective.named_parameters() if value.grad is not None}
    return {"losses": losses, "gradients": gradients, "buffers": dict(objective.named_buffers())}


if __name__ == "__main__":
    with ranks.joined("cpu"):
        torch.save({name: step(name) for name in SETUPS}, f"{sys.argv[1]}/{ranks.own()}.pt")
