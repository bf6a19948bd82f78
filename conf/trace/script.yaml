source: script
script: null
args: []
cwd: null
dump: dump_int
timeout: 3600.0
