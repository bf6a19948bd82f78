source: op
reference: null
dump: dump_int
timeout: 3600.0
