stages:
- trace
- dedup
- bench
- profile
- report
from_run: null
seed: 0
device: cpu
dataset: /example/set
definitions: null
solutions: null
shipped: []
dataset_solutions: true
candidates:
- path: /example/wrong.py
  definition: null
  name: null
  entry_point: null
  language: null
  binding: null
  flags: []
  include_dirs: []
trace:
  source: dataset
dedup:
  policy: auto
  k: 1
  share: 0.95
bench:
  backend: auto
  cache: warm
  threads: null
  baseline: reference
  timeout: 60.0
  build_timeout: 900.0
  budget: 3.0
  min_processes: 2
  max_processes: 2
  margin: 0.03
  max_memory_gb: null
  tolerances: {}
profile:
  workloads: 1
  calls: 1
instrumentation:
  detailed: false
