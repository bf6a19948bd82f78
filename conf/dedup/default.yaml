policy: auto
k: 1
share: 0.95
