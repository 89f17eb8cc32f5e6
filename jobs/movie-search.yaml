# The movie paper's search over PCA sizes, on Algonauts 2025: `boldcast tune movie-search.yaml`.
# The paper does not give the sizes that it tried, so these are ours. Season 6 and the four Movie10 films are the test,
# and no trial uses them.
name: movie-search

study: {format: algonauts, root: data/algonauts}   # the algonauts_2025.competitors download, relative to this file
bold: {detrend: false, standardize: false}     # the published scores are on the data as shipped

features:
  video: {kind: xclip, model: microsoft/xclip-large-patch14, layer: 23}
  audio: {kind: whisper, model: openai/whisper-base, window: step}

split: {by: stimulus, test: ["s06*", "bourne*", "figures*", "life*", "wolf*"]}

models:
  linear: {kind: ridge, alphas: [0], lags: &lags [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}   # least squares
  attention: {kind: attention, lags: *lags}

search:
  metric: r
  trials: 12   # for each model, of 36 settings; `all` tries every one
  space:       # each model gets sizes of its own
    pca.video: [25, 50, 100, 250, 500, 750]
    pca.audio: [10, 25, 50, 100, 250, 500]
