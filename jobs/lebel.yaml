# Voxelwise ridge on the stories of LeBel et al. (2023), with their delays, penalties and test story.
#
# Words are summed through their Lanczos filter, but GPT-2 states and the word rate replace their word vectors.
name: lebel

study: {format: lebel, root: data/lebel, subjects: [UTS01, UTS02, UTS03]}   # the ds003020 download, relative to this file

features:
  text: {kind: causal_lm, model: openai-community/gpt2, layer: 8, context: 512, pool: lanczos}
  words: {kind: word_rate}

split: {by: stimulus, test: [wheretheressmoke]}

models:
  encoder: {kind: encoder}   # the recommended model, to compare with theirs
  ridge:
    kind: ridge
    lags: [1, 2, 3, 4]
    # Their ten values from 10 to 1,000, squared as their solver does.
    alphas: [100, 278, 774, 2154, 5995, 16681, 46416, 129155, 359381, 1e6]

analyses: [significance, ceiling]
