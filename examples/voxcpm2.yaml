# VoxCPM2 with the defaults: FP8 and CUDA graphs on a GPU. Copy this file into LocalAI's models folder.
# Needs LocalAI 4.8 or later, for `artifacts`. Without that key, vox8 downloads the weights at the first request.
name: voxcpm2
backend: voxcpm  # The alias, not the folder's name: LocalAI allows voice profiles by this word.
known_usecases: [tts]
parameters:
  model: openbmb/VoxCPM2
tts:
  voice_cloning: true
artifacts:  # LocalAI downloads the weights while it starts, and stages them on a cluster's workers.
  - name: model
    target: model
    source: {type: huggingface, repo: openbmb/VoxCPM2}
options:
  - optimize:true
