extends: _mnist.yaml
data: {case: 1}
