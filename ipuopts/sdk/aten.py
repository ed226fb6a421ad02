"""Groups of torch's ATen ops, by name without the overload. `routes` says what PopTorch makes of each."""

from __future__ import annotations

# PopTorch takes `adaptive_avg_pool2d` and its like whole. Elsewhere they end in these.
ADAPTIVE_POOLS = ("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")

# These take only a shape and a type from their tensor. Torch makes an empty tensor before PopTorch sees them.
LIKE_ANOTHER = frozenset(
    """empty_like full_like new_empty new_empty_strided new_full new_ones new_zeros ones_like rand_like randint_like
    randn_like zeros_like""".split()
)

# Losses that PopTorch takes before torch can decompose them. `cross_entropy` is not one: with class indices it
# ends in one of CLASS_LOSSES, and with probabilities in no loss at all.
WHOLE_LOSSES = frozenset(
    """
    binary_cross_entropy binary_cross_entropy_with_logits cosine_embedding_loss ctc_loss hinge_embedding_loss kl_div
    l1_loss margin_ranking_loss mse_loss poisson_nll_loss smooth_l1_loss soft_margin_loss triplet_margin_loss
    """.split()
)
CLASS_LOSSES = ("nll_loss_forward", "nll_loss2d_forward")
LOSSES = frozenset((*WHOLE_LOSSES, *CLASS_LOSSES, "poptorch.identity_loss"))

NORMS = ("batch_norm", "layer_norm", "group_norm")  # each is part of the names of several ops
RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
