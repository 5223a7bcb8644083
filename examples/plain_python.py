"""Train CCPL on real digits under a stock Trainer, then reload it and classify some images."""

import sys

import lightning as L

from ssl_mismatch import CCPL, MismatchDataModule

L.seed_everything(0)
data = MismatchDataModule("digits", case=1, batch_size=32)
model = CCPL(num_classes=data.num_classes, backbone="small_cnn")

trainer = L.Trainer(max_steps=int(sys.argv[1]) if sys.argv[1:] else 600, devices=1)
trainer.fit(model, datamodule=data)
trainer.test(model, datamodule=data)
trainer.save_checkpoint("ccpl.ckpt")

logits, unknown_score = CCPL.load_from_checkpoint("ccpl.ckpt").predict(data.split.test.take(slice(8)))
print("Classes:", [data.class_names[label] for label in logits.argmax(1)])
print("Unknown scores:", unknown_score)
