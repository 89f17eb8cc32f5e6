// The clock that the pictures follow: the clip's while the browser plays it, and otherwise one of its own.

export class Player {
  constructor(media, onChange) {
    Object.assign(this, { media, onChange, seconds: 0, time: 0, playing: false, hasMedia: false });
    for (const event of ["seeked", "timeupdate"]) media.addEventListener(event, () => this.follow());
    media.addEventListener("play", () => this.run());
    media.addEventListener("pause", () => media.ended || this.pause());
  }

  // The response goes on after the clip has ended.
  get isInClip() {
    return this.hasMedia && this.media.currentTime < this.media.duration;
  }

  // Resolves to whether one of the files plays. A picture is preferred to sound alone.
  async open(files, seconds) {
    this.pause();
    Object.assign(this, { seconds, time: 0, hasMedia: false });
    const isVideo = (file) => file.type.startsWith("video/");
    for (const file of [...files].sort((a, b) => isVideo(b) - isVideo(a))) {
      URL.revokeObjectURL(this.media.src);
      this.media.src = URL.createObjectURL(file);
      this.hasMedia = await new Promise((resolve) => {
        this.media.onloadeddata = () => resolve(true);
        this.media.onerror = () => resolve(false);
      });
      if (this.hasMedia) break;
    }
    this.media.hidden = !(this.hasMedia && this.media.videoWidth);
    return this.hasMedia;
  }

  play() {
    if (this.time >= this.seconds) this.seek(0);
    if (this.isInClip) this.media.play().catch(() => this.pause());
    else this.run();
  }

  pause() {
    this.playing = false;
    cancelAnimationFrame(this.frame);
    this.media.pause();
    this.onChange();
  }

  seek(seconds) {
    this.time = Math.max(0, Math.min(this.seconds, seconds));
    if (this.hasMedia) this.media.currentTime = this.time;
    if (this.playing && this.isInClip) this.play();
    this.onChange();
  }

  follow() {
    if (this.isInClip) this.time = this.media.currentTime;
    this.onChange();
  }

  run(before = performance.now()) {
    this.playing = true;
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame((now) => {
      if (!this.isInClip) this.time = Math.min(this.seconds, this.time + Math.max(0, now - before) / 1000);
      this.follow();
      if (this.time < this.seconds) this.run(now);
      else this.pause();
    });
  }
}
