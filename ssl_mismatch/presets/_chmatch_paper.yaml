# The CHMatch paper's closed-set protocol. The pool holds every class equally, so alignment is right.
model: {class_path: CHMatch, backbone: wrn_28_2, pretrained: false, labeled_strong_share: 0}
data: {class_path: MismatchDataModule, validation_per_class: 10, batch_size: 64, unlabeled_ratio: 7}
trainer: {max_steps: 1048576}
methods:
  CHMatch: {distribution_alignment: true}
