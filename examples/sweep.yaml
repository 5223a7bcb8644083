# wandb sweep examples/sweep.yaml, then wandb agent ID on each machine.
# Each parameter is a flag of `fit`. The metric is of validation images, and the seed is none that you report.
program: lightning
method: bayes
metric: {name: val/accuracy, goal: maximize}
parameters:
  model.lr: {distribution: log_uniform_values, min: 0.01, max: 0.2}
  model.threshold: {values: [0.8, 0.9, 0.95, 0.99]}
command:
  - ${env}
  - lightning
  - fit
  - --config=digits_case4.yaml
  - --model=FixMatch
  - --seed_everything=100
  - --floor=false
  - ${args}
