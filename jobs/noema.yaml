# The NOEMA paper on Cephalonauts One: its models, targets and settings, which suit about 30 hours a subject.
# The two embedding models have 7 and 8 billion weights, and want a large GPU; noema-laptop.yaml does without.
name: noema

study: {format: cephalonauts, root: data/cephalonauts}   # the download, relative to this file
bold: {detrend: true, standardize: true, average: 4}   # frames of 2.08 s
# For LeBel's stories, after fMRIPrep, leave out `average` and use:
# study: {format: bids, root: data/lebel, space: fsaverage5, onset: 10, transcripts: derivative/TextGrids,
#         subjects: [UTS01, UTS02, UTS03], exclude: wheretheressmoke}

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
    batch: 4096
    width: 4096
    temperature: 6.2e-3
    learning_rate: 1.1e-4
    weight_decay: 6.8e-3
    # The paper's ablations. Each line adds a fit for each of its values.
    vary:
      features: [[text], [audio], [speech], [text, audio], [text, speech], [audio, speech]]
      frames: [1, 3, 5]
      offset: [0, 1, 4, 6]
      speech.window: [3, 5, 10]
      shuffle: [fixed, each]
      training_share: [0.125, 0.25, 0.5]
  context_mlp:
    {<<: *paper, kind: context_mlp, batch: 4096, width: 4096, temperature: 8.8e-3, learning_rate: 3.7e-5, weight_decay: 5.3e-3}
  mlp:
    {<<: *paper, kind: context_mlp, frames: 1, batch: 8192, width: 8192, temperature: 9.1e-3, learning_rate: 1.3e-4, weight_decay: 4.3e-5}
  mindeye_mlp:
    {<<: *paper, kind: mindeye_mlp, batch: 4096, width: 2048, temperature: 8.8e-3, learning_rate: 6.65e-4, weight_decay: 2.95e-5}
  ridge: {kind: ridge_decoder, alphas: [4500], offset: 2.5, scale: false}

analyses: [attribution]
