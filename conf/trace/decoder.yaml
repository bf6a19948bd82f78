source: decoder
hidden_size: 1024
layers: 2
heads: 8
dtype: bfloat16
eps: 1.0e-5
requests:
  - {batch_size: 1, prompt_tokens: 24, new_tokens: 64}
  - {batch_size: 2, prompt_tokens: 9, new_tokens: 6}
  - {batch_size: 8, prompt_tokens: 16, new_tokens: 48}
  - {batch_size: 32, prompt_tokens: 16, new_tokens: 16}
