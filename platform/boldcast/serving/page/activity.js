// A prediction as colours, over time.

const COLD = [33, 102, 172], NEUTRAL = [240, 240, 240], HOT = [190, 24, 43];
export const NO_VALUE = [175, 175, 175];

// `level` runs from −1 to 1.
export function colour(level) {
  if (Number.isNaN(level)) return NO_VALUE;
  const end = level < 0 ? COLD : HOT, share = Math.min(1, Math.abs(level));
  return NEUTRAL.map((channel, index) => channel + share * (end[index] - channel));
}

export class Activity {
  // `npy` is a float32 .npy file of rows × targets.
  constructor(npy, tr) {
    const start = 10 + new DataView(npy).getUint16(8, true);
    const [, rows, targets] = new TextDecoder().decode(npy.slice(10, start)).match(/\((\d+), (\d+)\)/).map(Number);
    Object.assign(this, { rows, targets, tr, seconds: rows * tr, values: new Float32Array(npy, start) });
    this.means = new Float64Array(targets);
    this.values.forEach((value, at) => (this.means[at % targets] += value / rows));
    const sizes = [], stride = Math.ceil(this.values.length / 100000);
    for (let at = 0; at < this.values.length; at += stride) {
      sizes.push(Math.abs(this.values[at] - this.means[at % targets]));
    }
    const known = Float32Array.from(sizes.filter(Number.isFinite)).sort();
    this.range = known[Math.floor(0.98 * (known.length - 1))] || 1;
  }

  rowAt(seconds) {
    return Math.min(this.rows - 1, Math.floor(seconds / this.tr));
  }

  level(row, target) {
    return (this.values[row * this.targets + target] - this.means[target]) / this.range;
  }

  levels(row) {
    return Array.from({ length: this.targets }, (_, target) => this.level(row, target));
  }
}

export function paint(canvas, width, height, colourAt) {
  const image = new ImageData(width, height);
  for (let at = 0; at < width * height; at++) {
    image.data.set([...colourAt(at % width, Math.floor(at / width)), 255], 4 * at);
  }
  Object.assign(canvas, { width, height }).getContext("2d").putImageData(image, 0, 0);
  return image;
}

// Returns a function that moves the cursor.
export function drawCarpet(canvas, activity) {
  const width = 1200, height = 240;
  const image = paint(canvas, width, height, (x, y) =>
    colour(activity.level(Math.floor((x * activity.rows) / width), Math.floor((y * activity.targets) / height))));
  const context = canvas.getContext("2d");
  return (seconds) => {
    context.putImageData(image, 0, 0);
    context.fillRect((seconds / activity.seconds) * (width - 3), 0, 3, height);
  };
}

export function drawBars(canvas, levels) {
  const context = canvas.getContext("2d"), middle = canvas.height / 2, step = canvas.width / levels.length;
  context.clearRect(0, 0, canvas.width, canvas.height);
  levels.forEach((level, target) => {
    context.fillStyle = `rgb(${colour(Math.sign(level) * (0.3 + 0.7 * Math.abs(level)))})`;
    context.fillRect(target * step, middle, Math.max(1, 0.8 * step), -0.7 * middle * level);
  });
  context.fillStyle = "#566170";
  context.fillRect(0, middle, canvas.width, 1);
  context.font = "22px system-ui, sans-serif";
  context.fillText(`Targets 1 to ${levels.length}`, 4, canvas.height - 8);
}
