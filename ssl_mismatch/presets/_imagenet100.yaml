# The paper does not name its 100 classes. Give yours, in order, as --data.classes; otherwise the first 100 by name.
extends: _ccpl_paper.yaml
data: {dataset: imagenet100, validation_per_class: 20}
