# Real fMRI: 28 people hear 12 minutes of Alice's Adventures in Wonderland, in six language regions.
# The data are by Brennan, Stabler, Van Wagenen, Luh and Hale (2016), CC BY 4.0, and do not ship with boldcast.
name: alice

study: {format: table, root: ../../shared/data/alice}   # the folder with runs.tsv and stimuli.tsv, relative to this file

features:
  text: {kind: causal_lm, model: openai-community/gpt2, layer: 8, context: 512}
  words: {kind: word_rate}

# There is one story, so it is cut into five blocks, and each is tested in turn.
split: {by: time, folds: 5}

models:
  ridge: {kind: ridge, pca: 20, lags: [1, 2, 3, 4]}
