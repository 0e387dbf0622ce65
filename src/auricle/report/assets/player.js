// Plays an interval of a track: from an embedded clip if one covers it, and otherwise from the recording's file.

const PLAYBACK_MARGIN_SECONDS = 0.25;
const audio = getElement("audio");
let playback = null; // { track, offset, endOffset, clip, sourceOffset: the time in the track at currentTime 0 }
let download = null; // { track, url }: the last recording that was fetched whole.

function showStatus(text, isError = false) {
  getElement("status").textContent = text;
  getElement("status").classList.toggle("error", isError);
}

/** Assigns `audio[property]`, and waits for the event `eventName` or an error. */
function setAudioProperty(property, value, eventName) {
  return new Promise((resolve, reject) => {
    // A later call replaces the handlers, so a superseded request never resumes.
    audio.onloadedmetadata = audio.onseeked = null;
    audio[`on${eventName}`] = resolve;
    audio.onerror = () => reject(audio.error);
    audio[property] = value;
  });
}

async function loadRecording(request) {
  const { track } = request;
  await setAudioProperty("src", download?.track === track ? download.url : track.url, "loadedmetadata");
  const { seekable } = audio;
  if (!location.protocol.startsWith("http") || (seekable.length && seekable.end(seekable.length - 1) >= request.endOffset - 0.1)) return;
  // The server does not support range requests, so seeking needs a local copy.
  const status = getElement("status").textContent;
  showStatus(`Downloading ${track.name}…`);
  const blob = await (await fetch(track.url)).blob();
  if (download) URL.revokeObjectURL(download.url);
  download = { track, url: URL.createObjectURL(blob) };
  if (playback !== request) return;
  showStatus(status);
  await setAudioProperty("src", download.url, "loadedmetadata");
}

/** Plays `track` from `onset` to `offset`, starting `leadSeconds` earlier. */
async function playInterval(track, onset, offset, leadSeconds = PLAYBACK_MARGIN_SECONDS) {
  stopPlayback();
  const audioPosition = track.audioPosition + onset + 1e-6; // At the end of a clip, rounding must not select that clip.
  const clip = data.clips.find((clip) => clip.audioPosition <= audioPosition && audioPosition < clip.audioPosition + clip.duration);
  const clipOnset = clip ? clip.audioPosition - track.audioPosition : 0;
  const endOffset = Math.min(offset + PLAYBACK_MARGIN_SECONDS, track.duration);
  const request = { track, offset, endOffset, clip, sourceOffset: clip ? clipOnset - data.encoderDelay : 0 };
  if (!clip && !track.url) {
    const reason = `browsers cannot seek exactly in ${track.name}. Open it in an audio editor at ${onset.toFixed(1)} s.`;
    return showStatus(`The audio from here on is not stored in the page, and ${reason}`, true);
  }
  playback = request;
  getElement("play").textContent = "Stop";
  try {
    if (clip) await setAudioProperty("src", (clip.url ??= URL.createObjectURL(decodeBase64(clip.mp3, "audio/mpeg"))), "loadedmetadata");
    else await loadRecording(request);
    const currentTime = Math.max(onset - leadSeconds, clipOnset, 0) - request.sourceOffset;
    if (playback === request && currentTime > 0) await setAudioProperty("currentTime", currentTime, "seeked");
    if (playback !== request) return;
    audio.onerror = () => playback === request && showPlaybackError(audio.error);
    await audio.play();
  } catch (error) {
    if (playback === request) showPlaybackError(error);
  }
}

function showPlaybackError(error) {
  const { clip, track } = playback;
  stopPlayback();
  if (!clip && error.code === MediaError.MEDIA_ERR_SRC_NOT_SUPPORTED) {
    showStatus(`This audio is not stored in the page, and ${track.name} has moved or has a format that this browser cannot play.`, true);
  } else {
    showStatus(`Playback failed: ${error.message || "the browser could not decode the audio."}`, true);
  }
}

function stopPlayback() {
  playback = null;
  audio.pause();
  getElement("play").textContent = "Play";
  getElement("playhead").hidden = true;
}

function updatePlayhead() {
  if (!playback || audio.paused) return;
  const seconds = playback.sourceOffset + audio.currentTime;
  if (seconds >= playback.endOffset) return stopPlayback();
  const position = playback.track.position + seconds;
  getElement("playhead").hidden = position < state.viewStart || position > state.viewEnd;
  getElement("playhead").style.transform = `translateX(${positionToX(position)}px)`;
}

function animatePlayhead() {
  updatePlayhead();
  if (!audio.paused) requestAnimationFrame(animatePlayhead);
}

function handlePlaybackEnd() {
  if (!playback) return;
  const { track, clip, offset } = playback;
  const clipEnd = clip ? clip.audioPosition + clip.duration - track.audioPosition : Infinity;
  if (clipEnd < Math.min(offset, track.duration)) playInterval(track, clipEnd, offset, 0);
  else stopPlayback();
}

audio.onplaying = animatePlayhead;
audio.ontimeupdate = updatePlayhead; // A hidden tab gets no animation frames.
audio.onended = handlePlaybackEnd;
