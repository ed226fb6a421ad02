micro_batch_size: 4
gradient_accumulation: 8
layers_per_ipu: [0, auto, auto, auto]  # IPU 0 has the embeddings
checkpoint_modules: [encoder.layer.*]
precision: "16.16"
enable_stochastic_rounding: true
optimizer: adamw
lr: 2e-3  # at the end of the warm-up
seed: 0
model_cache_path: exe_cache

inference:
  micro_batch_size: 8

# The script's own keys
epochs: 3
application_keys:
  roberta:  # transformers.RobertaConfig. Its defaults give a model of RoBERTa-base's size.
    vocab_size: 100
    hidden_size: 32
    intermediate_size: 64
    num_attention_heads: 2
    num_hidden_layers: 6
