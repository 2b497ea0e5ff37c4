# BF16 on eager PyTorch, with nothing compiled: slow, and the one to compare with when audio is in doubt.
# Needs LocalAI 4.0 or later, and 4.7 for voice profiles.
name: voxcpm2-plain
backend: voxcpm
known_usecases: [tts]
parameters:
  model: openbmb/VoxCPM2
tts:
  voice_cloning: true
options:
  - optimize:false
  - quantization:none
