# A start for your own study: find the segment that was heard from the BOLD, with the recommended decoder.
name: decoding

study: {format: table, root: data/}   # the folder with runs.tsv and stimuli.tsv, relative to this file

# For films, add `video: {kind: xclip}`. Remove a feature whose track your stimuli lack.
features:
  sound: {kind: whisper}
  text: {kind: causal_lm}

split: {by: stimulus, test: 0.2}   # for one long stimulus, {by: time, folds: 5}

models:
  decoder: {kind: decoder}

analyses: [together]   # also decodes from all the subjects at once, if there are several
