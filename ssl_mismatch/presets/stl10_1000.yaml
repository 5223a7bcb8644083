extends: _chmatch_paper.yaml
model: {backbone: resnet18}
data: {dataset: stl10, labels_per_class: 100}
methods:
  CHMatch: {last_share: 0.95}
