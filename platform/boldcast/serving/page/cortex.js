// The cortex from four sides. Each pixel's vertex is found once, so a frame is only a look-up and needs no WebGL.

import { NO_VALUE, colour } from "./activity.js";

const VIEW_WIDTH = 400, VIEW_HEIGHT = 290, MARGIN = 14, LABEL_HEIGHT = 24;
const WIDTH = 2 * VIEW_WIDTH, HEIGHT = 2 * VIEW_HEIGHT + LABEL_HEIGHT;

export class Cortex {
  constructor(canvas, hemispheres) {
    this.context = Object.assign(canvas, { width: WIDTH, height: HEIGHT }).getContext("2d");
    this.image = new ImageData(WIDTH, HEIGHT);
    this.vertex = new Int32Array(WIDTH * HEIGHT).fill(-1);
    this.light = new Float32Array(WIDTH * HEIGHT);
    this.nearness = new Float32Array(WIDTH * HEIGHT).fill(-Infinity);
    hemispheres.forEach((mesh, column) => {
      const outside = column ? 1 : -1; // x runs from left to right
      this.project(mesh, column * mesh.depth.length, outside, column, 0);
      this.project(mesh, column * mesh.depth.length, -outside, column, 1);
    });
  }

  // Looks at the mesh along x, from the `side` of that sign.
  project({ vertices, faces, depth }, firstVertex, side, column, row) {
    const [x, y, z] = [0, 1, 2].map((axis) => vertices.filter((_, at) => at % 3 === axis));
    const middle = (values) => (Math.min(...values) + Math.max(...values)) / 2;
    const span = (values) => Math.max(...values) - Math.min(...values);
    const scale = Math.min((VIEW_WIDTH - MARGIN) / span(y), (VIEW_HEIGHT - MARGIN) / span(z));
    const [middleY, middleZ] = [middle(y), middle(z)];
    const points = x.map((_, at) => [
      (column + 0.5) * VIEW_WIDTH + side * (y[at] - middleY) * scale,
      LABEL_HEIGHT + (row + 0.5) * VIEW_HEIGHT - (z[at] - middleZ) * scale,
      side * x[at] * scale,
    ]);
    for (let face = 0; face < faces.length; face += 3) {
      const corners = faces.slice(face, face + 3);
      this.fill(corners.map((at) => points[at]), corners.map((at) => firstVertex + at), corners.map((at) => depth[at]));
    }
  }

  fill([a, b, c], vertices, depths) {
    const [u, v] = [b, c].map((point) => point.map((value, axis) => value - a[axis]));
    const area = u[0] * v[1] - u[1] * v[0];
    const facing = Math.abs(area) / Math.hypot(u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], area);
    for (let y = Math.ceil(Math.min(a[1], b[1], c[1])); y <= Math.max(a[1], b[1], c[1]); y++) {
      for (let x = Math.ceil(Math.min(a[0], b[0], c[0])); x <= Math.max(a[0], b[0], c[0]); x++) {
        const second = ((x - a[0]) * v[1] - (y - a[1]) * v[0]) / area;
        const third = (u[0] * (y - a[1]) - u[1] * (x - a[0])) / area;
        const shares = [1 - second - third, second, third], pixel = y * WIDTH + x;
        const nearness = a[2] + second * u[2] + third * v[2];
        if (Math.min(...shares) > -1e-6 && nearness > this.nearness[pixel]) {
          const depth = shares.reduce((sum, share, corner) => sum + share * depths[corner], 0);
          this.nearness[pixel] = nearness;
          this.vertex[pixel] = vertices[shares.indexOf(Math.max(...shares))];
          this.light[pixel] = (0.6 + 0.4 * facing) * (0.93 - 0.07 * Math.tanh(4 * depth));
        }
      }
    }
  }

  // `targetAt` gives each vertex's target, or −1.
  draw(levels, targetAt) {
    const colours = levels.map(colour), pixels = this.image.data;
    this.vertex.forEach((vertex, pixel) => {
      if (vertex < 0) return;
      const shown = colours[targetAt[vertex]] ?? NO_VALUE;
      for (let channel = 0; channel < 3; channel++) pixels[4 * pixel + channel] = shown[channel] * this.light[pixel];
      pixels[4 * pixel + 3] = 255;
    });
    this.context.putImageData(this.image, 0, 0);
    Object.assign(this.context, { fillStyle: "#566170", font: "20px system-ui, sans-serif", textAlign: "center" });
    ["Left", "Right"].forEach((label, column) => this.context.fillText(label, (column + 0.5) * VIEW_WIDTH, 18));
  }
}
