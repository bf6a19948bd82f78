leaders: 3
workloads: 1
calls: 5
ncu:
  enabled: auto
  set: detailed
  sections: []
  kernel_name: null
  page: details
  clock_control: none
  path: ncu
  timeout: 300.0
sanitizer:
  types: [memcheck]
  workloads: 8
  path: compute-sanitizer
  timeout: 300.0
