# The small model inside vox8, which knows 95 English words. It shows that an install speaks, with no download.
name: voxcpm-demo
backend: voxcpm
known_usecases: [tts]
parameters:
  model: demo
tts:
  voice_cloning: true
