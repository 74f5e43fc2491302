"""What routers and saved batches call each field, beside its own name."""

GATING = "gating_output", "router_logits", "gate_logits", "logits", "scores", "input", "x"
EXPERTS = "num_experts", "n_experts", "num_local_experts", "n_routed_experts"
K = "top_k", "num_experts_per_tok"
RENORMALIZE = "renormalise", "renorm", "norm_topk_prob", "normalize", "normalize_weights", "need_renorm", "norm_topk"
SCORING = "scoring_func", "score_function", "score_func"
BIAS = "e_score_correction_bias", "correction_bias", "expert_bias", "routing_bias"
GROUPS = "n_group", "n_groups", "num_group", "num_groups", "num_expert_group", "group_count"
TOP_GROUPS = "topk_group", "topk_groups", "group_topk", "k_group"  # Megatron's group_topk is not our group_top
SCALE = "routed_scaling_factor", "scaling_factor", "route_scale"
LIKE_SCORING = "scor|sigmoid|softmax|softplus|activation|act(fn|func)|(gate|gating|rout(er|ing))(fn|func|type|method)"
LIKE_SCALE = "^(?!.*(loss|grad|scaler|amp|lr|rope)).*scal"
SOFTCAP = "moe_softcapping", "softcapping"
