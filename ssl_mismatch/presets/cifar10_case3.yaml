extends: _ccpl_paper.yaml
data: {dataset: cifar10, case: 3}
