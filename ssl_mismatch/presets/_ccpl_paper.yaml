# The CCPL paper's network and batch. Its figures end at step 15,000.
model: {class_path: CCPL, backbone: wrn_28_2}
data: {class_path: MismatchDataModule, validation_per_class: 250, batch_size: 50, unlabeled_ratio: 1}
trainer: {max_steps: 15000}
