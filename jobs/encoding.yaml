# A start for your own study: predict BOLD from what was heard, with the recommended encoder.
name: encoding

study: {format: table, root: data/}   # the folder with runs.tsv and stimuli.tsv, relative to this file

# For films, add `video: {kind: xclip}`. Remove a feature whose track your stimuli lack.
features:
  sound: {kind: whisper}
  text: {kind: causal_lm}
  words: {kind: word_rate}

split: {by: stimulus, test: 0.2}   # for one long stimulus, {by: time, folds: 5}

models:
  encoder: {kind: encoder}
  control: {kind: encoder, features: [words]}   # how much the word rate alone explains

analyses: [significance]
