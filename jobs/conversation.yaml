# The conversation paper: 17 regions predicted from the partner's face and voice and the participant's pulse.
#
# In runs.tsv, place each conversation with its `onset` and a `condition` of human or robot, and place each run's pulse
# recording as a stimulus of its own. The four comparison models are our adaptations; the paper gives no sizes.
name: conversation

study: {format: table, root: data/convers}   # the folder with runs.tsv and stimuli.tsv, relative to this file

features:
  video: {kind: face}
  audio: {kind: mfcc, coefficients: 30, window_samples: 2048, hop_samples: 512}
  pulse: {kind: signal, rate_hz: 200, values: 32}

# 70, 10 and 20 in a hundred participants. The validation share is of those left after the test.
split: {by: subject, test: 0.2, validation: 0.125}

models:
  fusion:
    <<: &training
      lags: [1, 2, 3, 4, 5]
      epochs: 50
      patience: 50
      batch: 64
      learning_rate: 1e-4
      betas: [0.9, 0.98]
      weight_decay: 0
      pca: 512   # keeps every column
      seeds: 5
    kind: fusion
    heads: {audio: 16, video: 32, pulse: 8}
    attention_dropout: {audio: 0.1, video: 0.15, pulse: 0.1}
    vary: {features: [[audio, video], [audio, pulse], [video, pulse], [audio], [video], [pulse]]}
  mlp: {<<: *training, kind: mlp}
  lstm: {<<: *training, kind: lstm}
  bilstm: {<<: *training, kind: bilstm}
  conv_lstm: {<<: *training, kind: conv_lstm}
