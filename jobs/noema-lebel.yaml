# Real fMRI: NOEMA against its four baselines, and one frame against seven, on two listeners of LeBel et al. (2023).
# Their data are CC0. The 200 principal components of each cortex are by Singh, Antonello and colleagues, under the MIT
# licence. Neither ships with boldcast.
name: noema-lebel

study: {format: table, root: data/lebel_pcs}   # the folder with runs.tsv and stimuli.tsv, relative to this file
bold: {detrend: false}

features:
  text: {kind: sentence, model: sentence-transformers/all-MiniLM-L6-v2, window: 10}

split:
  by: stimulus
  test: [haveyoumethimyet, adollshouse, inamoment, theclosetthatateeverything, adventuresinsayingyes, buck]
  exclude: [wheretheressmoke, fromboyhoodtofatherhood]   # their BOLD is a mean of repeats

# Widths and batches are an eighth of the paper's, which noema.yaml has, so that one core fits them all in minutes.
# The temperature, the learning rate and the number of epochs are ours too.
models:
  noema:
    <<: &shared
      {offset: 2.5, stretch: 1, averaging: 0, input_dropout: 0, scale: false, dropout: 0.7,
       temperature: 0.05, learning_rate: 1e-3, epochs: 15, patience: 3}
    kind: noema
    initial_scale: 1
    batch: 512
    width: 512
    weight_decay: 6.8e-3
    vary: {frames: [1]}
  context_mlp: {<<: *shared, kind: context_mlp, batch: 512, width: 512, weight_decay: 5.3e-3}
  mlp: {<<: *shared, kind: context_mlp, frames: 1, batch: 1024, width: 1024, weight_decay: 4.3e-5}
  mindeye_mlp: {<<: *shared, kind: mindeye_mlp, batch: 512, width: 256, weight_decay: 2.95e-5}
  # The paper's penalty of 4,500 is for 20,484 inputs, so here the training stories choose it.
  ridge: {kind: ridge_decoder, offset: 2.5, scale: false}
