# The job that `boldcast demo` runs. The command writes the study into its output folder.
name: demo
description: >
  These data are simulated. The BOLD was made from properties planted in the stimuli, so the scores show that the
  pipeline works, and say nothing about brains.

study: {format: table, root: results/demo/study}   # the folder with runs.tsv and stimuli.tsv, relative to this file

# A study this small could run in one process. The demo uses Ray, as a large job would.
resources: {execution: ray}

features:
  video: {kind: xclip, model: microsoft/xclip-base-patch32}
  audio: {kind: whisper, model: openai/whisper-base}
  text: {kind: causal_lm, model: openai-community/gpt2, layer: 8, context: 256}
  brightness: {kind: luminance}
  loudness: {kind: envelope}
  words: {kind: word_rate}
  pulse: {kind: signal, values: 1}

# No part of a test stimulus is trained on.
split: {by: stimulus, test: [film4, story6]}

models:
  # Lag k pairs a BOLD row with the features of k rows earlier.
  ridge: {kind: ridge, features: [video, audio, text, brightness, loudness, words], lags: [1, 2, 3, 4, 5], pca: 12}
  attention: {kind: attention, lags: [0, 1, 2, 3, 4, 5], pca: 12}
  # A decoder: which two seconds of the stimulus was this, given the BOLD that followed?
  noema: {kind: noema, features: [video, audio, text], pca: 12}
