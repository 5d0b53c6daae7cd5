"""The one training loop, for every trained detector, on CUDA and on the CPU."""

import io
import math
import time
from itertools import islice

import torch

from coreshift.config.trainer import LoopSettings
from coreshift.errors import CoreshiftError
from coreshift.nn.devices import Hardware
from coreshift.progress import progress_bar
from coreshift.storage.cache import Cache
from coreshift.storage.hashing import generator
from coreshift.trainer.detectors.base.encoders import Objective
from coreshift.trainer.training import ranks
from coreshift.trainer.training.batches import Batches

History = list[dict[str, float]]
CHECKPOINT_SHARE = 0.05  # of the time; every epoch is saved unless that would take more


def train(
    objective: Objective,
    batches: Batches,
    settings: LoopSettings,
    hardware: Hardware,
    seed: int,
    cache: Cache,
    key: str,
) -> History:
    """Train, and return each epoch's mean losses. A run that finds its checkpoint at `key` goes on from there."""
    objective.to(hardware.device).train()
    if hardware.device == "cpu" and hardware.bf16:
        for module in objective.modules():
            if hasattr(module, "fused_attn"):  # timm's switch; here that kernel's backward pass is far slower
                vars(module)["fused_attn"] = False
    trained = [parameter for parameter in objective.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(trained, settings.learning_rate, weight_decay=settings.weight_decay, fused=True)
    total = settings.epochs * batches.steps
    total = min(total, settings.max_steps or total)

    history: History = []
    if kept := ranks.from_first(lambda: cache.get(key)):
        state = torch.load(io.BytesIO(kept), hardware.device, weights_only=True)
        objective.load_state_dict(state["objective"])
        optimiser.load_state_dict(state["optimiser"])
        history = state["history"]

    losses_of, next_save = ranks.synchronised(objective), 0.0
    with progress_bar("train", total, "step", min(total, len(history) * batches.steps)) as progress:
        for epoch in range(len(history), math.ceil(total / batches.steps)):
            epoch_seed = int(generator(seed, "epoch", epoch).integers(2**62))
            random = torch.Generator().manual_seed(epoch_seed)
            torch.manual_seed(epoch_seed + 1 + ranks.own())  # for backbones with dropout
            first, losses = epoch * batches.steps, []
            for step, (images, twins) in enumerate(islice(batches.epoch(random), total - first), first):
                optimiser.param_groups[0]["lr"] = settings.learning_rate * objective.rate_factor(step / total)
                with hardware.autocast():
                    named = losses_of(images, twins, random)
                stacked = torch.stack(list(named.values()))
                stacked.sum().backward()
                optimiser.step()
                optimiser.zero_grad()
                objective.after_step(step / total)
                losses.append(stacked.detach())
                progress.update()

            # Reading the losses once an epoch spares the device a wait in every step.
            means = dict(zip(named, torch.stack(losses).mean(0).tolist(), strict=True))
            if not all(map(math.isfinite, means.values())):
                raise CoreshiftError(
                    f"The loss is not finite in epoch {epoch + 1}. Lower `learning_rate` or raise `temperature`."
                )
            history.append({"epoch": epoch + 1, "loss": sum(means.values()), **means})
            progress.set_postfix(loss=f"{history[-1]['loss']:.3f}", refresh=False)
            if ranks.own() == 0 and (began := time.monotonic()) >= next_save:
                state = {"objective": objective.state_dict(), "optimiser": optimiser.state_dict(), "history": history}
                checkpoint = io.BytesIO()
                torch.save(state, checkpoint)
                cache.put(key, checkpoint.getvalue())
                next_save = began + (time.monotonic() - began) / CHECKPOINT_SHARE
    objective.eval()
    return history
