"""The training step: half new scenes, half scenes of the last step with corrections added."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from Training.prompt import augmentation, synthetic
from Training.prompt.crops import CropSampler, Scenes
from Training.prompt.network import PromptNetwork
from Training.prompt.prompts import Batch, add_corrections, make_batch
from Training.prompt.structures import Case

PEAK_LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.05
MOMENTUM = 0.95
REAL_FRACTION = 0.6
CORRECTED_FRACTION = 0.42


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Return Muon's update direction by Newton-Schulz iteration (Jordan et al. 2024)."""
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x


def _permute_axes(x: Tensor) -> Tensor:
    """Transpose every fifth sample, so that strokes and thick slices lie across other axes too."""
    x = x.clone()
    x[0::10] = x[0::10].transpose(2, 3).clone()
    x[5::10] = x[5::10].transpose(2, 4).clone()
    return x


class Trainer:
    def __init__(self, network: PromptNetwork, cases: list[Case], batch_size: int) -> None:
        self.network = network.train().to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
        self.sampler = CropSampler(cases)
        self.corrected_count = max(1, round(CORRECTED_FRACTION * batch_size))
        self.new_count = batch_size - self.corrected_count
        self.learning_rate = torch.zeros(())
        hidden = [p for name, p in network.named_parameters() if not name.startswith("head")]
        self.kernels = [p for p in hidden if p.ndim == 5]
        self.momenta = [torch.zeros_like(kernel) for kernel in self.kernels]
        others = [p for p in hidden if p.ndim < 5] + list(network.head.parameters())
        self.adam = torch.optim.Adam(
            others, self.learning_rate, (0.9, 0.98), fused=True, capturable=True
        )
        self.corrected = Batch(*(x[: self.corrected_count].clone() for x in self.sample_batch()))

    def set_progress(self, fraction: float) -> None:
        """Set the learning rate: a short warm-up, a plateau and a linear decay."""
        factor = min(0.02 + fraction / 0.02, 1, 1.15 * (1 - fraction) + 0.003)
        self.learning_rate.fill_(PEAK_LEARNING_RATE * factor)

    def sample_batch(self) -> Batch:
        real_count = min(round(REAL_FRACTION * self.new_count), self.new_count - 1)
        synthetic_count = self.new_count - real_count
        real, label_offsets = self.sampler.sample(real_count)
        image = augmentation.normalize_intensity(real)
        real = real._replace(image=augmentation.remap_intensity(image, label_offsets))
        scenes = synthetic.sample_scenes(
            image[:synthetic_count].asinh().flip(3),
            real.target[-synthetic_count:].flip(2),
            real.is_centred[-synthetic_count:],
        )
        scenes = Scenes(*map(torch.cat, zip(real, scenes, strict=True)))
        return Batch(*map(_permute_axes, make_batch(augmentation.degrade_scenes(scenes))))

    def run_step(self) -> Tensor:
        """Update the network once and return each sample's Dice, the new samples first."""
        batch = Batch(*map(torch.cat, zip(self.sample_batch(), self.corrected, strict=True)))
        logits = self.network(*batch[:4])
        axes, target = (1, 2, 3, 4), batch.target
        probability = logits.sigmoid() * batch.valid
        overlap = 2 * (probability * target).sum(axes) + 2
        soft_dice = overlap / ((probability**2 + target**2).sum(axes) + 2)
        entropy = functional.binary_cross_entropy_with_logits(logits, target, batch.valid)
        self.network.zero_grad()
        (1 - soft_dice.mean() + 2 * entropy).backward()
        with torch.no_grad():
            self._update_weights()
            predicted = (logits > 0) * batch.valid
            dice = (2 * (predicted * target).sum(axes) + 1) / ((predicted + target).sum(axes) + 1)
            # Poor results are corrected more often, as users would.
            priority = torch.rand_like(dice) - 0.2 * dice
            selected = priority.topk(self.corrected_count).indices
            corrected = add_corrections(Batch(*(x[selected] for x in batch)), logits[selected])
            for stored, value in zip(self.corrected, corrected, strict=True):
                stored.copy_(value.flip(4))
        return dice

    def _update_weights(self) -> None:
        nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        self.adam.step()
        for kernel, momentum in zip(self.kernels, self.momenta, strict=True):
            assert kernel.grad is not None
            momentum.mul_(MOMENTUM).add_(kernel.grad)
            update = _orthogonalize(kernel.grad.add(momentum, alpha=MOMENTUM).flatten(1))
            update = 0.2 * max(update.shape) ** 0.5 * update.view(kernel.shape)
            kernel.sub_(self.learning_rate * (update + WEIGHT_DECAY * kernel))
