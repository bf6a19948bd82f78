source: model
model: HuggingFaceTB/SmolLM2-135M-Instruct
dtype: bfloat16
prompts: ["Explain why the sky is blue, in simple words."]
prompts_file: null
batch_sizes: [1]
new_tokens: 32
dump: dump_int
timeout: 3600.0
