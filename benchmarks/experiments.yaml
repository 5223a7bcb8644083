# Each experiment is a list of comparisons into one folder. Seeds 0 to 4 are reported on test images.
# Seeds from 100 chose settings, on validation images.

digits:
  - {configs: [digits_case1.yaml], methods: [all], seeds: [0]}

mnist:
  - {configs: [mnist_case1.yaml, mnist_case4.yaml], methods: [all], seeds: [0, 1, 2]}
  - {configs: [mnist_case4.yaml], methods: ["OpenMatch:threshold=0.95"], seeds: [0, 1]}
  - configs: [mnist_case1.yaml, mnist_case4.yaml]
    methods: ["CCPL:batch_norm=joint,warmup=0.05,ramp_up=0.35"]
    seeds: [0, 1, 2]
  - configs: [mnist_case1.yaml, mnist_case2.yaml, mnist_case3.yaml, mnist_case4.yaml]
    methods: [FixMatch, CCPL, PoolMatch]
    seeds: [0, 1, 2, 3, 4]

mnist_float32:
  - {configs: [mnist_case1.yaml], methods: [FixMatch], seeds: [0, 1, 2, 3, 4], flags: --trainer.precision 32-true}

poolmatch_ablation:
  - {configs: [mnist_case1.yaml, mnist_case4.yaml], methods: [poolmatch_ablation], seeds: [100]}

frozen:
  - configs: [cifar10_case1.yaml, cifar10_case4.yaml]
    methods: [PoolMatch, "PoolMatch:emphasis=0", "PoolMatch:whitening=false"]
    seeds: [0, 1, 2, 3, 4]
    flags: >-
      --model.backbone vit_small_patch14_dinov2.lvd142m --model.input_size 112 --data.labels_per_class 4
      --trainer.max_steps 1000 --trainer.val_check_interval 5000

ccpl_readings:
  - configs: [mnist_case1.yaml]
    methods: [CCPL, "CCPL:weak_gradient=true", "CCPL:weak_gradient=true,batch_norm=false",
      "CCPL:weak_gradient=true,nonnegative=true"]
    seeds: [101, 102]
    flags: &first_recipe --model.lr 0.03 --model.weight_decay 0.0005
  - configs: [mnist_case4.yaml]
    methods: [CCPL, "CCPL:weak_gradient=true", "CCPL:queue_length=2000"]
    seeds: [101, 102]
    flags: *first_recipe
  - configs: [mnist_case4.yaml]
    methods:
      - CCPL:warmup=0,ramp_up=0.3,batch_norm=false,weak_gradient=true
      - CCPL:warmup=0,ramp_up=0.3,batch_norm=false,weak_gradient=true,nonnegative=true
      - CCPL:warmup=0,ramp_up=0.3,batch_norm=false,nonnegative=true
    seeds: [100, 101, 102]
    flags: *first_recipe

cifar10_case4:
  - {configs: [cifar10_case4.yaml], methods: ["CCPL:batch_norm=true"], seeds: [0], flags: --trainer.max_steps 3000}
  - {configs: [cifar10_case4.yaml], methods: [PoolMatch, CCPL, "CCPL:batch_norm=true", FixMatch], seeds: [0]}

cifar10_small_cnn:
  - configs: [cifar10_case4.yaml]
    methods: [CCPL, "CCPL:batch_norm=true", "CCPL:batch_norm=false", PoolMatch]
    seeds: [100]
    flags: --model.backbone small_cnn --trainer.max_steps 4000

cifar100_subset:
  - configs: [cifar100_2500.yaml]
    methods: [FixMatch, FlexMatch, CHMatch, "CHMatch:coarse_head=false,graph_matching=false",
      "CHMatch:graph_matching=false", "CHMatch:fixed_threshold=0.95", "CHMatch:growth=constant"]
    seeds: [0, 1]
    flags: >-
      --data.classes [flowers,fruit_and_vegetables,large_carnivores,vehicles_1] --model.backbone small_cnn
      --data.batch_size 32 --data.unlabeled_ratio 2 --trainer.max_steps 1500
