/** Follows one disk's free space between passes, beside what the watched tasks have written to it. */
import type { Space } from '../model/snapshot.js';

const RATE_WINDOW_MS = 50;
/** A rate is remembered for about this long, since floods come in bursts and a trim hides them. */
const RATE_MEMORY_MS = 500;
/** By then a filesystem has counted what was written, or has compressed it away. */
const UNSHOWN_MEMORY_MS = 60_000;

export class DiskGauge {
  /** What tasks have written that the free space does not show yet. btrfs's falls in steps. */
  unshownBytes = 0;
  /** How far the free space has fallen beyond what the watched tasks have written. */
  unexplainedBytes = 0;
  /** How far the free inodes have fallen. Whoever acts on it sets it back. */
  takenInodes = 0;
  fillBytesPerS = 0;
  private last: { atMs: number; freeBytes: number; freeInodes: number } | undefined;
  private window = { atMs: -Infinity, fallenBytes: 0 };

  /** By how much a watched task's share of the disk has changed. */
  noteGrowth(bytes: number): void {
    this.unshownBytes = Math.max(0, this.unshownBytes + bytes);
    this.unexplainedBytes -= Math.max(0, bytes);
  }

  noteSpace({ freeBytes, totalBytes, freeInodes }: Space, tasksBytesPerS: number, nowMs: number): void {
    const fallenBytes = Math.max(0, (this.last?.freeBytes ?? freeBytes) - freeBytes);
    const passedMs = nowMs - (this.last?.atMs ?? nowMs);
    this.takenInodes = Math.max(0, this.takenInodes + (this.last?.freeInodes ?? freeInodes) - freeInodes);
    this.last = { atMs: nowMs, freeBytes, freeInodes };
    this.unshownBytes = Math.max(0, this.unshownBytes * Math.exp(-passedMs / UNSHOWN_MEMORY_MS) - fallenBytes);
    this.unexplainedBytes = Math.max(this.unexplainedBytes + fallenBytes, -totalBytes / 100);

    this.window.fallenBytes += fallenBytes;
    const windowMs = nowMs - this.window.atMs;
    if (windowMs >= RATE_WINDOW_MS) {
      const remembered = this.fillBytesPerS * Math.exp(-windowMs / RATE_MEMORY_MS);
      this.fillBytesPerS = Math.max(remembered, tasksBytesPerS, (1000 * this.window.fallenBytes) / windowMs);
      this.window = { atMs: nowMs, fallenBytes: 0 };
    }
  }
}
