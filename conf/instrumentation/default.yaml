detailed: false
