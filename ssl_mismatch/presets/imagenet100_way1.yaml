extends: _imagenet100.yaml
data: {case: 1}
