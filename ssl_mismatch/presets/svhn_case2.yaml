extends: _ccpl_paper.yaml
data: {dataset: svhn, case: 2}
