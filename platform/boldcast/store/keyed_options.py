"""The options that enter a key even at their defaults, by the class that declares them.

These were in the keys of feature store 1. Any other built-in option enters a key only where it differs from its
default, so adding one invalidates nothing. Before you change the default of such an option, list it here.
"""

ALWAYS_KEYED = {
    "Plugin": "kind",
    "Extractor": "step track reader",
    "HubModel": "model revision precision",
    "Pretrained": "layer",
    "VideoModel": "frames window",
    "ImageModel": "frames pool",
    "Face": "detector detector_revision frames",
    "SoundModel": "window pool",
    "Mfcc": "coefficients rate_hz window_samples hop_samples",
    "TextModel": "context",
    "CausalLm": "stride",
    "Sentence": "window",
    "NamedColumns": "columns",
    "ResampledSignal": "values rate_hz",
    "Precomputed": "path",
    "Model": "features pca subjects",
    "EncoderModel": "absent",
    "Ridge": "lags alphas banded band_candidates",
    "Trained": "epochs patience batch learning_rate weight_decay betas averaging precision",
    "NeuralEncoder": "modality_dropout bagging",
    "Temporal": "width kernel ahead window peak filter_sharing",
    "Transformer": "width layers window lag dropout",
    "WindowedEncoder": "lags hidden dropout",
    "Attention": "width heads",
    "Fusion": "heads attention_dropout key_size",
    "Ensemble": "members temperature fitted renamed",
    "DecoderModel": "frames offset scale training_share",
    "ContrastiveDecoder": "width dropout input_dropout temperature learn_temperature stretch shuffle",
    "Noema": "initial_scale",
    "RidgeDecoder": "alphas",
    "BoldRecipe": "atlas labels masks within coverage assume_same_space confounds censor detrend standardize average",
}
