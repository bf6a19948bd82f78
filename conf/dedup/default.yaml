policy: auto
k: 1
share: 0.95
limit: null
