# Our strongest recipe for Algonauts 2025, in the style of the winning entries. It has not been scored on the real data.
# Extraction wants GPUs.
name: algonauts

study: {format: algonauts, root: data/algonauts}   # the algonauts_2025.competitors download, relative to this file
bold: {detrend: false, standardize: false}     # the published scores are on the data as shipped

features:
  video: {kind: video, model: facebook/vjepa2-vitl-fpc64-256, layer: [16, 22], window: 4}
  frames: {kind: image, model: facebook/dinov2-large, layer: [16, 22]}
  audio: {kind: whisper, model: openai/whisper-large-v3, layer: [20, 31]}
  text: {kind: causal_lm, model: Qwen/Qwen2.5-3B, layer: [18, 27], context: 1024}

split: {by: stimulus, test: ["s06*", "figures*"], validation: 0.05}

models:
  encoder: {kind: encoder, subjects: pooled}   # the recommended model, which takes minutes
  # Modality dropout lets these two predict a silent film.
  temporal: {kind: temporal, subjects: pooled, modality_dropout: 0.2, seeds: 5}
  transformer: {kind: transformer, subjects: pooled, seeds: 5}
  blend: {kind: ensemble, members: [encoder, temporal, transformer]}

# Both Codabench zips for each model. For a last submission, train on everything with `test: []`.
export: algonauts
