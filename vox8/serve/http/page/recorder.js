// One recording from the microphone, which is off whenever no recording is running.

const REFUSALS = {
  NotAllowedError: "the microphone is blocked: allow it for this page in the browser's site settings, or upload a clip",
  NotFoundError: "no microphone was found: connect one, or upload a clip",
};

// Records until `signal` aborts or the microphone goes away. Gives the clip, or null if it had not started by then.
export async function record(signal, onStart) {
  if (!navigator.mediaDevices) throw new Error("browsers allow recording only on localhost or over HTTPS");
  const microphone = await navigator.mediaDevices.getUserMedia({ audio: true }).catch(({ name }) => {
    throw new Error(REFUSALS[name] ?? "the microphone cannot be opened; another program may be using it");
  });
  try {
    if (signal.aborted) return null;
    const recorder = new MediaRecorder(microphone);
    signal.addEventListener("abort", () => recorder.stop());
    recorder.start();
    onStart();
    return await new Promise((resolve) => (recorder.ondataavailable = ({ data }) => resolve(data)));
  } finally {
    microphone.getTracks().forEach((track) => track.stop());
  }
}
