"""Both callbacks in a LightningModule that does not use this library's base class or data."""

import lightning as L
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from ssl_mismatch import AdaptiveThresholdCallback, PercentileThreshold, PrototypeQueueCallback


class PrototypeClassifier(L.LightningModule):
    """Classifies by the nearest prototype, and lets the most confident pool images join the queues."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 32))
        # As attributes, their state moves with the module and is in its checkpoints.
        self.queue = PrototypeQueueCallback(num_classes=10, width=32, length=100)
        self.confident = AdaptiveThresholdCallback(PercentileThreshold(bank_size=1000, last_share=0.5, growth_span=1))

    def configure_callbacks(self):
        return [self.queue, self.confident]

    def embed(self, images):
        return F.normalize(self.encoder(images), dim=1)

    def forward(self, images):
        return 10 * self.embed(images) @ self.queue.summary().prototypes.T

    def training_step(self, batch):
        (images, labels), (pool,) = batch
        self.queue.update(self.embed(images), labels)
        probabilities = self(pool).detach().softmax(1)
        pseudo_labels, mask = probabilities.argmax(1), self.confident.mask(probabilities)
        self.confident.update(probabilities)
        self.queue.update(self.embed(pool), pseudo_labels, keep=mask.bool())
        errors = F.cross_entropy(self(F.dropout(pool, 0.2)), pseudo_labels, reduction="none")
        return F.cross_entropy(self(images), labels) + (mask * errors).mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-3)


L.seed_everything(0)
pixels, digits = load_digits(return_X_y=True)
images, labels = torch.tensor(pixels, dtype=torch.float32) / 16, torch.tensor(digits)
labeled = DataLoader(TensorDataset(images[:100], labels[:100]), batch_size=50, shuffle=True)
pool = DataLoader(TensorDataset(images[100:1300]), batch_size=100, shuffle=True)

trainer = L.Trainer(max_steps=300, devices=1, logger=False, enable_checkpointing=False)
trainer.fit(PrototypeClassifier(), [labeled, pool])
trainer.save_checkpoint("own_module.ckpt")

model = PrototypeClassifier.load_from_checkpoint("own_module.ckpt", map_location="cpu")
accuracy = (model(images[1300:]).argmax(1) == labels[1300:]).float().mean().item()
print(f"Accuracy after reloading: {accuracy:.1%}")
