extends: _chmatch_paper.yaml
data: {dataset: cifar10}
methods:
  CHMatch: {last_share: 0.95, growth_span: 0.2}
