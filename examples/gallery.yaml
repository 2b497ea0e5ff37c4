# A LocalAI model gallery. See docs/localai.md. Install the backend first, or LocalAI installs the stock one.
# Needs LocalAI 4.8 or later, for `artifacts`.
- name: voxcpm2
  urls:
    - https://huggingface.co/openbmb/VoxCPM2
  description: VoxCPM2 text-to-speech at 48 kHz in 30 languages, with voice cloning and voice design, on vox8.
  license: apache-2.0
  tags: [tts, text-to-speech, voice-cloning, gpu]
  config_file:
    name: voxcpm2
  overrides:
    backend: voxcpm
    known_usecases: [tts]
    tts:
      voice_cloning: true
    parameters:
      model: openbmb/VoxCPM2
    artifacts:
      - name: model
        target: model
        source: {type: huggingface, repo: openbmb/VoxCPM2}
