# Each key is described in docs/config.md.
defaults:
  - _self_
  - launch
  - trace: decoder
  - dedup: default
  - bench: default
  - profile: default
  - instrumentation: default

stages: [trace, dedup, bench, profile, report]
from_run: null
seed: 0
device: auto
dataset: null
definitions: null
solutions: null
shipped: []
dataset_solutions: true
candidates: []
fail_on: []
shard:
  index: 0
  count: 1
end_to_end:
  enabled: true
  rounds: 10
  logits_tolerance: null
