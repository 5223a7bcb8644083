ccpl_readings:
  data: mnist
  flags: --config mnist_case4.yaml
  seeds: [100]
  rows:
    floor: --model Supervised
    signed: --model.nonnegative false
    nonnegative: --model.nonnegative true
    nonnegative, 128 wide: --model.nonnegative true --model.embedding_size 128
    nonnegative, no weak gradient: --model.nonnegative true --model.weak_gradient false
    signed, no weak gradient: --model.nonnegative false --model.weak_gradient false
    nonnegative, whole-run warm-up: --model.nonnegative true --model.warmup 1.0
    nonnegative, weak labeled views: --model.nonnegative true --model.labeled_strong_share 0
