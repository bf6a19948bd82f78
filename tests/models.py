"""Tiny models with random weights, as transformers builds them."""

import torch
import transformers as hf

_DECODER = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_T5 = {"vocab_size": 96, "d_model": 64, "d_ff": 160, "d_kv": 16, "num_heads": 4, "num_layers": 2}
_BERT = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 160, "num_hidden_layers": 2}
_BUILDERS = {
    "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**_DECODER, rms_norm_eps=1e-5)),
    "gemma": lambda: hf.GemmaForCausalLM(hf.GemmaConfig(**_DECODER)),
    "phi3": lambda: hf.Phi3ForCausalLM(hf.Phi3Config(**_DECODER)),
    "cohere": lambda: hf.CohereForCausalLM(hf.CohereConfig(**_DECODER)),
    "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=96, n_embd=64, n_layer=2, n_head=4)),
    "bert": lambda: hf.BertModel(hf.BertConfig(**_BERT, num_attention_heads=4)),
    "t5": lambda: hf.T5ForConditionalGeneration(
        hf.T5Config(**_T5, feed_forward_proj="gated-gelu", decoder_start_token_id=0)
    ),
}


def tiny(name, dtype=torch.bfloat16):
    torch.manual_seed(0)
    return _BUILDERS[name]().to(dtype).eval()


def forward(model, tokens=5):
    ids = torch.arange(3, 3 + tokens)[None]
    with torch.no_grad():
        return model(input_ids=ids, **({"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}))[0]
