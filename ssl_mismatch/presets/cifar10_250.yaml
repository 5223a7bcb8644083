extends: _cifar10_closed.yaml
data: {labels_per_class: 25}
