# The paper does not list its superclasses. Give yours as --data.hierarchy: the subset is the first 10 classes
# by name of the first 20 groups that have 10. The steps are the paper's 400 passes over the pool.
extends: _chmatch_paper.yaml
model: {backbone: resnet50, lr: 0.1}
data: {dataset: imagenet200, batch_size: 160, unlabeled_ratio: 4}
trainer: {max_steps: 160000}
methods:
  CHMatch: {growth_span: 0.25}
