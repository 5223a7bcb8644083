extends: _digits.yaml
data: {case: 1}
