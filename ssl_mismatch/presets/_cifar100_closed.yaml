# For the paper's larger network add --model.backbone wrn_28_8.
extends: _chmatch_paper.yaml
model: {weight_decay: 0.001}
data: {dataset: cifar100}
