"""What to write in place of the everyday ops that PopTorch lacks. Its front end accepts each piece of code."""

from __future__ import annotations

_DIAGONAL = "index it instead: i = torch.arange(n); x[..., i, i]. To write one, use torch.where(i[:, None] == i, ...)"
_POOL = "for an output size of 1, use x.amax((-2, -1), keepdim=True); for others, a max pool with a fixed kernel"
_SCATTER = "use torch.where with a mask, or torch.cat of the slices"
_SHIFT = "multiply by 2**n, or divide with torch.div(x, 2**n, rounding_mode='floor')"
_UPSAMPLE = "use mode='nearest' or 'bilinear', without antialias"

# By `Op.plain_name`.
REWRITES = {
    "alias": "leave out an index that selects everything, or use x.narrow(dim, 0, length)",
    "aminmax": "use x.amin(...) and x.amax(...)",
    "as_strided": "use unfold, view or an index",
    "channel_shuffle": "use x.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2)",
    "copysign": "use torch.where(y < 0, -x.abs(), x.abs())",
    "diagonal": _DIAGONAL,
    "embedding_renorm": "leave out max_norm, and clip the result's norm instead",
    "exp2": "use 2**x",
    "fmax": "use torch.maximum",
    "fmin": "use torch.minimum",
    "huber_loss": "use F.smooth_l1_loss(x, y, beta=delta) * delta",
    "hypot": "use (x * x + y * y).sqrt()",
    "index_add": "use x.index_put((index,), source, accumulate=True), or scatter_add",
    "index_copy": "use x.index_put((index,), source)",
    "isin": "use (x[..., None] == values).any(-1)",
    "isneginf": "use x == -math.inf",
    "isposinf": "use x == math.inf",
    "lerp": "use start + weight * (end - start)",
    "logaddexp": "use torch.stack([x, y]).logsumexp(0)",
    "logical_xor": "use x != y",
    "logit": "use (x / (1 - x)).log()",
    "masked_scatter": "use torch.where(mask, source, x), with a source of the same shape",
    "multinomial": "for one sample, use (probabilities / torch.empty_like(probabilities).exponential_()).argmax(-1)",
    "kthvalue": "use x.topk(k, largest=False)",
    "nan_to_num": "use torch.where(x.isnan(), 0.0, x), and clamp(low, high) for infinities",
    "rms_norm": "use x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps) * weight",
    "searchsorted": "use torch.bucketize",
    "sgn": "use torch.sign",
    "take": "use x.flatten()[index]",
    "trace": "use x[i, i].sum(), with i = torch.arange(n)",
    "tril": "multiply by torch.ones_like(x).tril(), or use that as a mask",
    "xlogy": "use torch.where(x == 0, 0.0, x * y.log())",
    "_embedding_bag_forward_only": "keep requires_grad on for the bag's weight, or sum an nn.Embedding",
    "_nested_tensor_from_mask_left_aligned": "make the nn.TransformerEncoder with enable_nested_tensor=False",
    **dict.fromkeys(("adaptive_max_pool2d", "adaptive_max_pool3d"), _POOL),
    **dict.fromkeys(("max_pool2d_with_indices", "max_pool3d_with_indices"), "leave out return_indices"),
    **dict.fromkeys(("select_scatter", "slice_scatter"), _SCATTER),
    **dict.fromkeys(("__lshift__", "__rshift__", "bitwise_left_shift", "bitwise_right_shift"), _SHIFT),
    **dict.fromkeys(("_upsample_bicubic2d_aa", "_upsample_bilinear2d_aa", "_upsample_nearest_exact2d"), _UPSAMPLE),
}
