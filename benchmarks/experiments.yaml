ccpl_readings:
  data: mnist
  flags: --config mnist_case4.yaml
  seeds: [100, 101, 102]
  rows:
    floor: --model Supervised
    signed: --model.nonnegative false
    nonnegative: --model.nonnegative true
    nonnegative, no weak gradient: --model.nonnegative true --model.weak_gradient false

ccpl_other_readings:
  data: mnist
  flags: --config mnist_case4.yaml
  seeds: [100]
  rows:
    nonnegative, 128 wide: --model.nonnegative true --model.embedding_size 128
    signed, no weak gradient: --model.nonnegative false --model.weak_gradient false
    nonnegative, whole-run warm-up: --model.nonnegative true --model.warmup 1.0
    nonnegative, weak labeled views: --model.nonnegative true --model.labeled_strong_share 0
    nonnegative, queues of 2000: --model.nonnegative true --model.queue_length 2000

cifar10_case4:
  data: cifar10
  flags: --config cifar10_case4.yaml
  seeds: [0]
  rows:
    CCPL: --model CCPL
    Supervised: --model Supervised
    FixMatch: --model FixMatch

tmp:
  data: mnist
  flags: --config mnist_case1.yaml --trainer.val_check_interval 1500
  seeds: [101, 102]
  rows:
    bn: ""
    nobn: --model.batch_norm false
    bn noweak: --model.weak_gradient false
    bn nonneg: --model.nonnegative true
tmp2:
  data: mnist
  flags: --config mnist_case4.yaml --trainer.val_check_interval 1500 --model.weak_gradient false
  seeds: [101, 102]
  rows:
    c4: ""
    c4 weakgrad: --model.weak_gradient true
    c4 q2000: --model.queue_length 2000
    c1 lr: --data.case 1 --model.lr 0.08
    c1 late: --data.case 1 --model.warmup 0.35 --model.ramp_up 0.4
