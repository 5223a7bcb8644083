extends: _imagenet200.yaml
data: {labels_per_class: 130}
