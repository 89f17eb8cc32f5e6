# The movie paper on Algonauts 2025: a linear and an attention model on X-CLIP and Whisper, with and without text.
#
# The paper's own test sets, season 7 and six new films, have no public BOLD. Here season 6 stands for the
# in-distribution test and the four Movie10 films for new ones. They are scored apart, as the conditions friends and
# film. Add `export: algonauts` to submit predictions for the paper's test sets.
name: movie

study: {format: algonauts, root: data/algonauts}   # the algonauts_2025.competitors download, relative to this file
bold: {detrend: false, standardize: false}     # the published scores are on the data as shipped

features:
  video: {kind: xclip, model: microsoft/xclip-large-patch14, layer: 23}
  audio: {kind: whisper, model: openai/whisper-base, window: step}
  text: {kind: bert, model: google-bert/bert-large-uncased, context: 512}

split: {by: stimulus, test: ["s06*", "bourne*", "figures*", "life*", "wolf*"]}

models:
  linear:
    kind: ridge
    alphas: [0]   # least squares
    features: [video, audio]
    lags: &lags [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
    pca: &pca {video: 250, audio: 100, text: 100}   # the paper tuned these, and does not give them
    vary: &with_text {features: [[video, audio, text]]}
  attention: {kind: attention, features: [video, audio], lags: *lags, pca: *pca, vary: *with_text}
