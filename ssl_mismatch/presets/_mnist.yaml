# The CCPL paper's MNIST splits. It names no network or run length for them.
model: {class_path: CCPL, backbone: small_cnn, lr: 0.1, weight_decay: 0.002}
data: {class_path: MismatchDataModule, dataset: mnist, validation_per_class: 250, batch_size: 32, unlabeled_ratio: 2}
trainer: {max_steps: 1500}
methods:
  CCPL: {batch_norm: true}  # about a point better than the default here; docs/methods/ccpl.md has both
