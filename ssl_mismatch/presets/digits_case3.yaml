extends: _digits.yaml
data: {case: 3}
