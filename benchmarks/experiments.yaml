# Each experiment is its rows' command lines, for every seed. Seeds 0 to 4 are reported on test images.
# Seeds from 100 chose settings, on validation images.

mnist:
  data: mnist
  seeds: [0, 1, 2, 3, 4]
  rows:
    Supervised: --config mnist_case1.yaml --model Supervised # it has the same images in every case
    CCPL, Case 1: --config mnist_case1.yaml
    CCPL, Case 2: --config mnist_case2.yaml
    CCPL, Case 3: --config mnist_case3.yaml
    CCPL, Case 4: --config mnist_case4.yaml
    FixMatch, Case 1: --config mnist_case1.yaml --model FixMatch
    FixMatch, Case 2: --config mnist_case2.yaml --model FixMatch
    FixMatch, Case 3: --config mnist_case3.yaml --model FixMatch
    FixMatch, Case 4: --config mnist_case4.yaml --model FixMatch

mnist_case1:
  data: mnist
  flags: --config mnist_case1.yaml
  seeds: [0, 1]
  rows:
    FlexMatch: --model FlexMatch
    CHMatch: --model CHMatch
    OpenMatch: --model OpenMatch

mnist_float32:
  data: mnist
  flags: --config mnist_case1.yaml --trainer.precision 32-true
  seeds: [0, 1, 2, 3, 4]
  rows:
    FixMatch, Case 1: --model FixMatch

ccpl_case1:
  data: mnist
  flags: --config mnist_case1.yaml --model.lr 0.03 --model.weight_decay 0.0005
  seeds: [101, 102]
  rows:
    defaults: ""
    weak gradient: --model.weak_gradient true
    weak gradient, no BatchNorm: --model.weak_gradient true --model.batch_norm false
    weak gradient, nonnegative: --model.weak_gradient true --model.nonnegative true

ccpl_case4:
  data: mnist
  flags: --config mnist_case4.yaml --model.lr 0.03 --model.weight_decay 0.0005
  seeds: [101, 102]
  rows:
    defaults: ""
    weak gradient: --model.weak_gradient true
    queues of 2,000: --model.queue_length 2000

ccpl_no_warmup:
  data: mnist
  flags: --config mnist_case4.yaml --model.lr 0.03 --model.weight_decay 0.0005
  seeds: [100, 101, 102]
  rows:
    Supervised: --model Supervised
    plain: --model.warmup 0 --model.ramp_up 0.3 --model.batch_norm false --model.weak_gradient true
    nonnegative: --model.warmup 0 --model.ramp_up 0.3 --model.batch_norm false --model.weak_gradient true --model.nonnegative true
    nonnegative, no weak gradient: --model.warmup 0 --model.ramp_up 0.3 --model.batch_norm false --model.nonnegative true

cifar10_case4_short:
  data: cifar10
  flags: --config cifar10_case4.yaml --trainer.max_steps 3000 --trainer.val_check_interval 1000
  seeds: [0]
  rows:
    CCPL: --model CCPL
    Supervised: --model Supervised

cifar10_case4:
  data: cifar10
  flags: --config cifar10_case4.yaml
  seeds: [0]
  rows:
    CCPL: --model CCPL
    Supervised: --model Supervised
    FixMatch: --model FixMatch

cifar100_subset:
  data: cifar100
  flags: >-
    --config cifar100_2500.yaml --data.classes [flowers,fruit_and_vegetables,large_carnivores,vehicles_1]
    --model.backbone small_cnn --data.batch_size 32 --data.unlabeled_ratio 2 --trainer.max_steps 1500
  seeds: [0, 1]
  rows:
    Supervised: --model Supervised
    FixMatch: --model FixMatch
    FlexMatch: --model FlexMatch
    CHMatch: --model CHMatch
    CHMatch, growing K alone: --model.coarse_head false --model.graph_matching false
    CHMatch, no graph matching: --model.graph_matching false
    CHMatch, fixed threshold: --model.fixed_threshold 0.95
    CHMatch, fixed K: --model.growth constant

mnist_recipe:
  data: mnist
  flags: --config mnist_case1.yaml --model Supervised --trainer.val_check_interval 5000 --data.pool_per_class 100
  seeds: [101, 102, 100]
  rows:
    lr 0.1: --model.lr 0.1 --model.weight_decay 0.0005 --trainer.max_steps 1500
    lr 0.1, decay 0.002: --model.lr 0.1 --model.weight_decay 0.002 --trainer.max_steps 1500
    lr 0.1, mostly strong: --model.lr 0.1 --model.weight_decay 0.0005 --trainer.max_steps 1500 --model.labeled_strong_share 0.8
    lr 0.1, 2,500 steps: --model.lr 0.1 --model.weight_decay 0.0005 --trainer.max_steps 2500

mnist_recipe_pool:
  data: mnist
  flags: --config mnist_case1.yaml --trainer.val_check_interval 5000 --model.lr 0.1 --model.weight_decay 0.002
  seeds: [101, 102]
  rows:
    32 + 64, 1,500 steps: --data.unlabeled_ratio 2 --trainer.max_steps 1500
    32 + 32, 2,400 steps: --data.unlabeled_ratio 1 --trainer.max_steps 2400
