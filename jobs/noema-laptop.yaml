# NOEMA with pretrained models that run on a laptop, and with its sizes left to follow the amount of data.
name: noema-laptop

study: {format: table, root: data/stories}   # the folder with runs.tsv and stimuli.tsv, relative to this file

features:
  text: {kind: sentence, model: sentence-transformers/all-MiniLM-L6-v2, window: 10}
  audio: {kind: whisper, model: openai/whisper-base}
  speech: {kind: audio, model: facebook/wav2vec2-base-960h}

split: {by: stimulus, test: 0.2}   # for one long story, {by: time, folds: 5}

models:
  decoder: {kind: decoder}   # the recommended model, to compare with the paper's
  noema: {kind: noema}
  ridge: {kind: ridge_decoder}

analyses: [attribution]
