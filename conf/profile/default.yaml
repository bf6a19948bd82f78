workloads: 1
calls: 5
