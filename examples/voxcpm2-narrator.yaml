# One cloned voice by default, for many callers at once, from a model folder and a clip under the models folder.
# Needs LocalAI 4.0 or later, and 4.7 for voice profiles.
name: narrator
backend: voxcpm
known_usecases: [tts]
main_gpu: "0"
parameters:
  model: VoxCPM2
tts:
  voice_cloning: true
options:
  - voice:voices/narrator.wav
  - "ref_text:The exact words that the clip says."
  - cfg_value:1.6
  - slots:32
