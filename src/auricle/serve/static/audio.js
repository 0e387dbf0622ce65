// Clip playback, with a waveform and amplification of quiet clips.

import { createIcon, getElement, renderChildren, showToast } from "./dom.js";

const BAR_COUNT = 80;
const MAX_GAIN = 10; // 20 dB
const [audio, position, waveform] = ["audio", "position", "waveform"].map(getElement);
let context, amplifier;
let clipUrl = null;

/** Stops playback, and prepares the clip at `url`, if any. */
export async function loadClip(url) {
  audio.pause();
  clipUrl = url;
  if (!url) return;
  if (!context) {
    if (navigator.audioSession) navigator.audioSession.type = "playback"; // Else an iPhone's silent switch mutes Web Audio.
    context = new AudioContext();
    amplifier = context.createMediaElementSource(audio).connect(context.createGain());
    amplifier.connect(context.destination);
  }
  audio.src = url;
  amplifier.gain.value = 1;
  drawWaveform(Array(BAR_COUNT).fill(0));
  showPosition();
  const peaks = await computePeaks(url).catch(() => null); // The audio element reports a clip that cannot be loaded.
  if (!peaks || url !== clipUrl) return;
  const peak = Math.max(...peaks, 1e-6);
  amplifier.gain.value = Math.min(Math.max(0.9 / peak, 1), MAX_GAIN);
  drawWaveform(peaks.map((value) => value / peak));
}

export function playClip() {
  context.resume();
  audio.play().catch((error) => error.name === "NotAllowedError" && showToast("The browser blocked playback. Press Play."));
}

async function computePeaks(url) {
  const samples = (await context.decodeAudioData(await (await fetch(url)).arrayBuffer())).getChannelData(0);
  const barLength = Math.ceil(samples.length / BAR_COUNT);
  const getPeak = (index) => samples.subarray(index * barLength, (index + 1) * barLength).reduce((peak, sample) => Math.max(peak, Math.abs(sample)), 0);
  return Array.from({ length: BAR_COUNT }, (_, index) => getPeak(index));
}

function drawWaveform(heights) {
  const bars = heights.map((height, index) => `M${index + 0.5} ${-9 * height - 0.1}V${9 * height + 0.1}`);
  waveform.querySelector("path").setAttribute("d", bars.join(""));
}

function showPosition() {
  position.value = (100 * audio.currentTime) / audio.duration || 0;
  waveform.style.setProperty("--position", `${position.value}%`);
}

function animatePosition() {
  showPosition();
  if (!audio.paused && !matchMedia("(prefers-reduced-motion)").matches) requestAnimationFrame(animatePosition);
}

function showPlayButton() {
  renderChildren(getElement("play"), createIcon(audio.paused ? "play" : "pause"));
  getElement("play").setAttribute("aria-label", audio.paused ? "Play" : "Pause");
}

showPlayButton();
audio.onplay = audio.onpause = audio.onemptied = showPlayButton;
audio.onplaying = animatePosition;
audio.ontimeupdate = showPosition;
audio.onerror = () => {
  audio.pause();
  showToast("The clip could not be loaded.", true);
};
position.oninput = () => (audio.currentTime = (position.value / 100) * audio.duration || 0);
getElement("play").onclick = () => (audio.paused ? playClip() : audio.pause());
