# One trial.
name: none
seeds: 1
rates: middle
epochs: [3]
task_epochs: {}
