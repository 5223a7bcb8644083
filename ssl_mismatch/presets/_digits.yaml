# scikit-learn's handwritten digits: no download, and seconds of training.
model: {class_path: CCPL, backbone: small_cnn}
data: {class_path: MismatchDataModule, dataset: digits, validation_per_class: 15, batch_size: 32, unlabeled_ratio: 1}
trainer: {max_steps: 600}
