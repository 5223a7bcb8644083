extends: _cifar100_closed.yaml
data: {labels_per_class: 100}
