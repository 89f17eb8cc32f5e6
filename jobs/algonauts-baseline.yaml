# The Algonauts 2025 baseline's recipe on its published features, saved as one array of time x columns per segment.
#
# Two things differ, so that no score is inflated: PCA is fitted without the test season, and each parcel's penalty is
# chosen on whole held-out episodes, not by leaving out single samples.
name: algonauts-baseline

study: {format: algonauts, root: data/algonauts}   # the algonauts_2025.competitors download, relative to this file
bold: {detrend: false, standardize: false}     # the published scores are on the data as shipped

features:
  video: {kind: precomputed, path: "features/visual/{stimulus}.npy"}
  audio: {kind: precomputed, path: "features/audio/{stimulus}.npy"}
  text: {kind: precomputed, path: "features/language/{stimulus}.npy"}

split: {by: stimulus, test: ["s06*"]}

models:
  ridge:
    kind: ridge
    pca: {video: 250, text: 250}
    lags: {video: [3, 4, 5, 6, 7], audio: [3, 4, 5, 6, 7], text: [3]}
    alphas: [1e-5, 1e-4, 1e-3, 5e-3, 0.01, 0.05, 0.1, 0.5, 1, 10, 100, 1e3, 1e4, 1e5, 1e6]
