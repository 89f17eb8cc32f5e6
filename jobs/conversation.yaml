# The conversation paper: 17 regions predicted from the partner's face and voice and the participant's pulse.
#
# The dataset ships raw BOLD, so run fMRIPrep first. Bring the Brainnetome atlas and a hypothalamus mask in its space.
# The atlas comes on FSL's MNI grid, which fMRIPrep gives with --output-spaces MNI152NLin6Asym.
# The four comparison models are our adaptations; the paper gives no sizes.
name: conversation

study: {format: convers, root: data/convers}   # the ds001740 download, with fMRIPrep's output under derivatives/
bold:
  atlas: data/BN_Atlas_246_2mm.nii.gz
  labels: {163: G_L, 164: G_R, 165: vIa_L, 166: vIa_R, 167: dIa_L, 168: dIa_R, 169: vId_vIg_L, 170: vId_vIg_R,
           171: dIg_L, 172: dIg_R, 173: dId_L, 174: dId_R, 211: mAmyg_L, 212: mAmyg_R, 213: lAmyg_L, 214: lAmyg_R}
  masks: {hypothalamus: data/hypothalamus.nii.gz}

features:
  video: {kind: face}
  audio: {kind: mfcc, coefficients: 30, window_samples: 2048, hop_samples: 512}
  pulse: {kind: signal, values: 32}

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

# The order of the models over seeds, and what the face and voice add to the pulse.
analyses: [aso, partition]
