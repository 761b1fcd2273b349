"""What XGBoost's users write, and what each such word means here."""

# Names from XGBoost's native interface.
ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "seed": "random_state",
    "nthread": "n_jobs",
    "num_boost_round": "n_estimators",
    "min_split_loss": "gamma",
    "xgb_model": "init_model",
}

# Values that mean one of ours. With missing values, 256 bins would not fit a byte, and would train far more slowly.
SYNONYMS = {
    ("device", "gpu"): "cuda",
    ("device", "cuda:0"): "cuda",
    ("max_bin", 256): 255,
    ("objective", "reg:linear"): "reg:squarederror",
}

# Switches that gpuboost lacks, with the settings that describe what it does anyway.
FIXED: dict[str, list[object]] = {
    "booster": ["gbtree"],
    "enable_categorical": [True, False],
    "lambdarank_normalization": [True],
    "lambdarank_pair_method": ["topk"],
    "lambdarank_score_normalization": [True],
    "lambdarank_unbiased": [False],
    "multi_strategy": ["one_output_per_tree"],
    "num_parallel_tree": [1],
    "sampling_method": ["uniform"],
    "validate_parameters": [True, False],
}

# What to write instead, for a name and for a value.
NAME_ADVICE = {
    name: advice
    for names, advice in {
        "eval_set evals": "write valid=(X, y)",
        "sample_weight": "write weight=",
        "qid": "write group=",
        "sample_weight_eval_set base_margin_eval_set eval_qid eval_group": (
            'write valid={"X": ..., "y": ..., "weight": ..., "group": ..., "base_margin": ...}'
        ),
        "verbose verbose_eval silent": "verbosity=1 prints each round's metrics",
        "evals_result": "read model.history",
        "obj": "pass the function as objective=; it takes (labels, margins)",
        "feval custom_metric": "pass the function as eval_metric=; it takes (labels, predictions)",
        "maximize": "set higher_is_better = True on your metric function",
        "feature_types": "name the category columns in categorical=",
        "feature_weights": "columns are always sampled with equal weights",
        "importance_type": "pass the kind to model.feature_importance()",
        "gpu_id predictor": 'write device="cuda", and choose the GPU with CUDA_VISIBLE_DEVICES',
        "use_label_encoder": "leave it out, as labels are taken as they are",
    }.items()
    for name in names.split()
}
VALUE_ADVICE = {
    "binary:logitraw": 'train with "binary:logistic" and call predict_margin',
    "binary:hinge": 'train with "binary:logistic", whose predict gives labels',
    "survival:cox": "survival objectives are not built in; pass your own function",
    "survival:aft": "survival objectives are not built in; pass your own function",
    "gpu_hist": 'write tree_method="hist" and device="cuda"',
    "approx": 'write "hist"',
}
