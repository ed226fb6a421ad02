"""The way that each of torch's ATen ops takes through PopTorch 3.4's front end, on the torch 2.0.1 that it needs.

An op that torch does not turn into others is recorded, and its meta kernel gives the shape of its result. Later the
ops on constants are computed on the CPU, and each other op whose result is used needs a handler. The names are those
of `Op.plain_name`. They come from PopTorch's source and torch's dispatch tables, and were tried on the front end.
"""

from __future__ import annotations


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The names that are given to registerHandler in poptorch/source/popart_canonicalization/.
HANDLED = _names(
    """
    __and__ __or__ __xor__ _cdist_forward _convolution _embedding_bag _log_softmax _prelu_kernel _reshape_alias _softmax
    _unsafe_view _weight_norm abs acos acosh adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d add addcdiv
    addcmul addmm addmv all amax amin any arange argmax argmin argsort asin asinh atan atan2 atanh avg_pool1d avg_pool2d
    avg_pool3d baddbmm batch_norm bernoulli bilinear binary_cross_entropy binary_cross_entropy_with_logits bincount
    bitwise_and bitwise_not bitwise_or bitwise_xor bmm broadcast_to bucketize cartesian_prod cat cdist ceil celu chunk
    clamp clamp_max clamp_min clone col2im constant_pad_nd contiguous conv2d convolution convolution_overrideable copy
    cos cosh cosine_embedding_loss cosine_similarity count_nonzero cross cross_entropy_loss ctc_loss cumprod cumsum
    detach div dot dropout einsum elu embedding embedding_bag eq erf erfc exp expand expand_as expm1 exponential
    feature_dropout flatten flip floor floor_divide fmod frac frobenius_norm full full_like gather ge gelu glu
    group_norm gru gt hardshrink hardsigmoid hardswish hardtanh hinge_embedding_loss im2col index index_fill index_put
    index_reduce index_select instance_norm is_complex isnan kl_div l1_loss layer_norm le leaky_relu linalg_cross
    linalg_vector_norm linear log log10 log1p log2 log_sigmoid log_sigmoid_forward log_softmax logical_and logical_not
    logical_or logsumexp lstm lt margin_ranking_loss masked_fill matmul max max_pool1d max_pool1d_with_indices
    max_pool2d max_pool2d_with_indices max_pool3d maximum mean median meshgrid min minimum mish mkldnn_convolution mm
    mse_loss mul multilabel_soft_margin_loss mv nansum narrow native_batch_norm native_group_norm native_layer_norm ne
    neg new_full new_ones new_zeros nll_loss2d nll_loss2d_forward nll_loss_forward nll_loss_nd norm normal numpy_T
    one_hot ones ones_like pairwise_distance permute pixel_shuffle poisson_nll_loss pow prelu prod rand randint randn
    random randperm reciprocal reflection_pad1d reflection_pad2d relu remainder repeat replication_pad1d
    replication_pad2d replication_pad3d reshape rnn_relu rnn_tanh roll round rrelu rrelu_with_noise rsqrt rsub scatter
    scatter_add scatter_reduce select selu sigmoid sign silu sin sinh slice smooth_l1_loss soft_margin_loss softmax
    softplus softshrink sort split split_with_sizes sqrt square squeeze stack std std_mean sub sum t take_along_dim tan
    tanh tensordot threshold to topk transpose triplet_margin_loss triu true_divide trunc type_as unbind unfold uniform
    unsafe_chunk unsqueeze upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d
    upsample_nearest2d upsample_nearest3d upsample_trilinear3d var var_mean view where zeros zeros_like
    """
)

# Torch or the dispatcher turns these into ops that have handlers.
DECOMPOSED = _names(
    """
    _adaptive_avg_pool2d _adaptive_avg_pool3d _conj _conj_physical _euclidean_dist _is_all_true _is_any_true
    _linalg_check_errors _local_scalar_dense _pack_padded_sequence _reshape_copy _stack _to_copy _trilinear
    _weight_norm_interface addr bartlett_window blackman_window block_diag conj_physical conv_tbc deg2rad detach_copy
    diag_embed dist empty empty_like empty_strided equal expand_copy eye fft_fftfreq fft_rfftfreq fill hamming_window
    hann_window index_copy is_pinned is_same_size isinf item kaiser_window ldexp lift lift_fresh lift_fresh_copy
    linspace logspace narrow_copy new_empty new_empty_strided permute_copy pixel_unshuffle rad2deg rand_like
    randint_like randn_like range rot90 scalar_tensor select_backward select_copy slice_backward slice_copy split_copy
    split_with_sizes_copy squeeze_copy t_copy transpose_copy unbind_copy unfold_copy unsafe_split
    unsafe_split_with_sizes unsqueeze_copy view_copy zero
    """
)

# These have no handler, or end in an op that has none.
NO_HANDLER = _names(
    """
    __ilshift__ __irshift__ _addmm_activation _embedding_bag_forward_only _linalg_det _linalg_eigh _linalg_slogdet
    _linalg_svd _native_batch_norm_legit _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d addbmm alias alias_copy aminmax angle bitwise_left_shift
    bitwise_right_shift cauchy copysign digamma embedding_renorm erfinv exp2 fmax fmin gcd geometric grid_sampler_2d
    heaviside huber_loss hypot i0 igamma igammac index_add isin isneginf isposinf lcm lerp lgamma linalg_lu
    linalg_lu_solve linalg_matrix_norm log_normal logaddexp logaddexp2 logical_xor logit lu_unpack masked_scatter
    mvlgamma nan_to_num nanmedian native_dropout nextafter polygamma put reflection_pad3d renorm repeat_interleave
    resize resize_as select_scatter set sgn signbit sinc trace tril tril_indices triu_indices vdot xlogy
    """
)

# Torch 2.0.1 cannot give the shape of their results, or of a part of them, without data.
NO_META_KERNEL = _names(
    """
    __lshift__ __rshift__ _add_relu _aminmax _compute_linear_combination _conv_depthwise2d _dirichlet_grad
    _fake_quantize_learnable_per_channel_affine _fake_quantize_learnable_per_tensor_affine
    _fake_quantize_per_tensor_affine_cachemask_tensor_qparams _histogramdd_bin_edges _histogramdd_from_bin_cts
    _histogramdd_from_bin_tensors _masked_scale _masked_softmax _nested_tensor_from_mask
    _nested_tensor_from_mask_left_aligned _pdist_forward _sample_dirichlet _spdiags _standard_gamma _standard_gamma_grad
    _to_dense _to_sparse _transform_bias_rescale_qkv _transformer_encoder_layer_fwd binomial channel_shuffle cholesky
    cholesky_inverse cholesky_solve conv_depthwise3d cummax cummin dequantize fake_quantize_per_channel_affine_cachemask
    fake_quantize_per_tensor_affine_cachemask frexp geqrf grid_sampler_3d histc histogram hspmm int_repr is_set_to
    kthvalue linalg_eig linalg_householder_product linalg_lstsq linalg_matrix_exp linalg_solve_triangular logcumsumexp
    max_pool3d_with_indices max_unpool2d max_unpool3d mode multi_margin_loss multilabel_margin_loss_forward multinomial
    native_norm ormqr poisson quantize_per_channel quantize_per_tensor quantize_per_tensor_dynamic searchsorted
    segment_reduce take to_padded_tensor to_sparse
    """
)

# Theirs fails, for the form in which PopTorch calls it.
BROKEN_META_KERNEL = _names(
    """
    _log_softmax_backward_data _softmax_backward_data convolution_backward elu_backward gelu_backward
    hardsigmoid_backward leaky_relu_backward native_batch_norm_backward nll_loss_backward sigmoid_backward
    softplus_backward softshrink_backward threshold_backward
    """
)

# These reach for a tensor's memory, or ask for one that is not contiguous. An IPU tensor has no memory that torch can
# see.
NEED_STORAGE = _names(
    """
    _linalg_solve_ex affine_grid_generator as_strided_scatter diagonal_scatter linalg_cholesky_ex linalg_inv_ex
    linalg_ldl_factor_ex linalg_ldl_solve linalg_lu_factor_ex linalg_pinv linalg_qr slice_scatter triangular_solve
    """
)

# These end in as_strided, whose handler always raises.
STRIDED_VIEWS = _names("as_strided as_strided_copy diagonal diagonal_copy")

# Torch 2.0.1 has these write their indices into a tensor that must be int64, and on an IPU it is int32.
GIVE_INT64_INDICES = _names(
    "adaptive_max_pool2d adaptive_max_pool3d fractional_max_pool2d fractional_max_pool3d max_pool2d_with_indices"
)
# PopTorch widens the indices of some forms of an op for torch's check, but not of these.
FORMS_WITH_INT64_INDICES = frozenset(
    [("gather", "out"), ("max", "dim_max"), ("min", "dim_min"), ("scatter", "reduce"), ("topk", "values")]
)
# These cannot give a result of 64 bits, if they are asked for one.
REDUCTIONS = _names("cumprod cumsum linalg_vector_norm mean norm prod sum")

# Torch 2.0.1 cannot compute these in float16 on the CPU.
NO_HALF_ON_CPU = _names(
    """
    _cdist_forward _euclidean_dist _log_softmax _prelu_kernel _softmax _trilinear acos acosh addbmm addcdiv addcmul
    addmm addmv aminmax asin asinh atan atan2 atanh avg_pool2d avg_pool3d baddbmm binary_cross_entropy
    binary_cross_entropy_with_logits bmm ceil celu clamp clamp_max clamp_min convolution cos cosh cosine_embedding_loss
    cumprod cumsum digamma dot elu erf erfc erfinv exp expm1 floor gelu glu grid_sampler_2d hardshrink hardsigmoid
    hardswish hardtanh hinge_embedding_loss hypot i0 isin leaky_relu lerp lgamma linalg_cross log log10 log1p
    log2 log_sigmoid_forward logaddexp logaddexp2 logit logsumexp margin_ranking_loss max_pool2d_with_indices
    max_pool3d_with_indices median mish mm mv mvlgamma nanmedian native_batch_norm native_group_norm native_layer_norm
    nextafter nll_loss_forward poisson_nll_loss polygamma prod reflection_pad1d reflection_pad2d relu replication_pad1d
    replication_pad2d replication_pad3d round rsqrt sigmoid silu sin sinc sinh soft_margin_loss softplus softshrink sqrt
    tan tanh threshold topk trace triplet_margin_loss trunc upsample_bicubic2d upsample_bilinear2d upsample_linear1d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d vdot
    """
)

# On the CPU these want int64 for an index that they take or give, and PopTorch's constants are int32.
NO_INT32_ON_CPU = _names("argmax argmin gather index_fill nll_loss2d_forward nll_loss_forward one_hot put sort")

# The argument that each of these fills a tensor with.
FILLINGS = {
    **dict.fromkeys(("fill", "index_fill", "masked_fill", "scatter"), "value"),
    **dict.fromkeys(("full", "full_like", "new_full"), "fill_value"),
    "scalar_tensor": "s",
}

# Torch 2.0.1 wants one type for these arguments of an op, or for the arguments at these positions of a call.
OPS_OF_ONE_TYPE = {
    "addmm": ("mat1", "mat2", "self"),
    "index_reduce": ("source", "self"),
    **dict.fromkeys(("scatter", "scatter_add", "scatter_reduce"), ("src", "self")),
}
CALLS_OF_ONE_TYPE = {
    "conv2d": (0, 2),
    "linear": (0, 1, 2),
    **dict.fromkeys(("multi_head_attention_forward", "scaled_dot_product_attention"), (0, 1, 2)),
    **dict.fromkeys(("gru", "rnn_relu", "rnn_tanh"), (0, 1, 2)),
    **dict.fromkeys(("isclose", "linalg_vecdot", "prelu"), (0, 1)),
    **dict.fromkeys(("linalg_multi_dot", "meshgrid"), (0, 1, 2)),
}

# PopTorch has handlers for these calls as a whole, so the ops that torch would turn them into do not count.
WHOLE_CALLS = _names("argsort max_pool1d max_pool2d max_pool3d")

# These are refused for the shape or the type of their results.
REPORTED_OTHERWISE = _names(
    """
    _fft_c2c _fft_c2r _fft_r2c _unique _unique2 complex masked_select nonzero polar unique_consecutive unique_dim
    view_as_complex view_as_real
    """
)

# Calls that came with a later torch.
NEWER_CALLS = _names("rms_norm")

# Other libraries whose ops PopTorch has handlers for.
OTHER_NAMESPACES = ("poptorch", "torch_cluster", "torch_scatter", "torch_spline_conv")
