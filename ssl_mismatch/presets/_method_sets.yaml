# Names that `compare --methods` takes in place of a list.
ccpl_paper: [SupCon, VAT, MeanTeacher, PiModel, PseudoLabel, FixMatch, FlexMatch, MTCF, UASD, DS3L, OpenMatch, T2T, CAFA,
  CCSSL, OSP, CCPL]
ccpl_ablation: [CCPL, "CCPL:pri_weight=0", "CCPL:ood_weight=0", "CCPL:spl_weight=0", "CCPL:ood_weight=0,pri_weight=0",
  "CCPL:spl_weight=0,ood_weight=0", "CCPL:weighted=false"]
chmatch_paper: [MixMatch, FixMatch, CoMatch, FlexMatch, CHMatch]
chmatch_ablation: [CHMatch, "CHMatch:graph_matching=false", "CHMatch:coarse_head=false,graph_matching=false",
  "CHMatch:fixed_threshold=0.95", "CHMatch:growth=constant", "CHMatch:growth=exponential", "CHMatch:growth=logarithmic"]
poolmatch_ablation: [PoolMatch, "PoolMatch:judge=false", "PoolMatch:balance=0", "PoolMatch:classifier_weight=0",
  "PoolMatch:patience=0"]
