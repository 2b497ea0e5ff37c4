# The small model inside vox8, which knows 95 English words. It shows that an install speaks, with no download.
# Needs LocalAI 4.0 or later, and 4.7 for voice profiles.
name: voxcpm-demo
backend: voxcpm
known_usecases: [tts]
parameters:
  model: demo
tts:
  voice_cloning: true
