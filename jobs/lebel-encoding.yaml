# Real fMRI: the recommended encoder on two listeners of LeBel et al. (2023), who each heard 14.6 hours of stories.
# Their data are CC0. The 200 principal components of each cortex are by Singh, Antonello and colleagues, under the MIT
# licence. Neither ships with boldcast.
name: lebel-encoding

study: {format: table, root: data/lebel_pcs}   # the folder with runs.tsv and stimuli.tsv, relative to this file
bold: {detrend: false}

features:
  gpt2: {kind: causal_lm, model: openai-community/gpt2, layer: 8, context: 256, stride: 128}
  smollm: {kind: causal_lm, model: HuggingFaceTB/SmolLM2-360M, layer: 20, context: 4096, stride: 2048}
  words: {kind: word_rate}

split: {by: stimulus, test: [wheretheressmoke, fromboyhoodtofatherhood]}

models:
  encoder: {kind: encoder, features: [gpt2, words]}
  best: {kind: encoder}
