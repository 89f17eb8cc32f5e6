# The NOEMA paper's search on Cephalonauts One: `boldcast tune noema-search.yaml`.
# Trials use only the sessions that no fold tests. The best setting of each model is then scored on all five folds.
name: noema-search

study: {format: cephalonauts, root: data/cephalonauts}   # the download, relative to this file
bold: {detrend: true, standardize: true, average: 4}   # frames of 2.08 s

features:
  text: {kind: sentence, model: Qwen/Qwen3-Embedding-8B, window: 10}
  audio: {kind: audio, model: LCO-Embedding/LCO-Embedding-Omni-7B, window: 10}
  speech: {kind: audio, model: nvidia/parakeet-tdt-0.6b-v3, layer: -2, window: step}

split:
  by: session
  folds:
    - {test: 19, validation: 20}
    - {test: 20, validation: 21}
    - {test: 21, validation: 22}
    - {test: 22, validation: 23}
    - {test: 23, validation: 19}

models:
  noema:
    <<: &paper {offset: 2.5, epochs: 200, patience: 10, stretch: 1, averaging: 0, input_dropout: 0, scale: false, dropout: 0.7}
    kind: noema   # `stretch: 8` trains over four times faster
    initial_scale: 1
  context_mlp: {<<: *paper, kind: context_mlp}
  mlp: {<<: *paper, kind: context_mlp, frames: 1}
  mindeye_mlp: {<<: *paper, kind: mindeye_mlp}
  ridge: {kind: ridge_decoder, offset: 2.5, scale: false}

search:
  metric: median_relative_rank
  trials: 50    # for each model
  parallel: 8   # raise it to keep more GPUs busy
  space:        # an option alone is searched for each model that has it
    batch: [2048, 4096, 8192]
    width: [1024, 2048, 4096, 8192]
    temperature: {low: 1e-3, high: 1, log: true}
    learning_rate: {low: 1e-5, high: 1e-2, log: true}
    weight_decay: {low: 1e-5, high: 1e-2, log: true}
    models.ridge.alphas: {low: 0.1, high: 1e5, log: true}
